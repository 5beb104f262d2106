"""Softmax, and the norms that take their statistics from the input."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from planer_core import Node, Value
from planer_layers_basic import LayerNorm, LogSoftmax, RMSNorm, Softmax
from planer_layers_basic.fused import FusedNorm, Step
from planer_native._lowering.builder import NO_VIEW, Builder, shape_of
from planer_native._lowering.elementwise import apply, channel_actions
from planer_native._lowering.reductions import reduced
from planer_native._lowering.steps import Action, actions_of, fitted, result, with_operand
from planer_native._lowering.tensors import Tensor, axes_in_order, image_axes, with_innermost
from planer_native._lowering.weights import vector
from planer_native._runtime.memory import Block
from planer_native._runtime.table import Function, Kind, RowFunction, number

_SHORT_ROW, _LONG_PLANE = 24, 64
_PIECE_FLOATS = 8192  # of an image, whose moments are found while it is in the cache


def _along_rows(
    builder: Builder,
    node: Node,
    axis: int,
    function: RowFunction,
    parts: int = 1,
    eps: float = 0,
    vectors: Sequence[Block | None] = (None, None),
    actions: Sequence[Action] = (),
) -> None:
    (output,), rank = node.outputs, len(shape_of(node.outputs[0]))
    x, *addend = (builder.read_dense(value, axis) for value in node.inputs[:parts])
    if axis == 1 and rank > 3:
        axes, y = image_axes(rank), builder.image_for(output)
    else:
        axes = axes_in_order(with_innermost(x.order(), axis % rank))
        y = builder.tensors[output] = builder.new(x.shape, axes.order)
    actions = fitted(builder, list(actions), y, axes)
    builder.emit(
        Kind.ROWWISE,
        *builder.view(x, axes),
        *(builder.view(addend[0], axes) if addend else NO_VIEW),
        *(function, number(eps), *builder.fixed(vectors[0]), *builder.fixed(vectors[1])),
        *result(builder, y, axes, actions),
    )


def accepts_softmax(node: Node, layer: Softmax | LogSoftmax) -> bool:
    shape = shape_of(node.inputs[0])
    return -len(shape) <= layer.axis < len(shape)


def lower_softmax(builder: Builder, node: Node, layer: Softmax | LogSoftmax) -> None:
    x = builder.read(node.inputs[0])
    axis = layer.axis % len(x.shape)
    if isinstance(layer, LogSoftmax):
        _along_rows(builder, node, axis, RowFunction.LOG_SOFTMAX)
    elif x.shape[axis] <= _SHORT_ROW and math.prod(x.shape[axis + 1 :]) >= _LONG_PLANE:
        _softmax_by_planes(builder, x, axis, node.outputs[0])
    else:
        _along_rows(builder, node, axis, RowFunction.SOFTMAX)


def _softmax_by_planes(builder: Builder, x: Tensor, axis: int, output: Value) -> None:
    """For a few classes in each of many pixels: a vector along them would be mostly empty."""
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    planes, terms = builder.reshaped(builder.copied(x), shape), Value()
    shift = with_operand(Function.SUBTRACT, reduced(builder, planes, "max", [1]))
    apply(builder, planes, [shift, *actions_of(builder, [Step("exp")])], terms)
    sums = reduced(builder, builder.read(terms), "sum", [1])
    apply(builder, builder.read(terms), [with_operand(Function.DIVIDE, sums)], output)
    builder.tensors[output] = builder.reshaped(builder.read(output), x.shape)


def accepts_norm(node: Node, fused: FusedNorm) -> bool:
    shape = shape_of(node.inputs[0])
    if isinstance(fused.layer, (LayerNorm, RMSNorm)):
        return True
    return len(shape) > 1 and shape[1] % (fused.layer.groups or 1) == 0


def lower_norm(builder: Builder, node: Node, fused: FusedNorm) -> None:
    layer, vectors = fused.layer, list(map(vector, fused.arrays))
    actions = actions_of(builder, fused.steps, node)
    if isinstance(layer, (LayerNorm, RMSNorm)):
        function = RowFunction.LAYER_NORM if isinstance(layer, LayerNorm) else RowFunction.RMS_NORM
        eps = float(np.finfo(np.float32).eps) if layer.eps is None else layer.eps
        _along_rows(builder, node, fused.axis, function, fused.parts, eps, vectors, actions)
    else:
        _lower_group_norm(builder, node, fused, vectors, actions)


def _lower_group_norm(
    builder: Builder,
    node: Node,
    fused: FusedNorm,
    vectors: Sequence[Block | None],
    actions: list[Action],
) -> None:
    x = builder.read_dense(node.inputs[0], 1)
    if fused.parts == 2:
        total = Value(shape=x.shape)
        apply(builder, x, [with_operand(Function.ADD, builder.read(node.inputs[1]))], total)
        x = builder.read_dense(total, 1)
    (samples, channels), rank, pixels = x.shape[:2], len(x.shape), math.prod(x.shape[2:])
    rows = builder.reshaped(x.permuted(image_axes(rank).order), (samples, pixels, channels))
    piece = min(max(_PIECE_FLOATS // channels, 64), 512)
    moments = builder.new((samples, -(-pixels // piece), 2, channels))
    statistics = builder.new((samples, 2, channels))
    for kind in Kind.MOMENTS, Kind.GROUP_STATISTICS:
        builder.emit(
            kind,
            *(samples, pixels, channels, fused.layer.groups or channels, piece),
            *(*builder.place(rows), *rows.strides[:2], *builder.place(moments)),
            *(number(fused.layer.eps), *builder.fixed(vectors[0]), *builder.place(statistics)),
        )
    ones = (1,) * (rank - 2)
    mean = Tensor(statistics.buffer, 0, (samples, channels, *ones), (2 * channels, 1, *ones))
    normalizing = [
        with_operand(Function.SUBTRACT, mean),
        with_operand(Function.MULTIPLY, mean._replace(offset=channels)),
        *channel_actions(builder, [Function.ADD], vectors[1:], rank),
    ]
    apply(builder, x, normalizing + actions, node.outputs[0])
