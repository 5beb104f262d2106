"""Cutting arrays by positions that are known in advance, and joining them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from planer_core import Array, Footprint, LayerError, Shape, Value, namespace
from planer_layers_basic._layers.elementwise import ShapeKeeping
from planer_layers_basic._layers.standard import kept_type, promoted_type
from planer_layers_basic._layers.tensor.shapes import Rearranging, apart_from, carried
from planer_layers_basic._support.arguments import flag, integer, is_list, per_axis
from planer_layers_basic._support.arrays import along, cast, empty_as, listed, promoted, resized
from planer_layers_basic._support.axes import axis_in, span


def _entry(given: Any) -> Any:
    """One entry of an index, as Python writes it."""
    if given is None:
        return None
    if given is Ellipsis or (isinstance(given, str) and given == "..."):
        return Ellipsis
    if not is_list(given):
        return integer('an entry of index that is not None, "..." or a list', given)
    bounds = [None if bound is None else integer("a slice's bound", bound) for bound in given]
    if len(bounds) != 3 or bounds[2] == 0:
        raise LayerError(f"a slice is [start, stop, step] with a step other than 0, not {given}")
    return slice(*bounds)


def _check_position(position: int, size: int) -> None:
    if not -size <= position < size:
        raise LayerError(f"index {position} is out of range for an axis of size {size}")


class _Indexed(Rearranging):
    size_arguments = ("index",)
    family = "indexing"

    def __init__(self, index: Sequence[Any]) -> None:
        if not is_list(index):
            raise LayerError(f"index must be a list, not {index!r}")
        self.index = index
        if self._entries().count(Ellipsis) > 1:
            raise LayerError('an index may have only one "..."')

    def _entries(self) -> list[Any]:
        return [_entry(given) for given in self.index]

    def _expanded(self, rank: int) -> list[Any]:
        """An entry for each axis of the input, and None for each new axis."""
        entries = self._entries()
        if Ellipsis not in entries:
            entries.append(Ellipsis)
        rest = rank - sum(entry is not None and entry is not Ellipsis for entry in entries)
        if rest < 0:
            raise LayerError(f"its index is for {rank - rest} axes")
        at = entries.index(Ellipsis)
        return [*entries[:at], *[slice(None)] * rest, *entries[at + 1 :]]

    def _key(self, shape: Shape) -> tuple[Any, ...]:
        """The index with every bound inside its axis, as all backends read it alike."""
        key, sizes = [], iter(shape)
        for entry in self._expanded(len(shape)):
            if isinstance(entry, slice):
                start, count, step = span(next(sizes), entry)
                step = step if count > 1 else 1 if step > 0 else -1
                stop = start + (count - 1) * step + (1 if step > 0 else -1)
                entry = slice(start, None if stop < 0 else stop, step) if count else slice(0, 0)
            elif entry is not None:
                _check_position(entry, next(sizes))
            key.append(entry)
        return (*key, ...)


class Index(_Indexed):
    """`x[index]`, where an entry is an integer, None, "..." or a [start, stop, step] list."""

    computed_sizes = Rearranging._moved_sizes

    def forward(self, x: Array) -> Array:
        return x[self._key(x.shape)]

    def output_shape(self, *shapes: Shape) -> Shape:
        found, sizes = [], iter(shapes[0])
        for entry in self._expanded(len(shapes[0])):
            if entry is None or isinstance(entry, slice):
                found.append(1 if entry is None else span(next(sizes), entry)[1])
            else:
                _check_position(entry, next(sizes))
        return tuple(found)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        entries = self._expanded(len(shapes[0]))
        at = [i for i, entry in enumerate(entries) if entry is not None][axis]
        if not isinstance(entries[at], slice):
            return None
        start, step = entries[at].start or 0, entries[at].step or 1
        kept = [i for i, entry in enumerate(entries) if not isinstance(entry, int)]
        moved = carried(axis, kept.index(at), len(kept))
        if start < 0 or step < 0 or moved is None:
            return None
        return dataclasses.replace(moved, step=step, before=-start, after=start)


def fitted(values: Array, shape: Shape, dtype: Any) -> Array:
    """Values as an assignment takes them: cast, and broadcast to the place that they fill."""
    extra = max(values.ndim - len(shape), 0)
    values = cast(values, dtype).reshape(values.shape[extra:])
    return namespace(values).broadcast_to(values, shape)


class SetIndex(_Indexed):
    """From `[x, values]`: a copy of x in which `x[index] = values`. `index` is as in Index."""

    computed_sizes = Rearranging._moved_sizes

    def forward(self, x: Any) -> Array:
        source, values = listed(x, 2, 2)
        y = empty_as(source, source.shape)
        y[...] = source
        part = y[self._key(y.shape)]
        part[...] = fitted(values, part.shape, y.dtype)
        return y

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        entries = self._expanded(len(shapes[0]))
        at = [i for i, entry in enumerate(entries) if entry is not None][axis]
        entry = entries[at]
        whole = isinstance(entry, slice) and not entry.start and entry.step in (None, 1)
        # The values must line up with x, which they do unless a later axis comes or goes.
        aligned = all(isinstance(later, slice) for later in entries[at:])
        reaches_end = whole and (entry.stop is None or entry.stop >= shapes[0][axis])
        return Footprint() if reaches_end and aligned else None


class Concatenate(Rearranging):
    """Joins a list of arrays along `axis`."""

    computed_sizes = Rearranging._moved_sizes
    name = "concat"

    def __init__(self, axis: int = 1) -> None:
        self.axis = integer("axis", axis)

    def forward(self, x: Any) -> Array:
        arrays = promoted(listed(x))
        arrays = [array for array in arrays if array.shape != (0,)] or arrays[:1]
        if len(arrays) == 1:
            return arrays[0]
        return namespace(arrays).concatenate(arrays, axis=axis_in(self.axis, arrays[0].ndim))

    def output_shape(self, *shapes: Shape) -> Shape:
        parts = [shape for shape in shapes if shape != (0,)]  # PyTorch skips these
        if not parts:
            return (0,)
        axis = axis_in(self.axis, len(parts[0]))
        others = resized(parts[0], axis, 0)
        if any(len(shape) != len(others) or resized(shape, axis, 0) != others for shape in parts):
            raise LayerError(f"the shapes may differ only on axis {axis}")
        return resized(parts[0], axis, sum(shape[axis] for shape in parts))

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return apart_from(self.axis, axis, max(shapes, key=len))

    def _result_type(self, *inputs: Value) -> Any:
        return promoted_type(inputs)


class Split(Rearranging):
    """Cuts x into a tuple of pieces.

    Args:
        sizes: A list of sizes, or one size for all pieces but the last.
        axis: The axis to cut.
        count: How many pieces must result. Without `sizes`, they are cut as by `torch.chunk`.
    """

    size_arguments = ("sizes",)
    computed_sizes = Rearranging._moved_sizes

    def __init__(
        self, sizes: int | Sequence[int] | None = None, axis: int = 0, count: int | None = None
    ) -> None:
        if sizes is None and count is None:
            raise LayerError("give sizes, count or both")
        self.sizes = None if sizes is None else per_axis("sizes", sizes, 0)
        self.axis = integer("axis", axis)
        self.count = None if count is None else integer("count", count, 1)
        pieces = len(self.sizes) if isinstance(self.sizes, tuple) else self.count
        self.result_count = None if pieces == 1 else pieces  # 1 would promise a bare array

    def _pieces(self, size: int) -> Sequence[int]:
        pieces: Sequence[int] = [0] * (self.count or 1)
        if isinstance(self.sizes, tuple):
            pieces = self.sizes
        elif size:
            each = -(-size // len(pieces)) if self.sizes is None else self.sizes
            whole = int((size - 1) // (each or size))
            pieces = [each] * whole + [size - each * whole if each else 0]
        if sum(pieces) != size or self.count not in (None, len(pieces)):
            wanted = f"{self.count} pieces" if sum(pieces) == size else f"pieces of {self.sizes}"
            raise LayerError(f"an axis of size {size} does not split into {wanted}")
        return pieces

    def forward(self, x: Array) -> tuple[Array, ...]:
        axis = axis_in(self.axis, x.ndim)
        bounds = itertools.accumulate(self._pieces(x.shape[axis]), initial=0)
        return tuple(x[along(axis, slice(*pair))] for pair in itertools.pairwise(bounds))

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        axis = axis_in(self.axis, len(shapes[0]))
        return [resized(shapes[0], axis, size) for size in self._pieces(shapes[0][axis])]

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return apart_from(self.axis, axis, shapes[0])

    def infer(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        for value in outputs:
            value.dtype = inputs[0].dtype


class Trilu(ShapeKeeping):
    """A triangle of the last two axes, with zeros elsewhere.

    Args:
        upper: Whether to keep the upper triangle, not the lower.
        diagonal: The last diagonal that is kept. 0 is the main one, and positive ones are above.
    """

    _result_type, size_arguments = kept_type, ("diagonal",)
    family = "indexing"
    _cost = 0

    def __init__(self, upper: bool = True, diagonal: int = 0) -> None:
        self.upper, self.diagonal = flag("upper", upper), integer("diagonal", diagonal)

    def _mixed(self, rank: int) -> Sequence[int]:
        return rank - 2, rank - 1

    def forward(self, x: Array) -> Array:
        xp, (rows, columns) = namespace(x), x.shape[-2:]
        offsets = xp.arange(columns) - xp.arange(rows).reshape(rows, 1)
        kept = offsets >= self.diagonal if self.upper else offsets <= self.diagonal
        return xp.where(kept, x, xp.zeros((), dtype=x.dtype))
