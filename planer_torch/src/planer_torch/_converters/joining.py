"""Joining and splitting"""

from __future__ import annotations

import itertools
from typing import Any

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Size,
    as_result,
    aten,
    axis_of,
    integer,
    op_name,
    picked,
    rank,
    reshaped,
    size,
    stacked,
    term,
)
from planer_torch._converters.shapes import with_rank


@aten("cat")
def concatenate(builder: Builder, tensors: list[Value], dim: int) -> Any:
    return builder.add(layers.Concatenate, *as_result(builder, *tensors), axis=dim)


@aten("stack")
def stack(builder: Builder, tensors: list[Value], dim: int) -> Value:
    return stacked(builder, as_result(builder, *tensors), axis_of(tensors[0], dim, added=1))


@aten("hstack", "vstack", "row_stack", "dstack", "column_stack")
def stack_by_name(builder: Builder, tensors: list[Value]) -> Any:
    name = op_name(builder)
    if name == "column_stack":
        columns = [x if rank(x) > 1 else reshaped(builder, x, [-1, 1]) for x in tensors]
        return concatenate.function(builder, columns, 1)
    least, axis = {"hstack": (1, int(rank(tensors[0]) > 1)), "dstack": (3, 2)}.get(name, (2, 0))
    return concatenate.function(builder, [with_rank(builder, x, least) for x in tensors], axis)


def _pieces(builder: Builder, x: Value, lengths: Any, dim: int) -> Any:
    count = len(builder.node.outputs)
    return builder.add(layers.Split, x, sizes=lengths, axis=dim, count=count, outputs=count)


@aten("split", "split_with_sizes", "unsafe_split_with_sizes")
def split(
    builder: Builder, input: Value, dim: int, split_size: Any = None, split_sizes: Any = None
) -> Any:
    return _pieces(builder, input, split_sizes if split_size is None else split_size, dim)


@aten("chunk")
def chunk(builder: Builder, input: Value, chunks: Size, dim: int) -> Any:
    if chunks == len(builder.node.outputs):
        return _pieces(builder, input, None, dim)
    length = (integer(builder, size(builder, input, dim)) + chunks - 1) // chunks
    return _pieces(builder, input, length.value, dim)


@aten("unbind")
def unbind(builder: Builder, input: Value, dim: int) -> Any:
    axis = axis_of(input, dim)
    return [picked(builder, input, axis, place) for place in range(len(builder.node.outputs))]


@aten("tensor_split", "hsplit", "vsplit", "dsplit")
def tensor_split(
    builder: Builder,
    input: Value,
    dim: int = 0,
    sections: Size | None = None,
    indices: list[Size] | None = None,
    tensor_indices_or_sections: Value | None = None,
) -> Any:
    named_axes = {"hsplit": int(rank(input) > 1), "dsplit": 2}
    axis, count = named_axes.get(op_name(builder), axis_of(input, dim)), len(builder.node.outputs)
    given = tensor_indices_or_sections
    if given is not None and rank(given):
        indices = [picked(builder, given, 0, place) for place in range(count - 1)]
    elif indices is None:  # the first pieces are one longer, where the length does not divide
        length = integer(builder, size(builder, input, axis))
        indices = [
            (length // count * place + (length % count).call("minimum", place)).value
            for place in range(1, count)
        ]
    bounds = itertools.pairwise([0, *indices, None])
    return [picked(builder, input, axis, [start, stop, 1]) for start, stop in bounds]


@aten("diff")
def diff(
    builder: Builder, input: Value, n: int, dim: int, prepend: Value | None, append: Value | None
) -> Any:
    axis = axis_of(input, dim)
    parts = [part for part in (prepend, input, append) if part is not None]
    x = concatenate.function(builder, parts, axis) if n and len(parts) > 1 else input
    for _ in range(n):
        later = term(builder, picked(builder, x, axis, [1, None, 1]))
        earlier = picked(builder, x, axis, [None, -1, 1])
        x = later.test("ne", earlier) if later.value.dtype == bool else (later - earlier).value
    return x
