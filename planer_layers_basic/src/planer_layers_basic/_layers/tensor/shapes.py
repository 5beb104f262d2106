"""Layers that give the same values another shape or order."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, namespace
from planer_core.sizes import broadcast_shapes, held_sizes
from planer_layers_basic._layers.elementwise import ShapeKeeping
from planer_layers_basic._layers.standard import Standard, kept_type
from planer_layers_basic._support.arguments import flag, integer, integers, per_axis
from planer_layers_basic._support.arrays import resized, take
from planer_layers_basic._support.axes import axes_in, axis_in, spread


class Rearranging(Standard):
    """Moves values without computing."""

    family = "shape"

    def flops(self, *shapes: Shape) -> int:
        return 0

    _result_type = kept_type

    def _moved_sizes(self, *arrays: Array) -> Any:
        """The `computed_sizes` of a layer whose `forward` moves objects as well as numbers."""
        return None if held_sizes(self) else self.forward([*arrays] if arrays[1:] else arrays[0])


def carried(axis: int, position: int | None, rank: int) -> Footprint | None:
    """The footprint of input `axis` if it goes untouched to `position` among `rank` axes."""
    if position is None:
        return None
    return Footprint() if position - rank == axis else Footprint(axis=position - rank)


def apart_from(mixed: int, axis: int, shape: Shape) -> Footprint | None:
    """The footprint along `axis` of a layer that mixes values along the axis `mixed` only."""
    return None if axis + len(shape) == axis_in(mixed, len(shape)) else Footprint()


class _Regrouping(Rearranging):
    computed_sizes = Rearranging._moved_sizes

    @abstractmethod
    def _plan(self, shape: Shape) -> list[tuple[int, int | None]]:
        """For each axis of the result: its size, and the input axis that it is, if any."""

    def output_shape(self, *shapes: Shape) -> Shape:
        return tuple(size for size, _ in self._plan(shapes[0]))

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        origins, wanted = [origin for _, origin in self._plan(shapes[0])], axis + len(shapes[0])
        return carried(axis, origins.index(wanted) if wanted in origins else None, len(origins))


class _Reshaping(_Regrouping):
    def forward(self, x: Array) -> Array:
        return x.reshape(self.output_shape(x.shape))


def _unchanged(shape: Shape) -> list[tuple[int, int | None]]:
    return [(size, axis) for axis, size in enumerate(shape)]


class Identity(ShapeKeeping):
    """x itself."""

    _result_type = kept_type
    family = "shape"
    _cost = 0

    def forward(self, x: Array) -> Array:
        return x

    def computed_sizes(self, *arrays: Array) -> Any:
        return arrays[0]


class Flatten(_Reshaping):
    """Merges the axes from `start` to `end`, both included."""

    def __init__(self, start: int = 1, end: int = -1) -> None:
        self.start, self.end = integer("start", start), integer("end", end)

    def _plan(self, shape: Shape) -> list[tuple[int, int | None]]:
        start, end = axis_in(self.start, len(shape) or 1), axis_in(self.end, len(shape) or 1)
        if start > end:
            raise LayerError(f"axis {self.start} comes after axis {self.end}")
        merged = math.prod(shape[start : end + 1]), start if start == end else None
        return [*_unchanged(shape)[:start], merged, *_unchanged(shape)[end + 1 :]]


class Reshape(_Reshaping):
    """x with another `shape`, in which -1 takes what is left.

    With `copy_zeros`, 0 stands for the input's size on that axis, as in ONNX.
    """

    size_arguments = ("shape",)

    def __init__(self, shape: Sequence[int], copy_zeros: bool = False) -> None:
        self.shape, self.copy_zeros = integers("shape", shape, -1), flag("copy_zeros", copy_zeros)
        if self.shape.count(-1) > 1:
            raise LayerError(f"shape {self.shape} has more than one -1")

    def output_shape(self, *shapes: Shape) -> Shape:
        shape = shapes[0]
        sizes = [shape[i] if n == 0 and self.copy_zeros else n for i, n in enumerate(self.shape)]
        if -1 in sizes and 0 not in sizes:
            sizes[sizes.index(-1)] = math.prod(shape) // -math.prod(sizes)
        if -1 in sizes or math.prod(sizes) != math.prod(shape):
            raise LayerError(f"its values do not fill the shape {self.shape}")
        return tuple(sizes)

    def _plan(self, shape: Shape) -> list[tuple[int, int | None]]:
        sizes = self.output_shape(shape)
        # An axis survives where it keeps its size, and as many values are within each step of it.
        survivors = {
            (n, math.prod(shape[axis + 1 :])): axis for axis, n in enumerate(shape) if n > 1
        }
        return [(n, survivors.get((n, math.prod(sizes[i + 1 :])))) for i, n in enumerate(sizes)]


class Squeeze(_Reshaping):
    """Drops those of `axes`, or of all axes, that have size 1."""

    def __init__(self, axes: int | Sequence[int] | None = None) -> None:
        self.axes = None if axes is None else integers("axes", axes)

    def _plan(self, shape: Shape) -> list[tuple[int, int | None]]:
        axes = range(len(shape)) if self.axes is None else axes_in(self.axes, len(shape) or 1)
        return [(n, axis) for n, axis in _unchanged(shape) if n != 1 or axis not in axes]


class Unsqueeze(_Reshaping):
    """Adds axes of size 1, at the positions `axes` of the result."""

    def __init__(self, axes: int | Sequence[int]) -> None:
        self.axes = integers("axes", axes)

    def _plan(self, shape: Shape) -> list[tuple[int, int | None]]:
        plan = _unchanged(shape)
        for axis in sorted(axes_in(self.axes, len(shape) + len(self.axes))):
            plan.insert(axis, (1, None))
        return plan


class Permute(_Regrouping):
    """Reorders the axes; without `axes`, reverses them."""

    def __init__(self, axes: Sequence[int] | None = None) -> None:
        self.axes = None if axes is None else integers("axes", axes)

    def _order(self, rank: int) -> tuple[int, ...]:
        if self.axes is None:
            return tuple(reversed(range(rank)))
        return axes_in(spread("axes", self.axes, rank), rank)

    def _plan(self, shape: Shape) -> list[tuple[int, int | None]]:
        return [(shape[axis], axis) for axis in self._order(len(shape))]

    def forward(self, x: Array) -> Array:
        return x.transpose(self._order(x.ndim)) if x.ndim else x


class Expand(Rearranging):
    """x broadcast against `shape`, in which -1 keeps a size."""

    size_arguments = ("shape",)
    computed_sizes = Rearranging._moved_sizes

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = integers("shape", shape, -1)

    def forward(self, x: Array) -> Array:
        return namespace(x).broadcast_to(x, self.output_shape(x.shape))

    def output_shape(self, *shapes: Shape) -> Shape:
        return broadcast_shapes(shapes[0], tuple(1 if n == -1 else n for n in self.shape))

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return Footprint() if self.output_shape(*shapes)[axis] == shapes[0][axis] else None


class Tile(Rearranging):
    """Copies of the whole of x, `repeats` of them along each of the last axes."""

    size_arguments = ("repeats",)
    computed_sizes = Rearranging._moved_sizes

    def __init__(self, repeats: Sequence[int]) -> None:
        self.repeats = integers("repeats", repeats, 0)

    def forward(self, x: Array) -> Array:
        return namespace(x).tile(x, self.repeats) if self.repeats else x

    def output_shape(self, *shapes: Shape) -> Shape:
        extra = len(self.repeats) - len(shapes[0])
        sizes, repeats = (1,) * extra + shapes[0], (1,) * -extra + self.repeats
        return tuple(size * count for size, count in zip(sizes, repeats, strict=True))

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return Footprint() if -axis > len(self.repeats) or self.repeats[axis] == 1 else None


class Repeat(Rearranging):
    """Repeats each entry along `axis`. `repeats` is one count for all, or a count for each."""

    def __init__(self, repeats: int | Sequence[int], axis: int) -> None:
        self.repeats, self.axis = per_axis("repeats", repeats, 0), integer("axis", axis)

    def _sources(self, size: int) -> Array:
        return np.repeat(np.arange(size), np.array(self.repeats, np.int64))

    def forward(self, x: Array) -> Array:
        axis = axis_in(self.axis, x.ndim)
        return take(x, self._sources(x.shape[axis]), axis)

    def output_shape(self, *shapes: Shape) -> Shape:
        axis = axis_in(self.axis, len(shapes[0]))
        if isinstance(self.repeats, int):
            return resized(shapes[0], axis, shapes[0][axis] * self.repeats)
        counts = np.broadcast_to(np.array(self.repeats, np.int64), shapes[0][axis])
        return resized(shapes[0], axis, int(counts.sum()))

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        if axis + len(shapes[0]) != axis_in(self.axis, len(shapes[0])):
            return Footprint()
        even = isinstance(self.repeats, int) and self.repeats
        return Footprint(Fraction(1, even)) if even else None


class _Reordering(ShapeKeeping):
    _result_type = kept_type
    family = "shape"
    _cost = 0

    def __init__(self, axes: int | Sequence[int]) -> None:
        self.axes = integers("axes", axes)

    def _mixed(self, rank: int) -> Sequence[int]:
        return [axis_in(axis, rank or 1) for axis in self.axes]


class Flip(_Reordering):
    """Reverses `axes`."""

    def forward(self, x: Array) -> Array:
        axes = self._mixed(x.ndim)
        return x[(*[slice(None, None, -1 if a in axes else 1) for a in range(x.ndim)], ...)]

    def computed_sizes(self, *arrays: Array) -> Any:
        return self.forward(arrays[0])


class Roll(_Reordering):
    """Moves values by `shifts` along `axes`. What leaves at one end enters at the other."""

    size_arguments = ("shifts",)

    def __init__(self, shifts: int | Sequence[int], axes: int | Sequence[int]) -> None:
        super().__init__(axes)
        self.shifts = spread("shifts", integers("shifts", shifts), len(self.axes))

    def forward(self, x: Array) -> Array:
        return namespace(x).roll(x, self.shifts, axis=tuple(self._mixed(x.ndim)))


class Windows(Rearranging):
    """Windows of `size` along `axis`, `step` apart. Their contents form a new last axis."""

    def __init__(self, axis: int, size: int, step: int = 1) -> None:
        self.axis, self.size = integer("axis", axis), integer("size", size, 1)
        self.step = integer("step", step, 1)

    def forward(self, x: Array) -> Array:
        axis = axis_in(self.axis, x.ndim)
        count = self.output_shape(x.shape)[axis]
        sources = np.arange(count)[:, None] * self.step + np.arange(self.size)
        split = (*x.shape[:axis], count, self.size, *x.shape[axis + 1 :])
        return namespace(x).moveaxis(take(x, sources.ravel(), axis).reshape(split), axis + 1, -1)

    def output_shape(self, *shapes: Shape) -> Shape:
        axis = axis_in(self.axis, len(shapes[0]))
        if shapes[0][axis] < self.size:
            raise LayerError(f"a window of {self.size} does not fit axis {axis}")
        count = (shapes[0][axis] - self.size) // self.step + 1
        return (*resized(shapes[0], axis, count), self.size)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint:
        if axis + len(shapes[0]) == axis_in(self.axis, len(shapes[0])):
            return Footprint(self.step, 0, self.size - 1, axis - 1)
        return Footprint(axis=axis - 1)
