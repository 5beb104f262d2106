"""Sizes and views"""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Size,
    aten,
    axis_of,
    broadcast,
    counting,
    integer,
    move_axes,
    op_name,
    per_axis,
    rank,
    reshaped,
    size,
    sizes,
    stacked,
    typed,
)


@aten("size")
def size_of_axis(builder: Builder, input: Value, dim: int) -> Any:
    return builder.add(layers.Size, input, axis=dim)


@aten("conj", "real")
def unchanged(builder: Builder, input: Value) -> Value:
    return input


@aten("reshape", "ravel")
def reshape(builder: Builder, input: Value, shape: list[Size] | None = None) -> Value:
    return reshaped(builder, input, [-1] if shape is None else shape)


@aten("flatten")
def flatten(builder: Builder, input: Value, start_dim: int, end_dim: int) -> Any:
    if rank(input) == 0:
        return reshaped(builder, input, [1])
    return builder.add(layers.Flatten, input, start=start_dim, end=end_dim)


@aten("unflatten")
def unflatten(builder: Builder, input: Value, dim: int, sizes: list[Size]) -> Value:
    axis = axis_of(input, dim)
    shape = [size(builder, input, other) for other in range(rank(input))]
    return reshaped(builder, input, [*shape[:axis], *sizes, *shape[axis + 1 :]])


@aten("squeeze")
def squeeze(builder: Builder, input: Value, dim: list[int]) -> Any:
    return builder.add(layers.Squeeze, input, axes=dim) if dim and rank(input) else input


@aten("unsqueeze")
def unsqueeze(builder: Builder, input: Value, dim: int) -> Any:
    return builder.add(layers.Unsqueeze, input, axes=dim)


def with_rank(builder: Builder, x: Value, least: int) -> Value:
    """`torch.atleast_1d`, `_2d` or `_3d`."""
    if rank(x) >= least:
        return x
    axes = [[0, 1, 2], [0, 2], [2]][rank(x)] if least == 3 else list(range(least - rank(x)))
    return typed(builder.add(layers.Unsqueeze, x, axes=axes), x.dtype)


@aten("atleast_{n}d")
def at_least(builder: Builder, input: Value) -> Value:
    return with_rank(builder, input, int(op_name(builder)[-2]))


@aten("permute", "t", "numpy_T", "matrix_H")
def permute(builder: Builder, input: Value, dims: list[int] | None = None) -> Any:
    axes = range(rank(input))[::-1] if dims is None else [axis_of(input, dim) for dim in dims]
    return builder.add(layers.Permute, input, axes=list(axes)) if rank(input) > 1 else input


@aten("transpose", "swapdims", "swapaxes", "mT", "mH", "adjoint")
def transpose(builder: Builder, input: Value, **pair: int) -> Any:
    first, second = (axis_of(input, dim) for dim in pair.values() or (-2, -1))
    swapped = [{first: second, second: first}.get(axis, axis) for axis in range(rank(input))]
    return permute.function(builder, input, swapped)


@aten("movedim", "moveaxis")
def movedim(builder: Builder, input: Value, source: Any, destination: Any) -> Any:
    order = move_axes(max(rank(input), 1), per_axis(source, 1), per_axis(destination, 1))
    return permute.function(builder, input, order)


@aten("expand", "broadcast_to")
def expand(builder: Builder, input: Value, size: list[Size]) -> Any:
    return builder.add(layers.Expand, input, shape=size)


@aten("broadcast_tensors")
def broadcast_tensors(builder: Builder, tensors: list[Value]) -> Any:
    return broadcast(builder, tensors)


@aten("meshgrid")
def meshgrid(builder: Builder, tensors: list[Value], indexing: str = "ij") -> Any:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [size(builder, tensors[i], 0) if rank(tensors[i]) else 1 for i in axes]
    lines = [
        reshaped(builder, tensor, [n if other == axis else 1 for other, n in enumerate(shape)])
        for tensor, axis in zip(tensors, axes, strict=True)
    ]
    return [builder.add(layers.Expand, line, shape=shape) for line in lines]


@aten("cartesian_prod")
def cartesian_product(builder: Builder, tensors: list[Value]) -> Value:
    if len(tensors) == 1:
        return tensors[0]
    grid = stacked(builder, meshgrid.function(builder, tensors), -1)
    return reshaped(builder, grid, [-1, len(tensors)])


@aten("repeat", "tile")
def repeat(builder: Builder, input: Value, repeats: Any = None, dims: Any = None) -> Any:
    return builder.add(layers.Tile, input, repeats=dims if repeats is None else repeats)


@aten("repeat_interleave")
def repeat_interleave(
    builder: Builder,
    repeats: Size,
    input: Value | None = None,
    dim: int | None = None,
    output_size: Any = None,  # a hint that saves PyTorch a sum
) -> Any:
    if input is None:
        assert isinstance(repeats, Value)
        input = counting(builder, size(builder, repeats, 0))
    elif dim is None:
        input = reshaped(builder, input, [-1])
    return builder.add(layers.Repeat, input, repeats=repeats, axis=dim or 0)


@aten("flip", "fliplr", "flipud")
def flip(builder: Builder, input: Value, dims: list[int] | None = None) -> Any:
    axes = {"fliplr": [1], "flipud": [0]}.get(op_name(builder), dims)
    return builder.add(layers.Flip, input, axes=axes) if axes and rank(input) else input


@aten("rot90")
def rot90(builder: Builder, input: Value, k: int, dims: list[int]) -> Any:
    first, second = dims
    flipped = flip.function(builder, input, [[], [second], dims, [first]][k % 4])
    if k % 2 == 0:
        return flipped
    return builder.add(layers.Permute(move_axes(rank(input), dims, dims[::-1])), flipped)


@aten("roll")
def roll(builder: Builder, input: Value, shifts: list[Size], dims: list[int]) -> Any:
    if dims != []:
        return builder.add(layers.Roll, input, shifts=per_axis(shifts, 1), axes=per_axis(dims, 1))
    flat = roll.function(builder, reshaped(builder, input, [-1]), shifts, [0])
    return reshaped(builder, flat, sizes(builder, input))


@aten("fft_fftshift", "fft_ifftshift")
def fftshift(builder: Builder, input: Value, dim: list[int] | None) -> Any:
    axes = list(range(rank(input))) if dim is None else dim
    sign = -1 if op_name(builder) == "fft_ifftshift" else 1
    shifts = [(integer(builder, size(builder, input, axis)) // 2 * sign).value for axis in axes]
    return roll.function(builder, input, shifts, axes)


@aten("unfold")
def windows(builder: Builder, input: Value, dimension: int, size: Size, step: Size) -> Any:
    return builder.add(layers.Windows, input, axis=dimension, size=size, step=step)
