"""Reading and writing at positions that arrays give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, Value, namespace, parameter
from planer_core.sizes import broadcast_shapes, is_symbolic
from planer_layers_basic._layers.standard import FLOAT, INT
from planer_layers_basic._layers.tensor.shapes import Rearranging, apart_from, carried
from planer_layers_basic._layers.tensor.slicing import fitted
from planer_layers_basic._support.arguments import choice, flag, integer, integers
from planer_layers_basic._support.arrays import cast, listed, on_axis
from planer_layers_basic._support.axes import axes_in, axis_in
from planer_layers_basic._support.stored import ReadsAsFloats, float_rows, is_narrow

_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def _checked(xp: Any, indices: Array, size: int) -> Array:
    """Indices counted from the front. Devices would wrap or clip those out of range."""
    if indices.dtype.kind not in "iu":
        raise LayerError(f"indices must be integers, not {indices.dtype}")
    indices = cast(indices, np.int64)
    if indices.size == 0:
        return indices
    low, high = int(xp.min(indices)), int(xp.max(indices))
    if low < -size or high >= size:
        raise LayerError(f"index {high if high >= size else low} is out of range for size {size}")
    return xp.where(indices < 0, indices + size, indices) if low < 0 else indices


def _take(xp: Any, x: Array, indices: Array, axis: int) -> Array:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if 0 in shape:
        return xp.zeros(shape, dtype=x.dtype)
    return xp.take(x, indices.reshape(-1), axis=axis).reshape(shape)


def _element_positions(xp: Any, shape: Shape, indices: Array, axis: int) -> Array:
    """Flat positions: `indices` along `axis`, and each index's own place along the others."""
    if indices.ndim != len(shape) or any(
        indices.shape[other] > size for other, size in enumerate(shape) if other != axis
    ):
        raise LayerError("indices must have the input's rank, and fit it on the other axes")
    positions = _checked(xp, indices, shape[axis]) * math.prod(shape[axis + 1 :])
    for other, count in enumerate(indices.shape):
        if other != axis and count > 1:
            places = xp.arange(count, dtype=np.int64) * math.prod(shape[other + 1 :])
            positions += on_axis(places, other, len(shape))
    return positions


def _write(xp: Any, flat: Array, positions: Array, values: Array, reduce: str | None) -> None:
    """flat[positions] = values. Repeats are combined with the old value, or the last one wins."""
    combine = None if reduce is None else getattr(xp, _COMBINERS[reduce])
    if xp is np:
        if combine is None:
            flat[positions] = values
        else:
            combine.at(flat, positions, values)
        return
    if positions.size == 0:
        return
    # Parallel writes to one place would race. Sort them into runs, and write once for each run.
    order = xp.argsort(positions, kind="stable")
    positions, values = xp.take(positions, order), xp.take(values, order)
    distance = 1
    while combine is not None and distance < positions.size:
        same = positions[distance:] == positions[:-distance]
        if not bool(xp.any(same)):
            break
        later = values[distance:]
        later[...] = xp.where(same, combine(later, values[:-distance]), later)
        distance *= 2
    ends = xp.concatenate([positions[1:] != positions[:-1], xp.ones(1, dtype=np.bool_)])
    positions, values = positions[ends], values[ends]
    flat[positions] = values if combine is None else combine(xp.take(flat, positions), values)


class _AlongAxis(Rearranging):
    family = "indexing"

    def __init__(self, axis: int = 0) -> None:
        self.axis = integer("axis", axis)


class Gather(_AlongAxis):
    """From `[x, indices]`: the entries of x along `axis`, which the indices' axes replace."""

    def forward(self, x: Any) -> Array:
        source, indices = listed(x, 2, 2)
        xp, axis = namespace(x), axis_in(self.axis, source.ndim)
        return _take(xp, source, _checked(xp, indices, source.shape[axis]), axis)

    def output_shape(self, *shapes: Shape) -> Shape:
        source, indices = shapes
        axis = axis_in(self.axis, len(source))
        return (*source[:axis], *indices, *source[axis + 1 :])

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        source, indices = shapes
        own, taken = axis + len(source), axis_in(self.axis, len(source))
        if own == taken or own < 0 or -axis <= len(indices):
            return None  # the axis is taken from, or could be one of the indices'
        position = own if own < taken else own + len(indices) - 1
        return carried(axis, position, len(source) + len(indices) - 1)

    def computed_sizes(self, *arrays: Array) -> Any:
        source, indices = arrays
        return None if is_symbolic(*indices.flat) else self.forward([source, indices.astype(INT)])


