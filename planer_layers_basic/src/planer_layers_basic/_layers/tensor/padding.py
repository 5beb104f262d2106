"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape
from planer_layers_basic._layers.tensor.shapes import Rearranging
from planer_layers_basic._support.arguments import choice, integer, integers, is_list, number, pairs
from planer_layers_basic._support.arrays import along, empty_as, take
from planer_layers_basic._support.axes import spatial_axes

_MODES: dict[str, Any] = {
    **{mode: mode for mode in ("constant", "reflect", "edge", "wrap")},
    "replicate": "edge",
    "circular": "wrap",
}


class Pad(Rearranging):
    """Pads or crops the ends of axes.

    Args:
        padding: An integer for all axes after the first two, or a (before, after) pair for each
            of the last axes, in their own order. A negative amount crops.
        mode: "constant", "reflect", "edge" (or "replicate") or "wrap" (or "circular").
        value: What "constant" fills in.
        axes: The axes to pad, in place of the last ones.
    """

    size_arguments = ("padding",)
    family = "resampling"

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0,
        axes: Sequence[int] | None = None,
    ) -> None:
        self.padding = (pairs if is_list(padding) else integer)("padding", padding)
        self.mode, self.value = choice("mode", mode, _MODES), number("value", value)
        self.axes = None if axes is None else integers("axes", axes)

    def _amounts(self, rank: int) -> list[tuple[int, ...]]:
        """The pair for every axis."""
        axes = spatial_axes(self.padding, rank, self.axes)
        given = dict(zip(axes, pairs("padding", self.padding, count=len(axes)), strict=True))
        return [given.get(axis, (0, 0)) for axis in range(rank)]

    def _sources(self, size: int, before: int, after: int) -> Array:
        """The input behind each output along an axis."""
        mode, sources = _MODES[self.mode], np.arange(size)
        start, grown = max(-before, 0), (max(before, 0), max(after, 0))
        if mode == "wrap":  # wraps what is left after cropping; the others mirror the whole input
            return np.pad(sources[start : size + min(after, 0)], grown, mode)
        return np.pad(sources, grown, mode)[start : start + size + before + after]

    def forward(self, x: Array) -> Array:
        shape, amounts = self.output_shape(x.shape), self._amounts(x.ndim)
        if self.mode == "constant":
            return self._framed(x, shape, amounts)
        for axis, pair in enumerate(amounts):
            if pair != (0, 0):
                x = take(x, self._sources(x.shape[axis], *pair), axis)
        return x

    def _framed(self, x: Array, shape: Shape, amounts: list[tuple[int, ...]]) -> Array:
        """What cropping leaves of x, inside margins that hold `value`."""
        y, value = empty_as(x, shape), np.array(self.value).astype(x.dtype).item()
        sources, targets = [], []
        for axis, (before, _) in enumerate(amounts):
            source, target = max(-before, 0), max(before, 0)
            kept = max(min(x.shape[axis] - source, shape[axis] - target), 0)
            sources.append(slice(source, source + kept))
            targets.append(slice(target, target + kept))
            if target:
                y[along(axis, slice(0, target))] = value
            if target + kept < shape[axis]:
                y[along(axis, slice(target + kept, None))] = value
        y[(*targets, ...)] = x[(*sources, ...)]
        return y

    def output_shape(self, *shapes: Shape) -> Shape:
        amounts = self._amounts(len(shapes[0]))
        shape = tuple(size + sum(pair) for size, pair in zip(shapes[0], amounts, strict=True))
        if any(size < 0 for size in shape):
            raise LayerError("it crops more than there is")
        return shape

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        before, after = self._amounts(len(shapes[0]))[axis]
        mode = _MODES[self.mode]
        if mode == "wrap" and max(before, after) > 0:
            return None
        # An output in a margin reads inwards, by the margin's width or by twice that.
        reach = {"edge": 1, "reflect": 2}.get(mode, 0)
        return Footprint(1, before + reach * max(after, 0), reach * max(before, 0) - before)
