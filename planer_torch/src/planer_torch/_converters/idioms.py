"""Spelled-out idioms that become one layer. Each docstring is a row in docs/pytorch-ops.md."""

from __future__ import annotations

import math
from typing import Any

import planer_layers_basic as layers
from planer_core import Builder, Capture, Layer, Node, OneOf, Op, Value
from planer_torch._converters.common import (
    Size,
    literal,
    on_real_numbers,
    rank,
    reshaped,
    result_dtype,
)

_X = Capture("x", lambda x: isinstance(x, Value))


def _times(first: Any, second: Any) -> Op:
    return Op("aten::mul", first, second).either_order()


def _plus(first: Any, second: Any) -> Op:
    return Op("aten::add", first, second).either_order()


def _over(pattern: Any, divisor: float) -> tuple[Op, Op]:
    return Op("aten::div", pattern, divisor), _times(pattern, 1 / divisor)


def _gated(gate: Any, divisor: float) -> list[Op]:
    """`x * gate / divisor`, wherever the brackets stand."""
    return [
        *_over(_times(_X, gate), divisor),
        _times(_X, OneOf(*_over(gate, divisor))),
        _times(OneOf(*_over(_X, divisor)), gate),
    ]


def _activation(builder: Builder, layer: Layer, x: Value) -> Any:
    # Spelled out, an integer input is promoted on the way, which the single layer would not do.
    return builder.add(layer, x) if x.dtype == result_dtype(builder) else None


_SHIFTED = _plus(_X, 3)
_RAMP = OneOf(
    Op("aten::relu6", _SHIFTED),
    Op(("aten::hardtanh", "aten::clamp", "aten::clip"), _SHIFTED, 0, 6),
    Op("aten::clamp", Op("aten::clamp", _SHIFTED, min=0), max=6),
)
_SOFTPLUS = OneOf(
    Op("aten::softplus", _X),
    Op("aten::log1p", Op("aten::exp", _X)),
    Op("aten::log", _plus(Op("aten::exp", _X), 1)),
)
_CUBE = OneOf(Op("aten::pow", _X, 3), _times(_times(_X, _X), _X))
_CUBIC = OneOf(_times(_CUBE, 0.044715), _times(_times(_times(_X, 0.044715), _X), _X))
_TANH_ARGUMENT = OneOf(
    _times(_plus(_X, _CUBIC), math.sqrt(2 / math.pi)),
    _times(_times(_X, math.sqrt(2 / math.pi)), _plus(_times(_times(_X, 0.044715), _X), 1)),
)


@on_real_numbers(_times(_X, Op("aten::sigmoid", _X)))
def spelled_silu(builder: Builder, x: Value) -> Any:
    """`x * sigmoid(x)`"""
    return _activation(builder, layers.SiLU(), x)


@on_real_numbers(*_gated(_RAMP, 6), _times(_X, Op("aten::hardsigmoid", _X)))
def spelled_hard_swish(builder: Builder, x: Value) -> Any:
    """`x * relu6(x + 3) / 6` and `x * hardsigmoid(x)`"""
    return _activation(builder, layers.HardSwish(), x)


@on_real_numbers(*_over(_RAMP, 6))
def spelled_hard_sigmoid(builder: Builder, x: Value) -> Any:
    """`relu6(x + 3) / 6`"""
    return _activation(builder, layers.HardSigmoid(), x)


@on_real_numbers(_times(_X, Op("aten::tanh", _SOFTPLUS)))
def spelled_mish(builder: Builder, x: Value) -> Any:
    """`x * tanh(softplus(x))`"""
    return _activation(builder, layers.Mish(), x)


@on_real_numbers(*_gated(_plus(Op("aten::erf", OneOf(*_over(_X, math.sqrt(2)))), 1), 2))
def spelled_gelu(builder: Builder, x: Value) -> Any:
    """`0.5 * x * (1 + erf(x / sqrt(2)))`"""
    return _activation(builder, layers.GELU(), x)


@on_real_numbers(*_gated(_plus(Op("aten::tanh", _TANH_ARGUMENT), 1), 2))
def spelled_tanh_gelu(builder: Builder, x: Value) -> Any:
    """`0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))`"""
    return _activation(builder, layers.GELU("tanh"), x)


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
