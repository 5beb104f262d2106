"""Softmax, and the norms that take their statistics from the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planer_core import Node, Value
from planer_layers_basic import LayerNorm, LogSoftmax, Softmax
from planer_layers_basic.engines import View, with_innermost
from planer_layers_basic.fused import FusedNorm, Step
from planer_native._lowering.axes import Axes, axes_in_order, image_axes
from planer_native._lowering.builder import NO_VIEW, Builder, shape_of
from planer_native._lowering.elementwise import apply, channel_actions
from planer_native._lowering.reductions import reduced
from planer_native._lowering.steps import Action, actions_of, fitted, result, with_operand
from planer_native._lowering.weights import vector
from planer_native._runtime import records
from planer_native._runtime.memory import Block
from planer_native._runtime.records import Function, RowFunction

_SHORT_ROW, _MANY_ROWS = 8, 64
_PIECE_FLOATS = 8192  # of an image, whose moments are found while it is in the cache


class _RowFunction(NamedTuple):
    function: RowFunction
    eps: float = 0
    gain: Block | None = None
    bias: Block | None = None


def _emit_rowwise(
    builder: Builder,
    how: _RowFunction,
    parts: Sequence[View],
    y: View,
    axes: Axes,
    actions: Sequence[Action] = (),
) -> None:
    """The function of one part, or of the sum of two."""
    actions = fitted(builder, list(actions), y, axes)
    builder.emit(
        records.rowwise(
            x=builder.view(parts[0], axes),
            addend=builder.view(parts[1], axes) if parts[1:] else NO_VIEW,
            function=how.function,
            eps=how.eps,
            gain=builder.fixed(how.gain),
            bias=builder.fixed(how.bias),
            out=result(builder, y, axes, actions),
        )
    )


def _along_axis(
    builder: Builder,
    how: _RowFunction,
    inputs: Sequence[Value],
    output: Value,
    axis: int,
    actions: Sequence[Action] = (),
) -> None:
    parts, rank = [builder.read_dense(value, axis) for value in inputs], len(shape_of(output))
    if axis == 1 and rank > 3:
        axes, y = image_axes(rank), builder.image_for(output)
    else:
        axes = axes_in_order(with_innermost(parts[0].order(), axis % rank))
        y = builder.tensors[output] = builder.new(shape_of(output), axes.order)
    _emit_rowwise(builder, how, parts, y, axes, actions)


def accepts_softmax(node: Node, layer: Softmax | LogSoftmax) -> bool:
    shape = shape_of(node.inputs[0])
    return -len(shape) <= layer.axis < len(shape)


def lower_softmax(builder: Builder, node: Node, layer: Softmax | LogSoftmax) -> None:
    x, (output,) = builder.read(node.inputs[0]), node.outputs
    axis = layer.axis % len(x.shape)
    short = _SHORT_ROW if x.is_dense_along(axis) else 3 * _SHORT_ROW
    if isinstance(layer, LogSoftmax):
        _along_axis(builder, _RowFunction(RowFunction.LOG_SOFTMAX), node.inputs, output, axis)
    elif x.shape[axis] < short and math.prod(x.shape) >= _MANY_ROWS * x.shape[axis]:
        builder.tensors[output] = _softmax_by_planes(builder, x, axis)
    else:
        _along_axis(builder, _RowFunction(RowFunction.SOFTMAX), node.inputs, output, axis)


def _softmax_by_planes(builder: Builder, x: View, axis: int) -> View:
    """For a few classes in each of many pixels: a vector along them would be mostly empty."""
    order, count = (axis, *[a for a in range(len(x.shape)) if a != axis]), x.shape[axis]
    x, terms, y = builder.copied(x, order), Value(), Value()
    planes = builder.reshaped(x.permuted(order), (count, math.prod(x.shape) // count))
    shift = with_operand(Function.SUBTRACT, reduced(builder, planes, "max", [0]))
    apply(builder, planes, [shift, *actions_of(builder, [Step("exp")])], terms)
    sums = reduced(builder, builder.read(terms), "sum", [0])
    apply(builder, builder.read(terms), [with_operand(Function.DIVIDE, sums)], y)
    return x._replace(buffer=builder.read(y).buffer)


def accepts_norm(node: Node, fused: FusedNorm) -> bool:
    shape = shape_of(node.inputs[0])
    return fused.is_by_row or (len(shape) > 1 and shape[1] % (fused.layer.groups or 1) == 0)


def lower_norm(builder: Builder, node: Node, fused: FusedNorm) -> None:
    layer, vectors = fused.layer, list(map(vector, fused.arrays))
    actions, (output,) = actions_of(builder, fused.steps, node), node.outputs
    if fused.is_by_row:
        function = RowFunction.LAYER_NORM if isinstance(layer, LayerNorm) else RowFunction.RMS_NORM
        eps = float(np.finfo(np.float32).eps) if layer.eps is None else layer.eps
        how = _RowFunction(function, eps, *vectors)
        _along_axis(builder, how, node.inputs[: fused.parts], output, fused.axis, actions)
        return
    x = builder.read(node.inputs[0])
    if fused.parts == 2:
        total = Value(shape=x.shape)
        apply(builder, x, [with_operand(Function.ADD, builder.read(node.inputs[1]))], total)
        x = builder.read(total)
    groups = layer.groups or x.shape[1]
    if x.shape[1] < _SHORT_ROW:
        x = _normalized_planes(builder, x, groups, layer.eps)
        first = channel_actions(builder, (Function.MULTIPLY, Function.ADD), vectors, len(x.shape))
    else:
        x = builder.dense_along(x, 1)
        first = _normalizing_actions(builder, x, groups, layer.eps, *vectors)
    apply(builder, x, first + actions, output)


def _normalized_planes(builder: Builder, x: View, groups: int, eps: float) -> View:
    """Group norm of a few channels, with each group as one long row."""
    shape = x.shape[0] * groups, math.prod(x.shape[1:]) // groups
    rows, y = builder.dense_along(builder.reshaped(x, shape), 1), builder.new(shape)
    how = _RowFunction(RowFunction.LAYER_NORM, eps)
    _emit_rowwise(builder, how, [rows], y, axes_in_order((0, 1)))
    return builder.reshaped(y, x.shape)


def _normalizing_actions(
    builder: Builder, x: View, groups: int, eps: float, gain: Block | None, bias: Block | None
) -> list[Action]:
    """Find the statistics of an image with its channels last, and the steps that apply them."""
    (samples, channels), rank, pixels = x.shape[:2], len(x.shape), math.prod(x.shape[2:])
    rows = builder.reshaped(x.permuted(image_axes(rank).order), (samples, pixels, channels))
    piece = min(max(_PIECE_FLOATS // channels, 64), 512)
    moments = builder.new((samples, -(-pixels // piece), 3, channels))
    statistics = builder.new((samples, 3, channels))
    for operation in records.moments, records.group_statistics:
        builder.emit(
            operation(
                samples=samples,
                pixels=pixels,
                channels=channels,
                groups=groups,
                piece_length=piece,
                x=builder.place(rows),
                sample_stride=rows.strides[0],
                pixel_stride=rows.strides[1],
                moments=builder.place(moments),
                eps=eps,
                gain=builder.fixed(gain),
                bias=builder.fixed(bias),
                statistics=builder.place(statistics),
            )
        )
    ones = (1,) * (rank - 2)
    first = View(statistics.buffer, 0, (samples, channels, *ones), (3 * channels, 1, *ones))
    functions = Function.SUBTRACT, Function.MULTIPLY, Function.ADD
    return [with_operand(f, first._replace(offset=n * channels)) for n, f in enumerate(functions)]
