"""Ops that read, make or rearrange shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters import common
from planer_onnx._converters.common import Rules, choice, index, is_empty, scalar, size, sizes
from planer_onnx._converters.elementwise import element_type
from planer_onnx._types import computed_as

rules = Rules()


@rules("Shape")
def shape(b: Builder, data: Value, start: int = 0, end: int | None = None) -> Any:
    return sizes(b, data, start, end)


@rules("Size")
def element_count(b: Builder, data: Value) -> Any:
    return b.add(layers.Reduce("prod"), sizes(b, data))


@rules("Reshape")
def reshape(b: Builder, data: Value, shape: Value, allowzero: int = 0) -> Any:
    copies = not allowzero and (shape.constant is None or 0 in shape.constant)
    return b.add(layers.Reshape, data, shape=shape, copy_zeros=copies)


@rules("Flatten")
def flatten(b: Builder, input: Value, axis: int) -> Value:
    if axis == 1 and len(input.shape or ()) > 1:
        result: Value = b.add(layers.Flatten(), input)
        return result
    halves = sizes(b, input, 0, axis), sizes(b, input, axis)
    return common.reshape(b, input, [b.add(layers.Reduce("prod"), half) for half in halves])


@rules("Transpose")
def transpose(b: Builder, data: Value, perm: list[int] | None) -> Any:
    return b.add(layers.Permute(perm), data)


@rules("Squeeze")
def squeeze(b: Builder, data: Value, axes: Any) -> Any:
    return b.add(layers.Squeeze, data, axes=None if is_empty(axes) else axes)


@rules("Unsqueeze")
def unsqueeze(b: Builder, data: Value, axes: Any) -> Any:
    return b.add(layers.Unsqueeze, data, axes=axes)


@rules("Expand")
def expand(b: Builder, input: Value, shape: Value) -> Any:
    return b.add(layers.Expand, input, shape=shape)


@rules("Tile")
def tile(b: Builder, input: Value, repeats: Value) -> Any:
    return b.add(layers.Tile, input, repeats=repeats)


@rules("Concat")
def concat(b: Builder, inputs: list[Value], axis: int) -> Any:
    return inputs[0] if len(inputs) == 1 else b.add(layers.Concatenate(axis), *inputs)


@rules("Split")
def split(b: Builder, input: Value, split: Any, axis: int, num_outputs: Any = None) -> Any:
    count = len(b.node.outputs)
    lengths = None if is_empty(split) else split
    return b.add(layers.Split, input, outputs=count, sizes=lengths, axis=axis, count=count)


@rules("planer::SplitAt")
def split_at(
    b: Builder, input: Value, split: Value | None, position: Value, axis: int, keepdims: int
) -> Any:
    """SequenceAt on the result of SplitToSequence: one piece, without making the sequence."""
    whole = [[None, None, None]] * (axis if axis >= 0 else -1 - axis)

    def take(entry: Any) -> Value:
        return index(b, input, *([*whole, entry] if axis >= 0 else ["...", entry, *whole]))

    position = scalar(b, position)
    if split is None and not keepdims:
        return take(position)
    if split is None or common.assumed_rank(b, split, 1) == 0:
        step = split or b.constant(1)
        starts = b.add(layers.Arange, start=0, stop=size(b, input, axis), step=step)
    else:
        starts = b.add(layers.Accumulate(exclusive=True), split)
        step = index(b, split, position)
    start = index(b, starts, position)
    return take([start, b.add(layers.Add(), start, step), None])


@rules("ConstantOfShape")
def full(b: Builder, input: Value, value: Value | None) -> Any:
    fill = np.float32(0) if value is None else b.known(value)
    return b.add(layers.Full, shape=input, value=fill.item(), dtype=fill.dtype.name)


@rules("Range")
def arange(b: Builder, start: Value, limit: Value, delta: Value, stash_type: int = 1) -> Any:
    first, stop, step = (scalar(b, value) for value in (start, limit, delta))
    return b.add(layers.Arange, start=first, stop=stop, step=step, dtype=common.dtype(start).name)


@rules("EyeLike")
def eye(b: Builder, input: Value, dtype: int | None, k: int) -> Any:
    rows, columns = (b.add(layers.Arange, start=0, stop=size(b, input, axis)) for axis in (0, 1))
    diagonal = b.add(layers.Add(), b.add(layers.Unsqueeze(1), rows), k)
    wanted = common.dtype(input) if dtype is None else computed_as(element_type(dtype))
    return common.cast(b, b.add(layers.Compare("eq"), diagonal, columns), wanted)


@rules("DepthToSpace", "SpaceToDepth")
def shuffle(b: Builder, input: Value, blocksize: int, mode: str = "DCR") -> Any:
    layer = layers.PixelShuffle if b.node.op == "onnx::DepthToSpace" else layers.PixelUnshuffle
    return b.add(layer(blocksize, choice({"DCR": "dcr", "CRD": "crd"}, mode, "mode")), input)


@rules("Col2Im")
def col2im(
    b: Builder,
    input: Value,
    image_shape: Value,
    block_shape: Value,
    dilations: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Any:
    return b.add(
        layers.Fold,
        input,
        size=image_shape,
        kernel=block_shape,
        stride=strides or 1,
        padding=common.padding("NOTSET", pads),
        dilation=dilations or 1,
    )
