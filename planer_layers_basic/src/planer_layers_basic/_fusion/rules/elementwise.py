"""Rules that turn elementwise layers into steps of the fused layer before them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Capture, Layer, Match, Node, Op, Value
from planer_core.sizes import held_sizes
from planer_layers_basic._fusion.draft import Call, Draft, Rule, number_in
from planer_layers_basic._fusion.folding import changed, followed_by, norm_as_affine, vector, view
from planer_layers_basic._fusion.integers import FusedInteger
from planer_layers_basic._fusion.layers import (
    FusedConv,
    FusedDense,
    FusedElementwise,
    FusedGate,
    FusedNorm,
)
from planer_layers_basic._fusion.steps import ACTIVATIONS, FUNCTIONS, RELU, Step
from planer_layers_basic._layers.standard import FLOAT
from planer_layers_basic._support.stored import float_rows

_TAKE_STEPS = (FusedConv, FusedDense, FusedElementwise, FusedNorm, FusedGate, FusedInteger)
_MOST_STEPS, _SMALL_TABLE, _SAMPLE = 12, 1 << 16, 128
_BY_CLASS = {kind: (op, names) for op, (kind, names) in ACTIVATIONS.items()}
# The step for a running result that is the first input, and for one that is the second.
_OPERATORS: dict[Any, tuple[str, str]] = {
    layers.Add: ("add", "add"),
    layers.Sub: ("sub", "rsub"),
    layers.Mul: ("mul", "mul"),
    layers.Div: ("div", "rdiv"),
    "maximum": ("max", "max"),
    "minimum": ("min", "min"),
}


def may_be_float32(*values: Value) -> bool:
    return all(value.dtype is None or value.dtype == FLOAT for value in values)


def _open_end(draft: Draft, y: Value) -> Any:
    """The fused node that makes `y`, if it can take another step in its place."""
    node = draft.sole(y, *_TAKE_STEPS)
    if node and getattr(node.layer, "gives_sums", False):
        return None
    return node if node and len(node.layer.steps) < _MOST_STEPS else None


def with_steps(
    draft: Draft, y: Value, steps: Sequence[Step], operands: Sequence[Value] = ()
) -> Call | None:
    """The layer that makes `y`, with these steps too, or else a layer for the steps alone."""
    node = _open_end(draft, y)
    if node is None:
        alone = y.dtype == FLOAT and y.shape
        return Call(FusedElementwise(steps=tuple(steps)), [y, *operands]) if alone else None
    layer, inputs, remaining = node.layer, list(node.inputs), iter(operands)
    for step in steps:
        operand = next(remaining) if step.takes_input else None
        if folded := _folded(layer, step, operand, len(y.shape or ())):
            layer = changed(layer, **folded)
        else:
            layer = changed(layer, steps=(*layer.steps, step))
            inputs += [] if operand is None else [operand]
    return Call(layer, inputs, node.name)


def _channels(layer: Layer, rank: int) -> tuple[int, int] | None:
    """How many channels a scale and a bias of this layer have, and how many axes follow them."""
    match layer:
        case FusedConv(steps=()):
            return layer.layer.out_channels, layer.layer._rank
        case FusedDense(steps=()):
            return layer.out_features, 0
        case FusedInteger(steps=(), has_float_offset=False):
            return layer.out_features, layer.trailing_axes
        case FusedElementwise(steps=()) if layer.scale is not None and rank:
            return len(layer.scale), rank - 2
    return None


def _sums_exactly(layer: Any) -> bool:
    """Whether its weights look whole, as those that count do. A factor in them would round."""
    if type(layer) is FusedInteger:  # whose scale stays apart from the weights
        return (
            layer.exact and layer.grid != "call" and any(v is not None for v in layer.arrays[-2:])
        )
    if type(layer) is FusedElementwise or layer.bits:
        return False
    weight = layer.stored[0] if type(layer) is FusedDense else layer.arrays[0]
    if len(weight) > _SAMPLE and type(layer) is FusedDense:
        weight = weight[:: len(weight) // _SAMPLE]
    weight = float_rows(weight)
    sample = weight.flat[:: weight.size // _SAMPLE + 1]
    return getattr(layer, "direct", False) or np.array_equal(sample, np.rint(sample))


def _folded(layer: Layer, step: Step, operand: Value | None, rank: int) -> dict[str, Array] | None:
    """The layer's scale and bias with the step in them, if it is one for each channel."""
    constant = np.array(step.args) if operand is None else operand.constant
    if step.op not in ("mul", "add", "sub") or constant is None:
        return None
    if (found := _channels(layer, rank)) is None or not np.isfinite(constant).all():
        return None
    count, after = found
    if operand is not None and (
        constant.ndim > max(rank, after + 1)
        or constant.size != count
        or constant.shape[-after - 1 :] != (count, *[1] * after)
    ):
        return None
    values = np.broadcast_to(constant.astype(np.float32).astype(float).ravel(), count)
    if step.op == "mul":
        return None if _sums_exactly(layer) else followed_by(layer, values, None)
    return followed_by(layer, None, values if step.op == "add" else -values)


