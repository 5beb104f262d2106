"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, Value, namespace
from planer_layers_basic._layers.elementwise import ShapeKeeping
from planer_layers_basic._layers.standard import BOOL, INT, Standard
from planer_layers_basic._layers.tensor.shapes import apart_from, carried
from planer_layers_basic._support.arguments import choice, flag, integer, integers, number
from planer_layers_basic._support.arrays import (
    along,
    cast,
    centred,
    extreme,
    mean,
    narrowed,
    resized,
    total,
    widened,
)
from planer_layers_basic._support.axes import axes_in, axis_in

_EXACT = "sum", "prod", "max", "min", "any", "all", "l1"
_FLOAT = "mean", "var", "std", "l2", "logsumexp"


def _summable(x: Array) -> Array:
    """Floats in at least single precision, and all else as 64-bit integers."""
    if x.dtype.kind == "f":
        return widened(x)
    return x if x.dtype == np.uint64 else cast(x, np.int64)


class _Reduction(Standard):
    family = "reduction"

    def __init__(self, axes: int | Sequence[int] | None, keepdims: bool) -> None:
        self.axes = None if axes is None else integers("axes", axes)
        self.keepdims = flag("keepdims", keepdims)

    @abstractmethod
    def _reduce(self, xp: Any, x: Array, axes: tuple[int, ...]) -> Array:
        """The result, with or without the reduced axes, for input of at least one axis."""

    def _reduced(self, rank: int) -> tuple[int, ...]:
        return tuple(range(rank)) if self.axes is None else axes_in(self.axes, rank or 1)

    def forward(self, x: Array) -> Array:
        values = x.reshape(x.shape or (1,))
        y = self._reduce(namespace(x), values, self._reduced(values.ndim))
        return y.reshape(self.output_shape(x.shape))

    def output_shape(self, *shapes: Shape) -> Shape:
        axes = self._reduced(len(shapes[0]))
        if self.keepdims:
            return tuple(1 if axis in axes else size for axis, size in enumerate(shapes[0]))
        return tuple(size for axis, size in enumerate(shapes[0]) if axis not in axes)

    def flops(self, *shapes: Shape) -> int:
        return math.prod(shapes[0])

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        rank, axes = len(shapes[0]), self._reduced(len(shapes[0]))
        if axis + rank in axes:
            return None
        kept = [other for other in range(rank) if self.keepdims or other not in axes]
        return carried(axis, kept.index(axis + rank), len(kept))


class Reduce(_Reduction):
    """A function of all values along some axes.

    Args:
        function: "sum", "mean", "prod", "max", "min", "any", "all", "var", "std", "l1", "l2" or
            "logsumexp".
        axes: One axis or a list. None is all of them.
        keepdims: Whether those axes stay, with size 1.
        correction: "var" and "std" divide by the count minus this.
    """

    def __init__(
        self,
        function: str,
        axes: int | Sequence[int] | None = None,
        keepdims: bool = False,
        correction: float = 0,
    ) -> None:
        super().__init__(axes, keepdims)
        self.function = choice("function", function, _EXACT + _FLOAT)
        self.correction = number("correction", correction)

    def _reduce(self, xp: Any, x: Array, axes: tuple[int, ...]) -> Array:
        if not axes:  # not every library reads an empty tuple as no axis
            x, axes = x[..., None], (x.ndim,)
        if self.function in _FLOAT:
            wide = widened(x) if x.dtype.kind == "f" else cast(x, np.float64)
            return narrowed(self._statistic(xp, wide, axes), x)
        if self.function in ("max", "min", "any", "all"):
            return _selected(xp, self.function, x, axes)
        wide = xp.abs(_summable(x)) if self.function == "l1" else _summable(x)
        if self.function == "prod":
            return narrowed(xp.prod(wide, axis=axes, keepdims=True), x)
        return narrowed(total(wide, axes), x)

    def _statistic(self, xp: Any, x: Array, axes: tuple[int, ...]) -> Array:
        if self.function == "mean":
            return mean(x, axes)
        if self.function == "l2":
            return xp.sqrt(total(x * x, axes))
        if self.function == "logsumexp":
            peak = _selected(xp, "max", x, axes)
            peak = xp.where(xp.isfinite(peak), peak, xp.zeros_like(peak))
            return xp.log(total(xp.exp(x - peak), axes)) + peak
        deviations, _ = centred(x, lambda values: mean(values, axes))
        deviations *= deviations
        freedom = max(math.prod(x.shape[axis] for axis in axes) - self.correction, 0)
        variance = total(deviations, axes) / freedom
        return variance if self.function == "var" else xp.sqrt(variance)

    def _result_type(self, *inputs: Value) -> Any:
        dtype = inputs[0].dtype
        if self.function in ("any", "all"):
            return BOOL
        if dtype is None or dtype.kind == "f" or self.function in ("max", "min"):
            return dtype
        return INT if self.function in _EXACT and dtype != np.uint64 else None

    def computed_sizes(self, *arrays: Array) -> Any:
        rule: Any = {"sum": sum, "prod": math.prod}.get(self.function)
        is_whole = arrays[0].ndim == 1 and self._reduced(1) == (0,)
        return rule(arrays[0]) if rule and is_whole else None


def _selected(xp: Any, function: str, x: Array, axes: tuple[int, ...]) -> Array:
    if x.size == 0 and function in ("max", "min"):
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return xp.full(shape, extreme(x.dtype, function == "min"), dtype=x.dtype)
    return getattr(xp, function)(x, axis=axes, keepdims=True)


