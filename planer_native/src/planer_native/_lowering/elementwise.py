"""Runs of elementwise layers, and gates."""

from __future__ import annotations

from collections.abc import Sequence

from planer_core import Layer, Node, Value
from planer_layers_basic import Add, Div, Mul, Sub
from planer_layers_basic.engines import View
from planer_layers_basic.fused import FusedElementwise, FusedGate
from planer_native._lowering.axes import MOST_AXES
from planer_native._lowering.builder import Builder, shape_of
from planer_native._lowering.layout import joined
from planer_native._lowering.products import multiply, packed
from planer_native._lowering.reductions import reduced
from planer_native._lowering.steps import Action, actions_of, fitted, result, with_operand
from planer_native._lowering.weights import vector
from planer_native._runtime import records
from planer_native._runtime.memory import Block
from planer_native._runtime.records import Function

OPERATORS: dict[type, Function] = {
    Add: Function.ADD,
    Sub: Function.SUBTRACT,
    Mul: Function.MULTIPLY,
    Div: Function.DIVIDE,
}


def apply(builder: Builder, x: View, actions: list[Action], output: Value) -> None:
    """The actions on x, into a result that is laid out as x is."""
    y, axes = builder.room_like(x, output)
    if not actions or not x.is_dense_along(axes.order[-1]):
        builder.copy(x, y)
        x = y
    actions = fitted(builder, actions, y, axes)
    builder.emit(
        records.elementwise(x=builder.view(x, axes), out=result(builder, y, axes, actions))
    )


def channel_actions(
    builder: Builder, functions: Sequence[Function], vectors: Sequence[Block | None], rank: int
) -> list[Action]:
    """Each function with its vector, if it has one, along axis 1 of an array of this rank."""
    shape, pairs = (-1, *[1] * (rank - 2)), zip(functions, vectors, strict=True)
    return [with_operand(f, builder.constant(v.values.reshape(shape))) for f, v in pairs if v]


def lower_elementwise(builder: Builder, node: Node, layer: FusedElementwise) -> None:
    x, vectors = joined(builder, node.inputs[: layer.parts]), list(map(vector, layer.arrays))
    actions = channel_actions(builder, (Function.MULTIPLY, Function.ADD), vectors, len(x.shape))
    apply(builder, x, actions + actions_of(builder, layer.steps, node), node.outputs[0])


def accepts_operator(node: Node, layer: Layer) -> bool:
    plain = len(node.inputs) == 2 and getattr(layer, "rounding", None) is None
    return plain and len(shape_of(node.outputs[0])) <= MOST_AXES


def lower_operator(builder: Builder, node: Node, layer: Layer) -> None:
    """Two arrays that are both smaller than their result, which fusion leaves alone."""
    (output,), (a, b) = node.outputs, map(builder.read, node.inputs)
    x = builder.copied(a.broadcast(shape_of(output)))
    apply(builder, x, [with_operand(OPERATORS[type(layer)], b)], output)


def accepts_image(node: Node, layer: object) -> bool:
    return len(shape_of(node.inputs[0])) > 2


def lower_gate(builder: Builder, node: Node, layer: FusedGate) -> None:
    x = builder.read_dense(node.inputs[0], 1)
    means = reduced(builder, x, "mean", range(2, len(x.shape)))
    gate = builder.dense_along(builder.reshaped(means, x.shape[:2]), 1)
    for dense in layer.squeeze, layer.excite:
        gate = multiply(
            builder, gate, packed(dense), dense.out_features, actions_of(builder, dense.steps)
        )
    scaling = with_operand(
        Function.MULTIPLY, builder.reshaped(gate, (*gate.shape, *means.shape[2:]))
    )
    apply(builder, x, [scaling, *actions_of(builder, layer.steps, node)], node.outputs[0])