def _step_of(layer: Any) -> Step | None:
    match layer:
        case layers.ReLU() | layers.LeakyReLU(slope=0):
            return RELU
        case layers.Clip() if held_sizes(layer):
            return None
        case layers.Clip(low=low, high=high) if type(layer) is layers.Clip:
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            is_nan = math.isnan(low) or math.isnan(high)
            return None if is_nan else Step("clip", (float(min(low, high)), float(high)))
        case layers.SiLU():
            return Step("silu", (1.0,))
        case layers.GELU():
            return Step("gelu" if layer.approximate == "none" else "gelu_tanh")
        case layers.Neg():
            return Step("mul", (-1.0,))
        case layers.Unary(function="reciprocal"):
            return Step("rdiv", (1.0,))
        case layers.Unary():
            return Step(layer.function) if layer.function in FUNCTIONS else None
    op, names = _BY_CLASS[type(layer)]
    return Step(op, tuple(float(getattr(layer, name)) for name in names))


def _function(draft: Draft, match: Match) -> Call | None:
    step = _step_of(match.nodes[0].layer)
    return step and with_steps(draft, match["x"], [step])


def _scaled_silu(draft: Draft, match: Match) -> Call | None:
    beta = number_in(match["beta"], match["x"])
    if beta is None or match["x"].dtype != FLOAT or not match["x"].shape:
        return None
    return Call(FusedElementwise(steps=(Step("silu", (beta,)),)), [match["x"]])


def _square(draft: Draft, match: Match) -> Call | None:
    squares = "power" not in match.captures or number_in(match["power"], match["x"]) == 2
    return with_steps(draft, match["x"], [Step("square")]) if squares else None


def _prelu(draft: Draft, match: Match) -> Call | None:
    x, slopes = match["x"], match["prelu"].layer.weight
    if len(x.shape or ()) < 2 or len(slopes) not in (1, x.shape[1]):
        return None
    operand = Value(constant=view(slopes, len(slopes), *[1] * (len(x.shape) - 2)))
    return with_steps(draft, x, [Step("prelu")], [operand])


def _keeps_shape(y: Value, operand: Value, result: Value) -> bool:
    """False if broadcasting enlarges `y`. Where no shape is known, `forward` allows for that."""
    if y.shape is None or result.shape is None:
        return y.shape is None and operand.shape is None
    pairs = zip(y.shape, result.shape, strict=False)
    return len(y.shape) == len(result.shape) and all(n != 1 or size == 1 for n, size in pairs)


