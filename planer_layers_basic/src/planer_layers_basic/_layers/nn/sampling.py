"""Sampling an image at computed positions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, LayerError, Shape, namespace
from planer_layers_basic._kernels.runtime.threads import matmul
from planer_layers_basic._layers.standard import Standard
from planer_layers_basic._support.arguments import choice, flag, integers
from planer_layers_basic._support.arrays import cast, listed, narrowed, on_axis, widened
from planer_layers_basic._support.interpolation import cubic_far, cubic_near

_TAP_COUNTS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
_CUBIC_COEFFICIENT = -0.75


def _blended(xp: Any, rows: Array, sizes: Shape, by_axis: list[list[tuple[Array, Array]]]) -> Array:
    """The weighted sum of the pixels in `rows`, over every choice of one tap from each axis."""
    samples, points = by_axis[0][0][0].shape
    y = xp.zeros((samples * points, rows.shape[1]), dtype=rows.dtype)
    for corner in itertools.product(*by_axis):
        row = xp.arange(samples, dtype=np.int64).reshape(samples, 1)
        for size, (index, _) in zip(sizes, corner, strict=True):
            row = row * size + index
        part = xp.take(rows, row.reshape(-1), axis=0)
        part *= functools.reduce(xp.multiply, [weight for _, weight in corner]).reshape(-1, 1)
        y += part
    return y


class GridSample(Standard):
    """From `[x, grid]`: x of shape (N, C, ...) at the positions in grid, (N, *points, axes).

    The result is (N, C, *points). Positions run from -1 to 1, and give the last axis first.

    Args:
        mode: "nearest", "linear" (or "bilinear") or "cubic" (or "bicubic").
        padding: What is outside the image: "zeros", "border" or "reflection".
        align_corners: Whether -1 and 1 are the centres of the end pixels, not their outer edges.
    """

    family = "resampling"

    def __init__(
        self, mode: str = "linear", padding: str = "zeros", align_corners: bool = False
    ) -> None:
        self.mode = choice("mode", mode, _TAP_COUNTS)
        self.padding = choice("padding", padding, ("zeros", "border", "reflection"))
        self.align_corners = flag("align_corners", align_corners)

    def _padded(self, xp: Any, place: Array, size: int) -> Array:
        """The place inside the image that stands for this one."""
        if self.padding == "reflection":
            low, span = (0.0, size - 1) if self.align_corners else (-0.5, size)
            if span:
                place = low + span - xp.abs(xp.fmod(xp.abs(place - low), 2 * span) - span)
        return xp.clip(place, 0.0, size - 1.0)

    def _axis_taps(self, xp: Any, position: Array, size: int) -> list[tuple[Array, Array]]:
        """Indices and weights along one axis."""
        count = _TAP_COUNTS[self.mode]
        if self.align_corners:
            place = (position + 1) * ((size - 1) / 2)
        else:
            place = (position + 1) * (size / 2) - 0.5
        if self.padding == "zeros":
            place = xp.clip(place, -4.0, size + 3.0)  # keeps infinities out of the weights
        elif count < 4:  # the cubic mode pads each tap instead
            place = self._padded(xp, place, size)
        first = xp.rint(place) if count == 1 else xp.floor(place)
        t, a = place - first, _CUBIC_COEFFICIENT
        if count == 4:
            first = first - 1
            weights = [cubic_far(t + 1, a), cubic_near(t, a), cubic_near(1 - t, a)]
            weights.append(cubic_far(2 - t, a))
        else:
            weights = [1 - t, t] if count == 2 else [xp.ones_like(t)]
        found = []
        for offset, weight in enumerate(weights):
            tap = first + offset
            if self.padding == "zeros":
                weight = weight * cast((tap >= 0) & (tap < size), weight.dtype)
            elif count == 4:
                tap = xp.rint(self._padded(xp, tap, size))
            found.append((xp.clip(tap.astype(np.int64), 0, size - 1), weight))
        return found

    def forward(self, x: Any) -> Array:
        image, grid = listed(x, 2, 2)
        xp, (samples, channels, *points) = namespace(x), self.output_shape(image.shape, grid.shape)
        sizes = image.shape[2:]
        # A row for each pixel, so that one gather fetches all its channels.
        rows = xp.moveaxis(widened(image), 1, -1).reshape(samples * math.prod(sizes), channels)
        rows = xp.ascontiguousarray(rows)
        grid = cast(grid, rows.dtype).reshape(samples, math.prod(points), len(sizes))
        by_axis = [self._axis_taps(xp, grid[..., -1 - i], size) for i, size in enumerate(sizes)]
        y = _blended(xp, rows, sizes, by_axis)
        return cast(xp.moveaxis(y.reshape(samples, *points, channels), -1, 1), image.dtype)

    def output_shape(self, *shapes: Shape) -> Shape:
        image, grid = shapes
        if len(grid) != len(image) or grid[0] != image[0] or grid[-1] != len(image) - 2:
            raise LayerError("the grid must have the image's batch, and a position on each axis")
        return (*image[:2], *grid[1:-1])

    def flops(self, *shapes: Shape) -> int:
        corners = int(_TAP_COUNTS[self.mode] ** (len(shapes[0]) - 2))
        return 2 * corners * math.prod(self.output_shape(*shapes))


class AffineGrid(Standard):
    """From affine matrices (N, axes, axes + 1) to a grid for GridSample, (N, ..., axes).

    Args:
        size: The whole shape of the image to be made, (N, C, ...).
        align_corners: As in GridSample.
    """

    size_arguments = ("size",)
    family = "resampling"

    def __init__(self, size: Sequence[int], align_corners: bool = False) -> None:
        self.size = integers("size", size, 0)
        self.align_corners = flag("align_corners", align_corners)
        if len(self.size) < 3:
            raise LayerError("size must be the whole shape of an image: batch, channels and more")

    def forward(self, x: Array) -> Array:
        shape, sizes, theta = self.output_shape(x.shape), self.size[2:], widened(x)
        base = np.ones((*sizes, len(sizes) + 1), theta.dtype)
        for axis, size in enumerate(sizes):
            end = 1 if self.align_corners and size > 1 else 1 - 1 / max(size, 1)
            base[..., -2 - axis] = on_axis(np.linspace(-end, end, size), axis, len(sizes))
        points = namespace(x).asarray(base.reshape(-1, len(sizes) + 1))
        return narrowed(matmul(points, theta.transpose(0, 2, 1)).reshape(shape), x)

    def output_shape(self, *shapes: Shape) -> Shape:
        samples, _, *sizes = self.size
        if shapes[0] != (samples, len(sizes), len(sizes) + 1):
            raise LayerError(f"it expects shape {(samples, len(sizes), len(sizes) + 1)}")
        return (samples, *sizes, len(sizes))

    def flops(self, *shapes: Shape) -> int:
        return 2 * shapes[0][-1] * math.prod(self.output_shape(*shapes))
