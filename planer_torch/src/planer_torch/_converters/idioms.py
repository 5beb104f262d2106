"""Spelled-out idioms that become one layer."""

from __future__ import annotations

import math
from typing import Any

import planer_layers_basic as layers
from planer_core import Capture, Node, OneOf, Op, Value
from planer_layers_basic.graphs import Builder
from planer_layers_basic.spelled import activation_converters
from planer_torch._converters.common import (
    Size,
    literal,
    on_real_numbers,
    rank,
    reshaped,
)

_X = Capture("x", lambda x: isinstance(x, Value))


def _aten(name: str, x: Any, *others: Any) -> Op | OneOf:
    """ATen's ways to write one step of a spelled-out activation."""
    if name == "relu6":
        low, high = others
        return OneOf(
            Op("aten::relu6", x),
            Op(("aten::hardtanh", "aten::clamp", "aten::clip"), x, low, high),
            Op("aten::clamp", Op("aten::clamp", x, min=low), max=high),
        )
    return Op("aten::hardsigmoid", x) if name == "hardsigmoid" else Op(f"aten::{name}", x, *others)


ACTIVATIONS = activation_converters(_aten)


def _is_size(builder: Builder, item: Any, x: Value, axis: int) -> bool:
    """Whether a source argument equals that size of the source value `x`, for every input."""
    item = literal(item)
    if not isinstance(item, Value):
        return x.shape is not None and x.shape[axis] == item
    node = builder.source.producer(item)
    return node is not None and node.op == "aten::size" and node.args == {"input": x, "dim": axis}


@on_real_numbers(Op("aten::reshape", _X, [Capture("rows"), Capture("columns")]).named("view"))
def flatten_by_view(builder: Builder, x: Value, view: Node) -> Any:
    """`x.view(x.size(0), -1)`"""
    source, (rows, columns) = view.args["input"], view.args["shape"]
    if rank(source) < 2:
        return None
    rest = source.shape[1:]
    fixed_columns = None not in rest and math.prod(rest) == literal(columns)
    if fixed_columns or (literal(columns) == -1 and _is_size(builder, rows, source, 0)):
        return builder.add(layers.Flatten, x)
    return None


_GROUPED = Op("aten::reshape", _X, Capture("grouped")).named("split")
_SWAPPED = OneOf(
    Op("aten::transpose", _GROUPED, 1, 2),
    Op("aten::transpose", _GROUPED, 2, 1),
    *(Op("aten::permute", _GROUPED, [0, 2, 1, *range(3, total)]) for total in (4, 5, 6)),
)


@on_real_numbers(Op("aten::reshape", _SWAPPED, Capture("merged")).named("merge"))
def spelled_channel_shuffle(
    builder: Builder, x: Value, grouped: list[Size], merged: list[Size], split: Node, merge: Node
) -> Any:
    """`x.view(n, groups, c // groups, h, w).transpose(1, 2).reshape(n, c, h, w)`"""
    source, axes = split.args["input"], range(rank(x))
    if len(axes) < 3 or len(merged) != len(axes) or len(grouped) != len(axes) + 1:
        return None
    groups, each = map(literal, grouped[1:3])
    if not isinstance(groups, int) or groups < 1:
        return None
    # Each reshape goes only where it provably changes nothing. torch.export writes sizes as
    # formulas, which hides that.
    first, last = split.args["shape"], merge.args["shape"]
    outer = [(first[axis + bool(axis)], axis) for axis in axes if axis != 1]
    if not all(_is_size(builder, item, source, axis) for item, axis in outer):
        if not isinstance(each, int) or not _is_size(builder, groups * each, source, 1):
            return None
        x = reshaped(builder, x, [grouped[0], groups * each, *grouped[3:]])
    shuffled = builder.add(layers.ChannelShuffle(groups), x)
    if all(last[axis] == item and literal(item) != -1 for item, axis in outer):
        return shuffled
    return reshaped(builder, shuffled, merged)