class GatherElements(_AlongAxis):
    """From `[x, indices]`: for each index, the value of x there along `axis`, as `torch.gather`."""

    def forward(self, x: Any) -> Array:
        source, indices = listed(x, 2, 2)
        xp, axis = namespace(x), axis_in(self.axis, source.ndim)
        return _take(xp, source.reshape(-1), _element_positions(xp, source.shape, indices, axis), 0)

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[1]

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return _lined_up(axis, self.axis, shapes)


def _lined_up(axis: int, indexed: int, shapes: Sequence[Shape]) -> Footprint | None:
    """The footprint along an axis on which all inputs correspond entry by entry."""
    equal = len({shape[axis] for shape in shapes if shape}) == 1
    return apart_from(indexed, axis, shapes[0]) if equal else None


class Scatter(_AlongAxis):
    """From `[x, indices, updates]`: a copy of x with the updates written, as `torch.scatter`.

    Args:
        axis: The axis along which the indices count. All three arrays have the same rank.
        reduce: How updates at one place combine: "sum", "prod", "max", "min" or "mean". With
            None the last one wins.
        include_self: Whether the old value takes part in `reduce`.
    """

    def __init__(self, axis: int = 0, reduce: str | None = None, include_self: bool = True) -> None:
        super().__init__(axis)
        self.reduce = choice("reduce", reduce, (None, *_COMBINERS, "mean"))
        self.include_self = flag("include_self", include_self)

    def forward(self, x: Any) -> Array:
        source, indices, updates = listed(x, 3, 3)
        xp, axis = namespace(x), axis_in(self.axis, source.ndim)
        positions = _element_positions(xp, source.shape, indices, axis).reshape(-1)
        if updates.ndim:
            updates = updates[tuple(slice(size) for size in indices.shape)]
        values = fitted(updates, indices.shape, source.dtype).reshape(-1)
        y = self._scattered(xp, source.reshape(-1).copy(), positions, values)
        return y.reshape(source.shape)

    def _scattered(self, xp: Any, y: Array, positions: Array, values: Array) -> Array:
        """The flat array `y`, which this changes, with the values written or combined into it."""
        reduce = "sum" if self.reduce == "mean" else self.reduce
        if reduce and not self.include_self:
            neutral = {"sum": xp.zeros_like, "prod": xp.ones_like}.get(reduce)
            _write(xp, y, positions, neutral(values) if neutral else values, None)
        _write(xp, y, positions, values, reduce)
        if self.reduce == "mean":
            counts = xp.full(y.shape, int(self.include_self), dtype=np.int64)
            _write(xp, counts, positions, xp.ones_like(positions), "sum")
            divide = xp.divide if y.dtype.kind == "f" else xp.floor_divide
            y = divide(y, cast(xp.maximum(counts, 1), y.dtype))
        return y

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return _lined_up(axis, self.axis, shapes)


class _ByArrays(Rearranging):
    family = "indexing"

    def __init__(self, axes: Sequence[int] | None = None, tuples: bool = False) -> None:
        self.axes = None if axes is None else integers("axes", axes)
        self.tuples = flag("tuples", tuples)

    def _select(self, xp: Any, x: Array, arrays: Sequence[Array]) -> Array:
        """NumPy's advanced indexing as one `take`, since devices support only some of its forms."""
        if self.tuples:
            arrays = [*arrays[:-1], *(arrays[-1][..., k] for k in range(arrays[-1].shape[-1]))]
        if self.axes is not None and len(self.axes) != len(arrays):
            raise LayerError(f"it takes {len(self.axes)} index arrays, and was given {len(arrays)}")
        axes: list[int] = []
        flat: Array = None
        for k, array in enumerate(arrays):
            first = len(axes) if self.axes is None else axis_in(self.axes[k], x.ndim)
            vectors = [array]
            if array.dtype == bool:
                if not array.ndim or array.shape != x.shape[first : first + array.ndim]:
                    raise LayerError(f"a mask of shape {array.shape} does not fit axis {first}")
                vectors = list(xp.nonzero(array))
            for axis, vector in enumerate(vectors, first):
                size = x.shape[axis_in(axis, x.ndim)]
                vector = _checked(xp, vector, size)
                flat = vector if flat is None else flat * size + vector
                axes.append(axis)
        others = [axis for axis in range(x.ndim) if axis not in axes_in(axes, x.ndim)]
        # The indices' axes stand in place of adjacent indexed axes, and otherwise first.
        at = min(axes) if max(axes) - min(axes) < len(axes) else 0
        x = x.transpose(*others[:at], *axes, *others[at:])
        end = at + len(axes)
        merged = x.reshape(*x.shape[:at], math.prod(x.shape[at:end]), *x.shape[end:])
        return _take(xp, merged, flat, at)


