"""Layers that trade space for channels: shuffles, and cutting an image into patches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, namespace
from planer_layers_basic._layers.nn.sliding import Sliding
from planer_layers_basic._layers.tensor.shapes import Rearranging, apart_from
from planer_layers_basic._support.arguments import choice, integer, integers
from planer_layers_basic._support.arrays import empty_as


def _regrouped(x: Array, split: Sequence[int], order: Sequence[int], shape: Shape) -> Array:
    """Split the axes, reorder the last parts, and merge them again into `shape`."""
    leading = len(split) - len(order)
    parts = x.reshape(split).transpose(*range(leading), *[leading + axis for axis in order])
    if not isinstance(x, np.ndarray):
        return parts.reshape(shape)
    y = empty_as(x, shape)  # keeps channels last, where a reshape would not
    y.reshape(parts.shape)[...] = parts  # splitting axes always gives a view
    return y


class _PixelLayer(Rearranging):
    family = "resampling"

    def __init__(self, factor: int, order: str = "crd") -> None:
        self.factor = integer("factor", factor, 1)
        self.order = choice("order", order, ("crd", "dcr"))


class PixelShuffle(_PixelLayer):
    """Moves channels into space, from (..., C * f * f, H, W) to (..., C, H * f, W * f).

    Args:
        factor: f.
        order: "crd" reads the channels as (C, f, f), like PyTorch, and "dcr" as (f, f, C).
    """

    def forward(self, x: Array) -> Array:
        shape, f = self.output_shape(x.shape), self.factor
        leading, channels, sizes = shape[:-3], shape[-3], x.shape[-2:]
        if self.order == "crd":
            return _regrouped(x, (*leading, channels, f, f, *sizes), (0, 3, 1, 4, 2), shape)
        return _regrouped(x, (*leading, f, f, channels, *sizes), (2, 3, 0, 4, 1), shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        shape, f = shapes[0], self.factor
        if len(shape) < 3 or shape[-3] % (f * f):
            raise LayerError(f"it expects a multiple of {f * f} channels before the last two axes")
        return (*shape[:-3], shape[-3] // (f * f), shape[-2] * f, shape[-1] * f)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return None if axis == -3 else Footprint(Fraction(1, self.factor) if axis > -3 else 1)


class PixelUnshuffle(_PixelLayer):
    """Moves space into channels, from (..., C, H * f, W * f) to (..., C * f * f, H, W).

    Args:
        factor: f.
        order: "crd" writes the channels as (C, f, f), like PyTorch, and "dcr" as (f, f, C).
    """

    def forward(self, x: Array) -> Array:
        shape, f = self.output_shape(x.shape), self.factor
        order = (0, 2, 4, 1, 3) if self.order == "crd" else (2, 4, 0, 1, 3)
        return _regrouped(x, (*x.shape[:-2], shape[-2], f, shape[-1], f), order, shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        shape, f = shapes[0], self.factor
        if len(shape) < 3 or shape[-2] % f or shape[-1] % f:
            raise LayerError(f"it expects channels, then two axes whose sizes are multiples of {f}")
        return (*shape[:-3], shape[-3] * f * f, shape[-2] // f, shape[-1] // f)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        if axis > -3:
            return Footprint(self.factor, 0, self.factor - 1)
        return None if axis == -3 else Footprint()


class ChannelShuffle(Rearranging):
    """Interleaves `groups` equal runs of the channels of (N, C, ...)."""

    family = "resampling"

    def __init__(self, groups: int) -> None:
        self.groups = integer("groups", groups, 1)

    def forward(self, x: Array) -> Array:
        samples, channels, *sizes = self.output_shape(x.shape)
        split = samples, self.groups, channels // self.groups, *sizes
        parts, y = x.reshape(split), empty_as(x, x.shape)
        # Group by group, since one transposing copy would have an inner loop of `groups` values.
        for group in range(self.groups):
            y[:, group :: self.groups] = parts[:, group]
        return y

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes[0]) < 2 or shapes[0][1] % self.groups:
            raise LayerError(f"it expects a multiple of {self.groups} channels on axis 1")
        return shapes[0]

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return apart_from(1, axis, shapes[0])


class _Patches(Sliding):
    """Relates an image (..., C, *sizes) to its patches (..., C, *kernel, *positions)."""

    family = "resampling"

    def _layout(self, image: Shape) -> tuple[Shape, Shape, Shape]:
        """The image's leading axes with its channels, the kernel, and the positions."""
        windows = self._geometry(image).values()
        if len(windows) >= len(image):
            raise LayerError("the image needs an axis of channels")
        kernel, positions = tuple(w.kernel for w in windows), tuple(w.out for w in windows)
        return image[: len(image) - len(windows)], kernel, positions

    def _columns(self, image: Shape) -> Shape:
        leading, kernel, positions = self._layout(image)
        return (*leading[:-1], leading[-1] * math.prod(kernel), math.prod(positions))

    def _pairs(self, image: Shape) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
        """For each place in the kernel, the matching indices into the patches and the image."""
        by_axis = [
            [
                ((source.start + w.before - target.start * w.stride) // w.dilation, target, source)
                for target, source in w.taps()
            ]
            for w in self._geometry(image).values()
        ]
        for corner in itertools.product(*by_axis):
            places, targets, sources = zip(*corner, strict=True)
            yield (..., *places, *targets), (..., *sources)


class Unfold(_Patches):
    """An image's patches as columns, from (N, C, ...) to (N, C * kernel volume, positions).

    Args:
        kernel: The size of a patch: an integer for all axes after the first two, or a list for
            the last axes.
        stride, padding, dilation: As in Conv2d.
    """

    def forward(self, x: Array) -> Array:
        patches = namespace(x).zeros(sum(self._layout(x.shape), ()), dtype=x.dtype)
        for in_patches, in_image in self._pairs(x.shape):
            patches[in_patches] = x[in_image]
        return patches.reshape(self._columns(x.shape))

    def output_shape(self, *shapes: Shape) -> Shape:
        return self._columns(shapes[0])

    def flops(self, *shapes: Shape) -> int:
        return 0


class Fold(_Patches):
    """Sums columns of patches, (N, C * kernel volume, positions), into an image (N, C, *size).

    Args:
        size: The image's spatial sizes.
        kernel, stride, padding, dilation: Those of the Unfold that would give these columns.
    """

    size_arguments = ("size",)

    def __init__(
        self, size: Sequence[int], kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1
    ) -> None:
        super().__init__(kernel, stride, padding, dilation)
        self.size = integers("size", size, 1)
        if isinstance(self.kernel, int):
            self.kernel = (self.kernel,) * len(self.size)
        if len(self.kernel) != len(self.size):
            raise LayerError("size and kernel must have as many entries")

    def forward(self, x: Array) -> Array:
        shape = self.output_shape(x.shape)
        patches = x.reshape(sum(self._layout(shape), ()))
        y = namespace(x).zeros(shape, dtype=x.dtype)
        for in_patches, in_image in self._pairs(shape):
            part = y[in_image]
            part += patches[in_patches]
        return y

    def output_shape(self, *shapes: Shape) -> Shape:
        *leading, rows, _ = shapes[0]
        image = (*leading, rows // math.prod(integers("kernel", self.kernel)), *self.size)
        if self._columns(image) != shapes[0]:
            raise LayerError(f"these are not the patches of an image of size {self.size}")
        return image

    def flops(self, *shapes: Shape) -> int:
        return math.prod(shapes[0])
