"""Pooling over any number of axes. Every kind is separable, so it goes axis by axis."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, namespace
from planer_layers_basic._layers.nn.sliding import Sliding
from planer_layers_basic._layers.standard import Standard, kept_type
from planer_layers_basic._support.arguments import choice, flag, integer, is_list, optional_sizes
from planer_layers_basic._support.arrays import mean, narrowed, on_axis, take, widened
from planer_layers_basic._support.axes import spatial_axes, spread
from planer_layers_basic._support.windows import Axis, adaptive_spans, reduce_spans, reduce_windows

_MODES = "average", "max"
_NUMBERINGS = None, "spatial", "global", "global_column_major"


def _divide(sums: Array, counts: Mapping[int, list[int]]) -> Array:
    """In place, by the count for each place along some axes. One division rounds only once."""
    divisor: Any = 1
    for axis, each in counts.items():
        if len(set(each)) == 1:
            divisor = divisor * each[0]
        else:
            vector = namespace(sums).asarray(np.array(each, sums.dtype))
            divisor = divisor * on_axis(vector, axis, sums.ndim)
    if counts:
        sums /= divisor
    return sums


def _located_maxima(
    x: Array, spans: Mapping[int, list[range]], numbering: str
) -> tuple[Array, Array]:
    """The maximum of each window and its flat position. The first of equals wins, as in PyTorch."""
    xp, axes = namespace(x), list(spans)
    outer = [] if numbering == "spatial" else [axis for axis in range(x.ndim) if axis not in spans]
    where = xp.zeros((1,) * x.ndim, dtype=np.int64)
    for axis in outer + (axes[::-1] if numbering == "global_column_major" else axes):
        places = xp.arange(x.shape[axis], dtype=np.int64)
        where = where * x.shape[axis] + on_axis(places, axis, x.ndim)
    where = xp.broadcast_to(where, x.shape)
    for axis in reversed(axes):
        if not all(spans[axis]):
            raise LayerError("a window is wholly in the padding, so its maximum has no index")
        # Short windows repeat their last input, which changes no maximum.
        longest = max(map(len, spans[axis]))
        taps = np.array([[*span, *[span[-1]] * (longest - len(span))] for span in spans[axis]]).T
        best, best_where = take(x, taps[0], axis), take(where, taps[0], axis)
        for tap in taps[1:]:
            other = take(x, tap, axis)
            wins = (other > best) | (other != other)
            best = xp.where(wins, other, best)
            best_where = xp.where(wins, take(where, tap, axis), best_where)
        x, where = best, best_where
    return x, where


class _SlidingPool(Sliding):
    size_arguments = "kernel", "stride"
    family = "pooling"
    indices: str | None = None

    def __init__(
        self, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, partial: bool
    ) -> None:
        super().__init__(kernel, kernel if stride is None else stride, padding, dilation)
        self.ceil_mode, self.partial = flag("ceil_mode", ceil_mode), flag("partial", partial)

    def _pooled(self, shape: Shape) -> Shape:
        windows = self._geometry(shape)
        return tuple(windows[a].out if a in windows else n for a, n in enumerate(shape))

    def output_shape(self, *shapes: Shape) -> Shape | list[Shape]:
        shape = self._pooled(shapes[0])
        return [shape, shape] if self.indices else shape

    def flops(self, *shapes: Shape) -> int:
        taps = math.prod(window.kernel for window in self._geometry(shapes[0]).values())
        return taps * math.prod(self._pooled(shapes[0]))

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        window = self._geometry(shapes[0]).get(axis + len(shapes[0]))
        if window is None:
            return Footprint() if self.indices in (None, "spatial") else None
        if self.indices:
            return None
        return Footprint(window.stride, window.before, window.reach - 1 - window.before)


class Maxpool(_SlidingPool):
    """The maximum of each window of (N, C, ...).

    Args:
        kernel: The size of the window: an integer for all axes after the first two, or a list
            for the last axes.
        stride: The distance between windows. The default is the kernel.
        padding, dilation: As in Conv2d, but padding never counts as the maximum.
        ceil_mode: Whether to keep a last window that reaches past the end.
        indices: Gives (y, flat positions), counted within each plane as in PyTorch ("spatial"),
            or in the whole array as in ONNX ("global" or "global_column_major").
        partial: Whether an axis that is shorter than the window by less than a stride is one
            window, as in ONNX Runtime.
    """

    def __init__(
        self,
        kernel: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        indices: str | None = None,
        partial: bool = False,
    ) -> None:
        super().__init__(kernel, stride, padding, dilation, ceil_mode, partial)
        self.indices = choice("indices", indices, _NUMBERINGS)
        self.result_count = 2 if indices else 1

    _result_type = kept_type

    def forward(self, x: Array) -> Any:
        windows = self._geometry(x.shape)
        if self.indices:
            spans = {axis: window.windows() for axis, window in windows.items()}
            return _located_maxima(x, spans, self.indices)
        for axis, window in windows.items():
            x = reduce_windows(x, axis, window, "max")
        return x


class Avgpool(_SlidingPool):
    """The mean of each window of (N, C, ...).

    Args:
        kernel, stride, padding, dilation, ceil_mode, partial: As in Maxpool.
        count_include_pad: Whether the zeros of the padding count in the mean.
        divisor: What to divide each sum by, in place of its count.
    """

    def __init__(
        self,
        kernel: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
        partial: bool = False,
    ) -> None:
        super().__init__(kernel, stride, padding, dilation, ceil_mode, partial)
        self.count_include_pad = flag("count_include_pad", count_include_pad)
        self.divisor = None if divisor is None else integer("divisor", divisor)
        if divisor == 0:
            raise LayerError("divisor must not be zero")

    def _counts(self, window: Axis, padding: Any) -> list[int]:
        """How many values each window averages."""
        if self.count_include_pad:  # but never what `ceil_mode` adds beyond the padding
            window = window._replace(size=window.size + sum(window.ends(padding)), before=0)
        return [len(span) for span in window.windows()]

    def forward(self, x: Array) -> Array:
        y, windows = widened(x), self._geometry(x.shape)
        for axis, window in windows.items():
            y = reduce_windows(y, axis, window, "sum")
        if self.divisor is not None:
            return narrowed(y / self.divisor, x)
        paddings = spread("padding", self.padding, len(windows))
        counts = map(self._counts, windows.values(), paddings)
        return narrowed(_divide(y, dict(zip(windows, counts, strict=True))), x)


class AdaptivePool(Standard):
    """Pools (N, C, ...) with windows that are chosen to give a size.

    Args:
        size: An integer for all axes after the first two, or a list for the last axes, in which
            None keeps an axis.
        mode: "average" or "max".
        indices: Whether "max" gives (y, flat positions within each plane).
    """

    size_arguments = ("size",)
    family = "pooling"

    def __init__(self, size: Any, mode: str = "average", indices: bool = False) -> None:
        self.size = optional_sizes("size", size) if is_list(size) else integer("size", size, 1)
        self.mode, self.indices = choice("mode", mode, _MODES), flag("indices", indices)
        self.result_count = 2 if indices else 1
        if indices and mode != "max":
            raise LayerError('only mode "max" has indices')

    def _sizes(self, rank: int) -> dict[int, int | None]:
        axes = spatial_axes(self.size, rank)
        return dict(zip(axes, spread("size", self.size, len(axes)), strict=True))

    def _pooled(self, shape: Shape) -> Shape:
        sizes = {axis: n for axis, n in self._sizes(len(shape)).items() if n is not None}
        return tuple(sizes.get(axis, n) for axis, n in enumerate(shape))

    def forward(self, x: Array) -> Any:
        shape = self._pooled(x.shape)
        spans = {axis: adaptive_spans(x.shape[axis], shape[axis]) for axis in self._sizes(x.ndim)}
        if self.indices:
            return _located_maxima(x, spans, "spatial")
        y, counts = widened(x) if self.mode == "average" else x, {}
        for axis in spans:
            if shape[axis] != x.shape[axis]:
                y, counts[axis] = self._pool_axis(y, axis, spans[axis]), list(map(len, spans[axis]))
        return narrowed(y if self.mode == "max" else _divide(y, counts), x)

    def _pool_axis(self, x: Array, axis: int, spans: list[range]) -> Array:
        how, size = "sum" if self.mode == "average" else "max", x.shape[axis]
        if spans and size % len(spans) == 0:  # equal windows need one pass for each tap only
            kernel = size // len(spans)
            return reduce_windows(x, axis, Axis(size, kernel, kernel, out=len(spans)), how)
        return reduce_spans(x, axis, spans, how)

    def output_shape(self, *shapes: Shape) -> Shape | list[Shape]:
        shape = self._pooled(shapes[0])
        return [shape, shape] if self.indices else shape

    def flops(self, *shapes: Shape) -> int:
        return math.prod(shapes[0])

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        sizes, axis = self._sizes(len(shapes[0])), axis + len(shapes[0])
        kept = axis not in sizes or (sizes[axis] is None and not self.indices)
        return Footprint() if kept else None


class GlobalPool(Standard):
    """Pools (N, C, ...) to (N, C, 1, ...), with `mode` "average" or "max"."""

    family = "pooling"

    def __init__(self, mode: str = "average") -> None:
        self.mode = choice("mode", mode, _MODES)

    def forward(self, x: Array) -> Array:
        axes = spatial_axes(None, x.ndim)
        if self.mode == "max":
            return namespace(x).max(x, axis=axes, keepdims=True)
        return narrowed(mean(widened(x), axes), x)

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:2], *[1] * (len(shapes[0]) - 2))

    def flops(self, *shapes: Shape) -> int:
        return math.prod(shapes[0])

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return Footprint() if axis + len(shapes[0]) < 2 else None