class ArrayIndex(_ByArrays):
    """From `[x, *indices]`: NumPy's indexing by integer arrays or masks.

    Args:
        axes: For each index array, the first axis that it indexes. The default is in order from 0.
        tuples: Whether the last index array stands for several, along its last axis, as in
            ONNX's GatherND.
    """

    def forward(self, x: Any) -> Array:
        source, *arrays = listed(x, 2)
        return self._select(namespace(x), source, arrays)

    def output_shape(self, *shapes: Shape) -> Shape | None:
        if not self.tuples or self.axes is not None:
            return None  # an index array may be a mask
        source, *others, last = shapes
        return (*broadcast_shapes(*others, last[:-1]), *source[len(others) + last[-1] :])

    def infer(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        super().infer(inputs, outputs)
        shapes: list[Any] = [value.shape for value in inputs]
        source, *indices = shapes
        integers = all(value.dtype is not None and value.dtype.kind in "iu" for value in inputs[1:])
        leading = not self.tuples and self.axes in (None, tuple(range(len(indices))))
        if integers and leading and None not in shapes:
            outputs[0].shape = *broadcast_shapes(*indices), *source[len(indices) :]


class SetArrayIndex(_ByArrays):
    """From `[x, *indices, values]`: a copy of x with the values where ArrayIndex would read.

    Args:
        axes, tuples: As in ArrayIndex.
        reduce: How values combine with what is there: "sum", "prod", "max" or "min". With None
            the last one wins.
    """

    def __init__(
        self, axes: Sequence[int] | None = None, reduce: str | None = None, tuples: bool = False
    ) -> None:
        super().__init__(axes, tuples)
        self.reduce = choice("reduce", reduce, (None, *_COMBINERS))

    def forward(self, x: Any) -> Array:
        source, *arrays, values = listed(x, 3)
        xp = namespace(x)
        places = xp.arange(source.size, dtype=np.int64).reshape(source.shape)
        positions = self._select(xp, places, arrays)
        values = fitted(values, positions.shape, source.dtype)
        y = source.reshape(-1).copy()
        _write(xp, y, positions.reshape(-1), values.reshape(-1), self.reduce)
        return y.reshape(source.shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]


class Embedding(Rearranging):
    """From integers (...) to those rows of `weight`, (..., features).

    Args:
        count, features: The shape of `weight`.
    """

    family = "indexing"
    weight: Array = ReadsAsFloats()

    def __init__(self, count: int, features: int) -> None:
        self.count, self.features = integer("count", count, 1), integer("features", features, 1)
        self.weight = parameter(count, features)

    def forward(self, x: Array) -> Array:
        xp, table = namespace(x), vars(self)["weight"]
        rows = _checked(xp, x, self.count)
        return float_rows(table, rows) if is_narrow(table) else _take(xp, table, rows, 0)

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0], self.features)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint:
        return Footprint(axis=axis - 1)

    def _result_type(self, *inputs: Value) -> Any:
        return FLOAT


class NonZero(Rearranging):
    """The positions of the values that are not zero, as int64 of shape (count, axes)."""

    family = "indexing"

    def forward(self, x: Array) -> Array:
        xp = namespace(x)
        columns = xp.nonzero(x.reshape(x.shape or (1,)))
        return cast(xp.stack(columns, axis=1), np.int64)[:, : x.ndim]

    def _result_type(self, *inputs: Value) -> Any:
        return INT
