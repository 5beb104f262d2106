"""Slices, gathers and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Builder, UnsupportedError, Value
from planer_onnx._converters.common import (
    Rules,
    cast,
    choice,
    dtype,
    index,
    is_empty,
    keep_integers,
    rank,
    reshape,
    scalar,
    size,
    sizes,
)

rules = Rules()

_END = np.iinfo(np.int64).max
_WHOLE = [None, None, None]
_REDUCTIONS = {
    "none": None,
    "add": "sum",
    "mul": "prod",
    "max": "max",
    "min": "min",
    "mean": "mean",
}


@rules("Slice")
def slice_(b: Builder, data: Value, starts: Any, ends: Any, axes: Any, steps: Any = None) -> Any:
    def vector(given: Any) -> Value:
        value = given if isinstance(given, Value) else b.constant(given, np.int64)
        return cast(b, value, np.int64)

    starts, ends = vector(starts), vector(ends)
    count = size(b, starts, 0)
    axes = b.add(layers.Arange, start=0, stop=count) if is_empty(axes) else vector(axes)
    steps = b.add(layers.Full, shape=[count], value=1, dtype="int64") if is_empty(steps) else steps
    steps = vector(steps)
    forwards = steps.constant is not None and (steps.constant > 0).all()
    if not forwards and (starts.constant is None or (starts.constant < -1).any()):
        # Backwards from before the first element, ONNX still takes that one and Python does not.
        lowest = b.add(layers.Neg(), b.add(layers.Gather(), sizes(b, data), axes))
        starts = b.add(layers.Binary("maximum"), starts, lowest)
    if axes.constant is not None:
        bounds = [_bounds(b, starts, ends, steps, k) for k in range(axes.constant.size)]
        return _sliced(b, data, dict(zip(axes.constant.tolist(), bounds, strict=True)))
    columns = [b.add(layers.Unsqueeze(1), column) for column in (starts, ends, steps)]
    table = b.constant([[0, _END, 1]] * rank(data))
    table = b.add(layers.SetArrayIndex(), table, axes, b.add(layers.Concatenate(1), *columns))
    return b.add(layers.Index, data, index=table)


def _bounds(b: Builder, starts: Value, ends: Value, steps: Value, position: int) -> list[Any]:
    start, end, step = (index(b, column, position) for column in (starts, ends, steps))
    to_the_end = end.constant == _END and step.constant is not None and step.constant > 0
    return [start, None if to_the_end else end, step]


def _sliced(b: Builder, data: Value, bounds: dict[int, list[Any]]) -> Value:
    if data.shape is not None:
        bounds = {range(len(data.shape))[axis]: entry for axis, entry in bounds.items()}
    if front := [bounds.get(axis, _WHOLE) for axis in range(max(bounds, default=-1) + 1)]:
        data = index(b, data, *front)
    if back := [bounds.get(axis, _WHOLE) for axis in range(min(bounds, default=0), 0)]:
        data = index(b, data, "...", *back)
    return data


@rules("Gather")
def gather(b: Builder, data: Value, indices: Value, axis: int) -> Any:
    if indices.constant is not None and indices.shape == () and axis >= 0:
        return index(b, data, *[_WHOLE] * axis, indices)
    return b.add(layers.Gather(axis), data, indices)


@rules("GatherElements")
def gather_elements(b: Builder, data: Value, indices: Value, axis: int) -> Any:
    return b.add(layers.GatherElements(axis), data, indices)


@rules("Scatter", "ScatterElements")
def scatter(
    b: Builder, data: Value, indices: Value, updates: Value, axis: int, reduction: str = "none"
) -> Any:
    layer = layers.Scatter(axis, choice(_REDUCTIONS, reduction, "reduction"))
    return b.add(layer, data, indices, updates)


def _coordinates(b: Builder, indices: Value, count: int | None = None) -> list[Value]:
    """One index array for each axis, from tuples along the last axis."""
    count = (indices.shape or [None])[-1] if count is None else count
    if count is None:
        raise UnsupportedError("the length of its index tuples is unknown")
    matches = b.add(layers.Compare("eq"), size(b, indices, -1), count)
    b.add(layers.Require(f"{b.node.name!r} needs index tuples of {count}"), matches, outputs=0)
    return [index(b, indices, "...", axis) for axis in range(count)]


def _positions(b: Builder, length: Any, trailing_axes: int) -> Value:
    """0 to `length`, along an axis that has this many others after it."""
    return reshape(b, b.add(layers.Arange, start=0, stop=length), [-1] + [1] * trailing_axes)


@rules("GatherND")
def gather_nd(b: Builder, data: Value, indices: Value, batch_dims: int = 0) -> Any:
    batch = [_positions(b, size(b, data, k), rank(indices) - 2 - k) for k in range(batch_dims)]
    return b.add(layers.ArrayIndex(), data, *batch, *_coordinates(b, indices))


@rules("ScatterND")
def scatter_nd(
    b: Builder, data: Value, indices: Value, updates: Value, reduction: str = "none"
) -> Any:
    ranked = all(value.shape is not None for value in (data, indices, updates))
    count = rank(data) + rank(indices) - 1 - rank(updates) if ranked else None
    places, reduce = _coordinates(b, indices, count), choice(_REDUCTIONS, reduction, "reduction")
    if reduce != "mean":
        return b.add(layers.SetArrayIndex(reduce=reduce), data, *places, updates)
    total = b.add(layers.SetArrayIndex(reduce="sum"), data, *places, updates)
    ones = b.add(layers.Full, shape=sizes(b, data), value=1, dtype="int64")
    counts = b.add(layers.SetArrayIndex(reduce="sum"), ones, *places, 1)
    mean = b.add(layers.Div(None if dtype(data).kind == "f" else "floor"), total, counts)
    return keep_integers(b, mean, data)


@rules("TensorScatter")
def tensor_scatter(
    b: Builder, past_cache: Value, update: Value, write_indices: Any, axis: int, mode: str
) -> Any:
    axis = range(rank(past_cache))[axis]
    places = _positions(b, size(b, update, axis), rank(past_cache) - 1 - axis)
    if write_indices is not None:
        offsets = reshape(b, write_indices, [-1] + [1] * (rank(past_cache) - 1))
        places = b.add(layers.Add(), places, offsets)
    if choice({"linear": False, "circular": True}, mode, "mode"):
        places = b.add(layers.Mod(), places, size(b, past_cache, axis))
    places = b.add(layers.Expand, places, shape=sizes(b, update))
    return b.add(layers.Scatter(axis), past_cache, places, update)


@rules("ReverseSequence")
def reverse_sequence(
    b: Builder, input: Value, sequence_lens: Value, batch_axis: int, time_axis: int
) -> Any:
    times = _positions(b, size(b, input, time_axis), rank(input) - 1 - time_axis)
    lengths = reshape(b, sequence_lens, [-1] + [1] * (rank(input) - 1 - batch_axis))
    mirrored = b.add(layers.Sub(), b.add(layers.Sub(), lengths, 1), times)
    places = b.add(layers.Where(), b.add(layers.Compare("lt"), times, lengths), mirrored, times)
    places = b.add(layers.Expand, places, shape=sizes(b, input))
    return b.add(layers.GatherElements(time_axis), input, places)


@rules("NonZero")
def nonzero(b: Builder, X: Value) -> Any:
    return b.add(layers.Permute([1, 0]), b.add(layers.NonZero(), X))


@rules("Compress")
def compress(b: Builder, input: Value, condition: Value, axis: int | None) -> Any:
    kept = reshape(b, b.add(layers.NonZero(), condition), [-1])
    return b.add(layers.Gather(axis or 0), reshape(b, input, [-1]) if axis is None else input, kept)


@rules("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, axis: int) -> Any:
    depth, indices = scalar(b, cast(b, depth, np.int64)), cast(b, indices, np.int64)
    wrapped = b.add(layers.Add(), indices, depth)
    indices_from_zero = b.add(
        layers.Where(), b.add(layers.Compare("lt"), indices, 0), wrapped, indices
    )
    classes = _positions(b, depth, -1 - axis if axis < 0 else rank(indices) - axis)
    hot = b.add(layers.Compare("eq"), b.add(layers.Unsqueeze(axis), indices_from_zero), classes)
    return b.add(layers.Where(), hot, index(b, values, 1), index(b, values, 0))


@rules("Trilu")
def trilu(b: Builder, input: Value, k: Value | None, upper: int) -> Any:
    return b.add(layers.Trilu, input, upper=bool(upper), diagonal=scalar(b, k or 0))
