"""Indexing"""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Scalar,
    Size,
    along,
    aten,
    axis_of,
    broadcast,
    cast,
    counting,
    dtype_of,
    filled,
    integer,
    literal,
    move_axes,
    op_name,
    picked,
    rank,
    reshaped,
    result_dtype,
    size,
    sizes,
    term,
)

_REDUCTIONS = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


def _span(start: Size | None, end: Size | None, step: Size) -> list[Size | None]:
    open_ended = isinstance(end, int) and end >= 2**62  # how ATen writes "to the end"
    return [start, None if open_ended else end, step]


@aten("slice")
def slice_axis(
    builder: Builder, input: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    return picked(builder, input, axis_of(input, dim), _span(start, end, step))


@aten("select")
def select(builder: Builder, input: Value, dim: int, index: Size) -> Value:
    return picked(builder, input, axis_of(input, dim), index)


@aten("slice_scatter", "select_scatter")
def assign_part(
    builder: Builder,
    input: Value,
    src: Value,
    dim: int,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
    index: Size | None = None,
) -> Any:
    entry = _span(start, end, step) if index is None else index
    return builder.add(layers.SetIndex, input, src, index=along(axis_of(input, dim), entry))


def _advanced(builder: Builder, indices: list[Value | None]) -> tuple[list[int], list[Value]]:
    """The axis at which each index array starts, and the arrays. A mask spans several axes."""
    axes, arrays, axis = [], [], 0
    for index in indices:
        is_mask = index is not None and dtype_of(index) in (np.dtype(bool), np.dtype(np.uint8))
        if index is not None:
            axes.append(axis)
            arrays.append(cast(builder, index, bool) if is_mask else index)
        axis += rank(index) if index is not None and is_mask else 1
    return axes, arrays


@aten("index", "_unsafe_index")
def index_by_arrays(builder: Builder, input: Value, indices: list[Value | None]) -> Any:
    axes, arrays = _advanced(builder, indices)
    if len(arrays) == 1 and dtype_of(arrays[0]).kind != "b":
        return builder.add(layers.Gather, input, arrays[0], axis=axes[0])
    return builder.add(layers.ArrayIndex, input, *arrays, axes=axes)


@aten("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(
    builder: Builder,
    input: Value,
    indices: list[Value | None],
    values: Scalar,
    accumulate: bool,
    unsafe: bool = False,
) -> Any:
    axes, arrays = _advanced(builder, indices)
    new = term(builder, values).value
    if len(arrays) == 1 and arrays[0].dtype == bool and new.shape == () and not accumulate:
        # `x[mask] = number` needs no list of positions, so it stays elementwise and can be tiled.
        trailing = list(range(rank(arrays[0]), rank(input) - axes[0]))
        mask = builder.add(layers.Unsqueeze(trailing), arrays[0]) if trailing else arrays[0]
        return term(builder, input).replaced(mask, new).value
    layer = layers.SetArrayIndex(axes, "sum" if accumulate else None)
    return builder.add(layer, input, *arrays, new)


@aten("index_select")
def index_select(builder: Builder, input: Value, dim: int, index: Value) -> Any:
    if rank(input) == 0:
        return input
    places = index if rank(index) else reshaped(builder, index, [1])
    return builder.add(layers.Gather, input, places, axis=dim)


@aten("index_add", "index_copy", "index_fill")
def update_slices(
    builder: Builder,
    input: Value,
    dim: int,
    index: Value,
    source: Value | None = None,
    value: Scalar = 0,
    alpha: Scalar = 1,
) -> Any:
    new = term(builder, source or value).scaled(alpha).value
    reduce = "sum" if op_name(builder) == "index_add" else None
    layer = layers.SetArrayIndex([axis_of(input, dim)], reduce)
    return builder.add(layer, input, reshaped(builder, index, [-1]), new)


@aten("embedding")
def embedding(
    builder: Builder,
    weight: Value,
    indices: Value,
    padding_idx: Any,  # these three only shape the gradient
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Any:
    if weight.constant is None or weight.dtype != np.float32:
        return builder.add(layers.Gather(0), weight, indices)
    table = layers.Embedding(*weight.constant.shape)
    return builder.add(table, indices, weights={"weight": weight})


@aten("one_hot")
def one_hot(builder: Builder, input: Value, num_classes: Size) -> Any:
    if literal(num_classes) == -1:
        num_classes = (integer(builder, input).reduce("max", None) + 1).value
    zeros = filled(builder, [*sizes(builder, input), num_classes], 0, np.int64)
    return builder.add(layers.Scatter(-1), zeros, builder.add(layers.Unsqueeze(-1), input), 1)


@aten("gather")
def gather(builder: Builder, input: Value, dim: int, index: Value, sparse_grad: bool) -> Any:
    return builder.add(layers.GatherElements, input, index, axis=dim)


@aten("take")
def take(builder: Builder, input: Value, index: Value) -> Any:
    return builder.add(layers.Gather(0), reshaped(builder, input, [-1]), index)


@aten("take_along_dim")
def take_along_dim(builder: Builder, input: Value, indices: Value, dim: int | None) -> Any:
    if dim is None:
        return take.function(builder, input, reshaped(builder, indices, [-1]))

    def spread_over(x: Value, other: Value) -> Any:
        shape = sizes(builder, other)
        shape[dim] = 1
        return builder.add(layers.Expand, x, shape=shape)

    operands = spread_over(input, indices), spread_over(indices, input)
    return builder.add(layers.GatherElements, *operands, axis=dim)


@aten("scatter", "scatter_add", "scatter_reduce")
def scatter(
    builder: Builder,
    input: Value,
    dim: int,
    index: Value,
    src: Scalar | None = None,
    value: Scalar = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Any:
    how = "sum" if op_name(builder) == "scatter_add" else _REDUCTIONS.get(reduce or "", reduce)
    updates = term(builder, value if src is None else src).value
    return builder.add(layers.Scatter(dim, how, bool(include_self)), input, index, updates)


@aten("masked_select")
def masked_select(builder: Builder, input: Value, mask: Value) -> Any:
    flat = [reshaped(builder, x, [-1]) for x in broadcast(builder, [input, mask])]
    return builder.add(layers.ArrayIndex, *flat)


@aten("masked_scatter")
def masked_scatter(builder: Builder, input: Value, mask: Value, source: Value) -> Any:
    x, places = broadcast(builder, [input, mask])
    count = integer(builder, places).reduce("sum", None).value
    values = picked(builder, reshaped(builder, source, [-1]), 0, [0, count, 1])
    return builder.add(layers.SetArrayIndex, x, places, values)


@aten("nonzero", "argwhere", "nonzero_numpy", "where")
def nonzero(builder: Builder, input: Value | None = None, condition: Value | None = None) -> Any:
    positions = builder.add(layers.NonZero, condition or input)
    if op_name(builder) in ("nonzero", "argwhere"):
        return positions
    return [picked(builder, positions, 1, axis) for axis in range(len(builder.node.outputs))]


@aten("tril", "triu")
def triangle(builder: Builder, input: Value, diagonal: Size) -> Any:
    return builder.add(layers.Trilu, input, upper=op_name(builder) == "triu", diagonal=diagonal)


def _diagonal_places(builder: Builder, length: Size, offset: int) -> list[Value]:
    steps = integer(builder, counting(builder, length))
    return [(steps + max(-offset, 0)).value, (steps + max(offset, 0)).value]


@aten("diagonal", "linalg_diagonal", "diagonal_scatter")
def diagonal(
    builder: Builder, offset: int, dim1: int, dim2: int, src: Value | None = None, **matrix: Value
) -> Any:
    (x,) = matrix.values()
    total = rank(x)
    rows = integer(builder, size(builder, x, dim1)) - max(-offset, 0)
    length = rows.call("minimum", integer(builder, size(builder, x, dim2)) - max(offset, 0))
    places, last_two = _diagonal_places(builder, length.value, offset), [total - 2, total - 1]
    x = builder.add(layers.Permute(move_axes(total, [dim1, dim2], last_two)), x)
    if src is None:
        return builder.add(layers.ArrayIndex(last_two), x, *places)
    x = builder.add(layers.SetArrayIndex(last_two), x, *places, src)
    return builder.add(layers.Permute(move_axes(total, last_two, [dim1, dim2])), x)


@aten("fill_diagonal")
def fill_diagonal(builder: Builder, input: Value, fill_value: Scalar) -> Any:
    if rank(input) != 2:
        raise UnsupportedError("it takes a matrix")
    return diagonal.function(builder, 0, 0, 1, term(builder, fill_value).value, input=input)


@aten("diag_embed")
def diag_embed(builder: Builder, input: Value, offset: int, dim1: int, dim2: int) -> Any:
    *leading, length = sizes(builder, input)
    side = (integer(builder, length) + abs(offset)).value
    zeros = filled(builder, [*leading, side, side], 0, result_dtype(builder))
    places, last_two = _diagonal_places(builder, length, offset), [len(leading), len(leading) + 1]
    square = builder.add(layers.SetArrayIndex(last_two), zeros, *places, input)
    return builder.add(layers.Permute(move_axes(rank(input) + 1, last_two, [dim1, dim2])), square)


@aten("diag", "trace")
def main_diagonal(builder: Builder, input: Value, **offset: int) -> Any:
    shift = offset.get("diagonal", 0)
    if rank(input) == 1:
        return diag_embed.function(builder, input, shift, 0, 1)
    line = term(builder, diagonal.function(builder, shift, 0, 1, input=input))
    return (line.reduce("sum", 0) if op_name(builder) == "trace" else line).value