class _Arg(_Reduction):
    _function: ClassVar[str]

    def __init__(self, axis: int | None = None, keepdims: bool = False, last: bool = False) -> None:
        super().__init__(None if axis is None else integer("axis", axis), keepdims)
        self.last = flag("last", last)

    def _reduce(self, xp: Any, x: Array, axes: tuple[int, ...]) -> Array:
        x, axis = (x.reshape(-1), 0) if self.axes is None else (x, axes[0])
        if self.last:
            x = x[along(axis, slice(None, None, -1))]
        found = cast(getattr(xp, self._function)(x, axis=axis, keepdims=True), np.int64)
        return x.shape[axis] - 1 - found if self.last else found

    def _result_type(self, *inputs: Value) -> Any:
        return INT


class ArgMax(_Arg):
    """The position of the maximum, as int64.

    Args:
        axis: The axis to search. With None, positions count through the flattened array.
        keepdims: Whether that axis stays, with size 1.
        last: Whether the last of equal values wins, not the first.
    """

    _function = "argmax"


class ArgMin(_Arg):
    """The position of the minimum, as int64. `axis`, `keepdims` and `last` are as in ArgMax."""

    _function = "argmin"


_NEUTRAL = {"sum": 0, "prod": 1, "logsumexp": -math.inf}


def _running_logsumexp(xp: Any, y: Array, axis: int) -> Array:
    """In place, by doubling the distance: not every device has `logaddexp.accumulate`."""
    if y.dtype.kind != "f":
        raise LayerError(f"logsumexp needs floats, not {y.dtype}")
    distance = 1
    while distance < y.shape[axis]:
        later = y[along(axis, slice(distance, None))]
        later[...] = xp.logaddexp(later, y[along(axis, slice(-distance))])
        distance *= 2
    return y


class Accumulate(ShapeKeeping):
    """A running total, of the same shape as x.

    Args:
        function: "sum", "prod" or "logsumexp".
        axis: The axis along which it runs.
        exclusive: Whether each place leaves out its own value.
        reverse: Whether it starts at the end.
    """

    family = "reduction"

    def __init__(
        self, function: str = "sum", axis: int = 0, exclusive: bool = False, reverse: bool = False
    ) -> None:
        self.function = choice("function", function, _NEUTRAL)
        self.axis = integer("axis", axis)
        self.exclusive, self.reverse = flag("exclusive", exclusive), flag("reverse", reverse)

    def _mixed(self, rank: int) -> Sequence[int]:
        return (axis_in(self.axis, rank or 1),)

    def forward(self, x: Array) -> Array:
        xp, (axis,) = namespace(x), self._mixed(x.ndim)
        order = along(axis, slice(None, None, -1 if self.reverse else 1))
        y = self._running(xp, _summable(x.reshape(x.shape or (1,)))[order], axis)
        if self.exclusive and y.size:
            y = xp.roll(y, 1, axis=axis)
            y[along(axis, 0)] = _NEUTRAL[self.function]
        return narrowed(y[order], x).reshape(x.shape)

    def _running(self, xp: Any, x: Array, axis: int) -> Array:
        # Like PyTorch on the processor, which keeps a running float32 total in double precision.
        dtype = np.float64 if xp is np and x.dtype.kind == "f" else x.dtype
        if self.function == "logsumexp":
            return _running_logsumexp(xp, x.astype(dtype), axis)
        return getattr(xp, f"cum{self.function}")(x, axis=axis, dtype=dtype)

    def _result_type(self, *inputs: Value) -> Any:
        dtype = inputs[0].dtype
        return INT if dtype is not None and dtype.kind in "bi" else super()._result_type(*inputs)


class TopK(Standard):
    """The largest or smallest values, sorted, and their indices, as `(values, indices)`.

    Equal values keep their order, and NaN counts as largest.

    Args:
        k: How many to keep. None sorts them all.
        axis: The axis to sort.
        largest: Whether the largest come first, not the smallest.
    """

    size_arguments = ("k",)
    family = "reduction"
    result_count = 2

    def __init__(self, k: int | None = None, axis: int = -1, largest: bool = True) -> None:
        self.k = None if k is None else integer("k", k, 0)
        self.axis, self.largest = integer("axis", axis), flag("largest", largest)

    def forward(self, x: Array) -> tuple[Array, Array]:
        xp, axis, shape = namespace(x), axis_in(self.axis, x.ndim), self.output_shape(x.shape)[0]
        if 0 in shape:
            return xp.zeros(shape, dtype=x.dtype), xp.zeros(shape, dtype=np.int64)
        # Sorting the reversed values and reversing the order is stable, and needs no negation.
        turn = along(axis, slice(None, None, -1 if self.largest else 1))
        order = xp.argsort(x[turn], axis=axis, kind="stable")[turn][along(axis, slice(self.k))]
        order = cast(x.shape[axis] - 1 - order if self.largest else order, np.int64)
        return xp.take_along_axis(x, order, axis=axis), order

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        axis = axis_in(self.axis, len(shapes[0]))
        size = shapes[0][axis]
        if (self.k or 0) > size:
            raise LayerError(f"k is {self.k}, and axis {axis} has only {size} values")
        return [resized(shapes[0], axis, size if self.k is None else self.k)] * 2

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return apart_from(self.axis, axis, shapes[0])