def _operator(draft: Draft, match: Match) -> Call | None:
    node = match.nodes[0]
    layer: Any = node.layer
    ops = _OPERATORS.get(getattr(layer, "function", type(layer)))
    if ops is None or getattr(layer, "rounding", None):
        return None
    options = []
    for op, (y, operand) in zip(ops, (node.inputs, node.inputs[::-1]), strict=True):
        if y.constant is not None:
            continue
        end = _open_end(draft, y)
        time = (type(end.layer) is FusedInteger, draft.time(end)) if end else (False, 0)
        if (number := number_in(operand, y)) is not None:
            return with_steps(draft, y, [Step(op, (number,))])
        # Where shapes are unknown, only a sum is likely to have operands of one shape.
        likely = y.shape is not None or op == "add"
        if likely and may_be_float32(operand) and _keeps_shape(y, operand, node.outputs[0]):
            options.append((time, y, op, operand))
    if not options:
        return None
    # Of two layers that meet here, the later one takes the step. Integers come first, whose
    # operands can stay in bytes.
    _, y, op, operand = max(options, key=lambda option: option[0])
    return with_steps(draft, y, [Step(op)], [operand])


def _batch_norm(draft: Draft, match: Match) -> Call | None:
    x, norm = match["x"], match["norm"].layer
    if not may_be_float32(x) or (x.shape is not None and len(x.shape) < 2):
        return None
    scale, bias = norm_as_affine(norm)
    rank, node = len(x.shape or ()), _open_end(draft, x)
    if node is not None:
        rank = node.layer.layer._rank + 2 if type(node.layer) is FusedConv else rank
        if _channels(node.layer, rank) == (norm.channels, rank - 2):
            layer = changed(node.layer, **followed_by(node.layer, scale, bias))
            return Call(layer, node.inputs, node.name)
        if rank > 1 and x.shape is not None and x.shape[1] == norm.channels:
            shape = norm.channels, *[1] * (rank - 2)
            operands = [Value(constant=view(vector(each), *shape)) for each in (scale, bias)]
            return with_steps(draft, x, [Step("mul"), Step("add")], operands)
    return Call(FusedElementwise(vector(scale), vector(bias)), [x])


def _continued(draft: Draft, match: Match) -> Call | None:
    """A run that stood alone, and can join the layer before it after all."""
    node: Node = match.nodes[0]
    layer: Any = node.layer
    y, *operands = node.inputs
    if layer.scale is not None or _open_end(draft, y) is None:
        return None
    return with_steps(draft, y, layer.steps, operands)


def _on_the_table(draft: Draft, match: Match) -> Call | None:
    """A function of rows picked from a small table is computed once, on the table."""
    layer: Any = match.nodes[0].layer
    table, gather = match["table"], match["gather"]
    if layer.scale is not None or table.constant is None or table.constant.size > _SMALL_TABLE:
        return None
    return Call(gather.layer, [draft.add(layer, table), match["x"]], gather.name)


X = Capture("x")
_SCALED = Op(layers.Mul, X, Capture("beta")).either_order()
_UNARY: tuple[type, ...] = (
    *_BY_CLASS,
    layers.ReLU,
    layers.Clip,
    layers.SiLU,
    layers.GELU,
    layers.Neg,
    layers.Unary,
)
_BINARY = (layers.Add, layers.Sub, layers.Mul, layers.Div, layers.Binary)

SPELLINGS: list[Rule] = [
    (Op(layers.Mul, X, Op(layers.Sigmoid, _SCALED)).either_order(), _scaled_silu),
]
RULES: list[Rule] = [
    (Op(_UNARY, X), _function),
    (Op(layers.Mul, X, X), _square),
    (Op(layers.Pow, X, Capture("power")), _square),
    (Op(_BINARY, X, Capture("y")), _operator),
    (Op(layers.PReLU, X).named("prelu"), _prelu),
    (Op(layers.BatchNorm, X).named("norm"), _batch_norm),
    (Op(FusedElementwise, ...), _continued),
    (Op(FusedElementwise, Op(layers.Gather, Capture("table"), X).named("gather")), _on_the_table),
]
