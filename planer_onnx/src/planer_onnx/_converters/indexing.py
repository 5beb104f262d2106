"""Slices, gathers and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Value
from planer_core.tools import LARGE
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    WHOLE,
    Rules,
    axes_after,
    cast,
    choice,
    dtype,
    index,
    is_empty,
    keep_integers,
    on_axis,
    positions,
    rank,
    reshape,
    scalar,
    size,
    sizes,
)

rules = Rules()

_END = np.iinfo(np.int64).max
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
    table = b.add(layers.Expand, [0, _END, 1], shape=[rank(b, data), 3])
    table = b.add(layers.SetArrayIndex(), table, axes, b.add(layers.Concatenate(1), *columns))
    return b.add(layers.Index, data, index=table)


def _bounds(b: Builder, starts: Value, ends: Value, steps: Value, position: int) -> list[Any]:
    start, end, step = (index(b, column, position) for column in (starts, ends, steps))
    to_the_end = end.constant == _END and step.constant is not None and step.constant > 0
    return [start, None if to_the_end else end, step]


def _sliced(b: Builder, data: Value, bounds: dict[int, list[Any]]) -> Value:
    if data.shape is not None:
        bounds = {range(len(data.shape))[axis]: entry for axis, entry in bounds.items()}
    if front := [bounds.get(axis, WHOLE) for axis in range(max(bounds, default=-1) + 1)]:
        data = index(b, data, *front)
    if back := [bounds.get(axis, WHOLE) for axis in range(min(bounds, default=0), 0)]:
        data = index(b, data, "...", *back)
    return data


@rules("Gather")
def gather(b: Builder, data: Value, indices: Value, axis: int) -> Any:
    if indices.constant is not None and indices.shape == () and axis >= 0:
        return index(b, data, *[WHOLE] * axis, indices)
    table = data.constant
    is_matrix = table is not None and table.ndim == 2 and table.dtype == np.float32
    if is_matrix and axis == 0 and indices.constant is None and b.known(data).size >= LARGE:
        return b.add(layers.Embedding(*b.known(data).shape), indices, weights={"weight": data})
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


@rules("GatherND")
def gather_nd(b: Builder, data: Value, indices: Value, batch_dims: int = 0) -> Any:
    batch = [
        positions(b, size(b, data, k), axes_after(b, indices, k + 1)) for k in range(batch_dims)
    ]
    return b.add(layers.ArrayIndex(tuples=True), data, *batch, indices)


@rules("ScatterND")
def scatter_nd(
    b: Builder, data: Value, indices: Value, updates: Value, reduction: str = "none"
) -> Any:
    def written(reduce: str | None, target: Value, values: Any) -> Any:
        return b.add(layers.SetArrayIndex(reduce=reduce, tuples=True), target, indices, values)

    if reduction != "mean":
        return written(choice(_REDUCTIONS, reduction, "reduction"), data, updates)
    ones = b.add(layers.Full, shape=sizes(b, data), value=1, dtype="int64")
    total, counts = written("sum", data, updates), written("sum", ones, 1)
    mean = b.add(layers.Div(None if dtype(data).kind == "f" else "floor"), total, counts)
    return keep_integers(b, mean, data)


@rules("TensorScatter")
def tensor_scatter(
    b: Builder, past_cache: Value, update: Value, write_indices: Any, axis: int, mode: str
) -> Any:
    places = positions(b, size(b, update, axis), axes_after(b, past_cache, axis))
    if write_indices is not None:
        offsets = on_axis(b, write_indices, axes_after(b, past_cache, 0))
        places = b.add(layers.Add(), places, offsets)
    if choice({"linear": False, "circular": True}, mode, "mode"):
        places = b.add(layers.Mod(), places, size(b, past_cache, axis))
    places = b.add(layers.Expand, places, shape=sizes(b, update))
    return b.add(layers.Scatter(axis), past_cache, places, update)


@rules("ReverseSequence")
def reverse_sequence(
    b: Builder, input: Value, sequence_lens: Value, batch_axis: int, time_axis: int
) -> Any:
    times = positions(b, size(b, input, time_axis), axes_after(b, input, time_axis))
    lengths = on_axis(b, sequence_lens, axes_after(b, input, batch_axis))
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
    column = b.add(layers.Unsqueeze(axis), indices_from_zero)
    hot = b.add(layers.Compare("eq"), column, positions(b, depth, axes_after(b, column, axis)))
    return b.add(layers.Where(), hot, index(b, values, 1), index(b, values, 0))


@rules("Trilu")
def trilu(b: Builder, input: Value, k: Value | None, upper: int) -> Any:
    return b.add(layers.Trilu, input, upper=bool(upper), diagonal=scalar(b, k or 0))
