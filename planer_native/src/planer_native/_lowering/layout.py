"""Layers that only move values. Most are views, and a concatenation is usually written in place."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from planer_core import Node, Shape, Value
from planer_core.sizes import is_symbolic
from planer_layers_basic import (
    Concatenate,
    Flip,
    Index,
    Pad,
    Permute,
    PixelShuffle,
    PixelUnshuffle,
    Roll,
    Split,
)
from planer_layers_basic.engines import View
from planer_layers_basic.fused import FusedConv, FusedElementwise, FusedShuffle
from planer_layers_basic.geometry import index_key, pad_amounts
from planer_native._lowering.axes import MOST_AXES, image_axes
from planer_native._lowering.builder import Builder, dtype_of, shape_of


def _joined_shape(parts: Sequence[Value]) -> Shape:
    batch, _, *sizes = shape_of(parts[0])
    return batch, sum(shape_of(part)[1] for part in parts), *sizes


def _is_image(shape: Shape) -> bool:
    return 2 < len(shape) <= MOST_AXES


def place_parts(builder: Builder, nodes: Sequence[Node]) -> None:
    """Let the parts of each concatenation of channels be computed where the whole will be.

    A value can lie in only one. The latest chooses first, since in a dense block it holds
    all the earlier ones.
    """
    for node in reversed(nodes):
        layer, parts = node.layer, node.inputs
        if isinstance(layer, Concatenate):
            whole = node.outputs[0]
            if not _is_image(shape_of(whole)) or layer.axis % len(shape_of(whole)) != 1:
                continue
        elif isinstance(layer, (FusedConv, FusedElementwise)) and layer.parts > 1:
            parts = parts[: layer.parts]
            whole = builder.wholes.setdefault(parts, Value(shape=_joined_shape(parts)))
        else:
            continue
        channel = 0
        for part in parts:
            builder.part_of.setdefault(part, (whole, channel))
            channel += shape_of(part)[1]


def _side_by_side(tensors: Sequence[View], axis: int) -> View | None:
    """The concatenation, if the tensors already lie that way in one buffer."""
    first, size = tensors[0], 0
    for tensor in tensors:
        expected = first.offset + size * first.strides[axis]
        if tensor[:2] != (first.buffer, expected) or tensor.strides != first.strides:
            return None
        size += tensor.shape[axis]
    return first.sliced(axis, 0, size)


def _fill(builder: Builder, y: View, tensors: Sequence[View], axis: int) -> View:
    for tensor, room in zip(tensors, y.split(axis, (x.shape for x in tensors)), strict=True):
        builder.copy(tensor, room)
    return y


def joined(builder: Builder, parts: tuple[Value, ...], whole: Value | None = None) -> View:
    """The parts, concatenated on axis 1. Several have their channels last."""
    if len(parts) == 1:
        return builder.read(parts[0])
    tensors = list(map(builder.read, parts))
    if tensors[0].strides[1] == 1 and (found := _side_by_side(tensors, 1)):
        return found
    whole = whole or builder.wholes.get(parts) or Value(shape=_joined_shape(parts))
    y = _fill(builder, builder.image_for(whole), tensors, 1)
    _cut(builder, y, parts, 1)  # a later concatenation may then find them side by side
    return y


def has_one_type(node: Node, layer: object) -> bool:
    return len(set(map(dtype_of, node.inputs))) == 1


def lower_concatenate(builder: Builder, node: Node, layer: Concatenate) -> None:
    (output,), shape = node.outputs, shape_of(node.outputs[0])
    axis, tensors = layer.axis % len(shape), list(map(builder.read, node.inputs))
    if axis == 1 and _is_image(shape) and any(x.strides[1] == 1 for x in tensors):
        builder.tensors[output] = joined(builder, node.inputs, output)
        return
    growing = [tensor for tensor in tensors if is_symbolic(tensor.shape[axis])]
    largest = growing[0] if growing else max(tensors, key=lambda tensor: tensor.shape[axis])
    order = largest.order() if largest.shape[axis] > 1 else None
    y = builder.new(shape, order, largest.itemsize)
    builder.tensors[output] = _fill(builder, y, tensors, axis)


def _cut(builder: Builder, x: View, outputs: Sequence[Value], axis: int) -> None:
    builder.tensors.update(zip(outputs, x.split(axis, map(shape_of, outputs)), strict=True))


def lower_split(builder: Builder, node: Node, layer: Split) -> None:
    x = builder.read(node.inputs[0])
    _cut(builder, x, node.outputs, layer.axis % len(x.shape))


def lower_shuffle(builder: Builder, node: Node, layer: FusedShuffle) -> None:
    shape, runs = _joined_shape(node.inputs), list(map(builder.read, node.inputs))
    each = shape[1] // layer.groups
    if any(run.shape[1] != each for run in runs):
        x = joined(builder, node.inputs)
        runs = [x.sliced(1, group * each, each) for group in range(layer.groups)]
    y = builder.new(shape, image_axes(len(shape)).order)
    for group, run in enumerate(runs):
        builder.copy(run, y.sliced(1, group, each, layer.groups))
    _cut(builder, y, node.outputs, 1)


def accepts_shuffle(node: Node, layer: FusedShuffle) -> bool:
    shape = _joined_shape(node.inputs)
    return _is_image(shape) and shape[1] % layer.groups == 0


def lower_reshape(builder: Builder, node: Node, layer: object) -> None:
    (output,) = node.outputs
    builder.tensors[output] = builder.reshaped(builder.read(node.inputs[0]), shape_of(output))


def lower_expand(builder: Builder, node: Node, layer: object) -> None:
    (output,) = node.outputs
    builder.tensors[output] = builder.read(node.inputs[0]).broadcast(shape_of(output))


def lower_permute(builder: Builder, node: Node, layer: Permute) -> None:
    x = builder.read(node.inputs[0])
    builder.tensors[node.outputs[0]] = x.permuted(layer.axes or range(len(x.shape))[::-1])


def accepts_axes(node: Node, layer: Flip | Roll) -> bool:
    rank = len(shape_of(node.inputs[0]))
    inside = all(-rank <= axis < rank for axis in layer.axes)
    return inside and len({axis % rank for axis in layer.axes}) == len(layer.axes)


def lower_flip(builder: Builder, node: Node, layer: Flip) -> None:
    x = builder.read(node.inputs[0])
    for axis in layer.axes:
        x = x.sliced(axis % len(x.shape), x.shape[axis] - 1, x.shape[axis], -1)
    builder.tensors[node.outputs[0]] = x


def lower_index(builder: Builder, node: Node, layer: Index) -> None:
    x = builder.read(node.inputs[0])
    y = x.indexed(index_key(layer, x.shape))
    builder.tensors[node.outputs[0]] = y._replace(shape=shape_of(node.outputs[0]))


def _new_like(builder: Builder, x: View, output: Value) -> View:
    if _is_image(x.shape) and x.strides[1] == 1 and len(shape_of(output)) == len(x.shape):
        return builder.image_for(output)
    y = builder.tensors[output] = builder.new(shape_of(output), x.order())
    return y


def lower_roll(builder: Builder, node: Node, layer: Roll) -> None:
    x = builder.read(node.inputs[0])
    pairs = [(x, _new_like(builder, x, node.outputs[0]))]
    for axis, shift in zip(layer.axes, layer.shifts, strict=True):
        axis, size = axis % len(x.shape), x.shape[axis]
        shift %= size
        moves = (0, shift, size - shift), (size - shift, 0, shift)
        pairs = [
            (source.sliced(axis, start, count), target.sliced(axis, to, count))
            for (source, target), (start, to, count) in itertools.product(pairs, moves)
        ]
    for source, target in pairs:
        builder.copy(source, target)


def accepts_pixels(node: Node, layer: object) -> bool:
    return len(shape_of(node.inputs[0])) == 4


def lower_pixels(builder: Builder, node: Node, layer: PixelShuffle | PixelUnshuffle) -> None:
    x, y, f = builder.read(node.inputs[0]), builder.image_for(node.outputs[0]), layer.factor
    deep, wide = (x, y) if isinstance(layer, PixelShuffle) else (y, x)
    (batch, channels), (height, width) = wide.shape[:2], deep.shape[2:]
    wide = builder.reshaped(wide, (batch, channels, height, f, width, f))
    if layer.order == "crd":
        deep = builder.reshaped(deep, (batch, channels, f, f, height, width))
        deep = deep.permuted((0, 1, 4, 2, 5, 3))
    else:
        deep = builder.reshaped(deep, (batch, f, f, channels, height, width))
        deep = deep.permuted((0, 3, 4, 1, 5, 2))
    builder.copy(*((deep, wide) if isinstance(layer, PixelShuffle) else (wide, deep)))


def pad_into(
    builder: Builder, x: View, y: View, amounts: Sequence[tuple[int, ...]], margin: float | str
) -> None:
    """Write x with its margins to y. They hold a number, or are made by a mode of `Pad`."""
    inner, spans = y, []
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            start, skipped = min(max(before, 0), y.shape[axis]), max(-before, 0)
            kept = max(min(x.shape[axis] - skipped, y.shape[axis] - start), 0)
            x, inner = x.sliced(axis, skipped, kept), inner.sliced(axis, start, kept)
            spans.append((axis, start, kept))
    builder.copy(x, inner)
    filler = None if isinstance(margin, str) else builder.constant(np.array(margin, np.float32))
    for axis, start, kept in spans:  # each axis's margins span those that were filled before
        size, end = y.shape[axis], start + kept
        inner = inner.sliced(axis, -start, size)
        for first, count in (0, start), (end, size - end):
            target, leads = inner.sliced(axis, first, count), first == 0
            if filler:
                source = filler.broadcast(target.shape)
            elif margin == "reflect":
                source = inner.sliced(axis, 2 * start if leads else end - 2, count, -1)
            elif margin in ("wrap", "circular"):
                source = inner.sliced(axis, end - count if leads else start, count)
            else:
                source = inner.sliced(axis, start if leads else end - 1, count, 0)
            builder.copy(source, target)


def accepts_pad(node: Node, layer: Pad) -> bool:
    """Whether each margin is a number, or one copy of a part of x."""
    shape = shape_of(node.inputs[0])
    pairs = zip(shape, pad_amounts(layer, shape), strict=True)
    return layer.mode == "constant" or all(0 <= each < n for n, pair in pairs for each in pair)


def lower_pad(builder: Builder, node: Node, layer: Pad) -> None:
    x, (output,) = builder.read(node.inputs[0]), node.outputs
    if x.shape == shape_of(output) and not any(map(any, pad_amounts(layer, x.shape))):
        builder.tensors[output] = x
        return
    margin = layer.value if layer.mode == "constant" else layer.mode
    pad_into(builder, x, _new_like(builder, x, output), pad_amounts(layer, x.shape), margin)
