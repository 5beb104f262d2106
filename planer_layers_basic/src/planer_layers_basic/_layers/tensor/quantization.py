"""Layers that turn floats into small integers and back, by ONNX's rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, Value, namespace
from planer_core.sizes import broadcast_shapes
from planer_layers_basic._layers.elementwise import ShapeKeeping
from planer_layers_basic._layers.standard import FLOAT, Standard
from planer_layers_basic._layers.tensor.shapes import Rearranging
from planer_layers_basic._support.arguments import flag, integer, integers
from planer_layers_basic._support.arrays import cast, listed, narrowed, on_axis, take, widened
from planer_layers_basic._support.axes import axis_in


def _bit_count(given: Any) -> int:
    if integer("bits", given) not in (2, 4):
        raise LayerError(f"bits must be 2 or 4, not {given}")
    return int(given)


def level_range(dtype: Any, bits: int | None = None) -> tuple[int, int]:
    """The lowest and the highest integer of a type, or of its lowest `bits`."""
    if dtype.kind not in "iu":
        raise LayerError(f"the zero point must be an integer, not {dtype}")
    count = 1 << (bits or 8 * dtype.itemsize)
    return (0, count - 1) if dtype.kind == "u" else (-count // 2, count // 2 - 1)


def _levels(xp: Any, x: Array, zero: Array, scale: Array | None, bounds: tuple[int, int]) -> Array:
    """The quantised values, as floats in a new array."""
    y = xp.rint(x if scale is None else x / scale)
    y += zero
    return xp.clip(y, *bounds, out=y)


def grid_of_call(x: Array) -> tuple[Array, Array]:
    """The zero point and the scale, as float vectors of one, that fit x and 0 into a byte."""
    xp = namespace(x)
    none = xp.zeros(1, dtype=x.dtype)
    low = xp.minimum(none, xp.min(x)) if x.size else none
    high = xp.maximum(none, xp.max(x)) if x.size else none
    scale = xp.where(high == low, none + 1, (high - low) / 255)
    return xp.rint(xp.clip(-low / scale, 0, 255)), scale


def levels_of_call(x: Array) -> tuple[Array, Array]:
    """The levels of x on the grid that Calibrate gives, less its zero point, and its scale."""
    zero, scale = grid_of_call(x)
    return _levels(namespace(x), x, zero, scale, (0, 255)) - zero, scale


def rounded_to_bytes(x: Array) -> Array:
    """What Quantize and then Dequantize make of x, on the grid that Calibrate gives."""
    levels, scale = levels_of_call(x)
    return levels * scale


class _OnGrid(ShapeKeeping):
    """Takes `[x, zero_point]` or `[x, zero_point, scale]`."""

    family = "arithmetic"
    _cost = 2

    def __init__(self, axis: int = 1, block: int = 0) -> None:
        self.axis, self.block = integer("axis", axis), integer("block", block, 0)

    def _spread(self, grid: Array, x: Array) -> Array:
        """A zero point or a scale, shaped to broadcast to x."""
        if grid.size == 1:
            return grid.reshape(1)
        axis = axis_in(self.axis, x.ndim)
        if self.block:
            if grid.ndim != x.ndim or grid.shape[axis] != -(-x.shape[axis] // self.block):
                raise LayerError(f"it needs a zero point and a scale for each {self.block} values")
            grid = take(grid, np.arange(x.shape[axis]) // self.block, axis)
        elif grid.ndim == 1:
            grid = on_axis(grid, axis, x.ndim)
        if broadcast_shapes(grid.shape, x.shape) != x.shape:
            raise LayerError("its zero point or its scale is larger than its input")
        return grid

    def _operands(self, given: Sequence[Array]) -> tuple[Array, Array, Array | None]:
        """x with at least one axis, the zero point, and the scale if there is one."""
        x = given[0].reshape(given[0].shape or (1,))
        scale = self._spread(widened(given[2]), x) if len(given) > 2 else None
        return x, self._spread(given[1], x), scale

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        grids = [shape for shape in shapes[1:] if math.prod(shape) > 1]
        if any(len(shape) > 1 for shape in grids):
            return None
        varies = grids and axis + len(shapes[0]) == axis_in(self.axis, len(shapes[0]))
        return None if varies else Footprint()


class Quantize(_OnGrid):
    """From `[x, zero_point, scale]`: `round(x / scale) + zero_point`, in the zero point's type.

    Halves round to the even number, and results beyond the type's range take its nearest end. The
    scale may be left out. It and the zero point are each one number, a vector along `axis`, or an
    array that broadcasts to x.

    Args:
        axis: The axis along which they vary.
        block: If not 0, they have the rank of x, and each entry serves this many along `axis`.
        bits: 2 or 4, to use only that many bits of the type.
    """

    _cost = 4

    def __init__(self, axis: int = 1, block: int = 0, bits: int | None = None) -> None:
        super().__init__(axis, block)
        self.bits = None if bits is None else _bit_count(bits)

    def forward(self, x: Any) -> Array:
        given = listed(x, 2, 3)
        values, zero, scale = self._operands(given)
        values, bounds = widened(values), level_range(zero.dtype, self.bits)
        if zero.dtype.itemsize > 2:  # float32 cannot hold the ends of the range
            values = cast(values, np.float64)
        y = _levels(namespace(given), values, cast(zero, values.dtype), scale, bounds)
        y[namespace(y).isnan(y)] = bounds[0]  # a cast would make anything of it
        return cast(y, zero.dtype).reshape(given[0].shape)

    def _result_type(self, *inputs: Value) -> Any:
        return inputs[1].dtype


class Dequantize(_OnGrid):
    """From `[x, zero_point, scale]`: `(x - zero_point) * scale`, as float32.

    The scale may be left out. The layouts, `axis` and `block` are as in Quantize.
    """

    unpacks_weights = True

    def forward(self, x: Any) -> Array:
        given = listed(x, 2, 3)
        levels, zero, scale = self._operands(given)
        y = levels.astype(np.float32)
        y -= cast(zero, np.float32)
        if scale is not None:
            y *= scale
        return y.reshape(given[0].shape)

    def _result_type(self, *inputs: Value) -> Any:
        return FLOAT


class Calibrate(Standard):
    """Gives `(zero_point, scale)`, with which Quantize fits the range of x, and 0, into uint8."""

    family = "arithmetic"
    result_count = 2

    def forward(self, x: Array) -> tuple[Array, Array]:
        zero, scale = grid_of_call(widened(x))
        return cast(zero, np.uint8).reshape(()), scale.reshape(())

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        return [(), ()]

    def flops(self, *shapes: Shape) -> int:
        return 2 * math.prod(shapes[0])

    def infer(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        if inputs[0].dtype == FLOAT:
            for value, dtype in zip(outputs, map(np.dtype, ("uint8", "float32")), strict=False):
                value.dtype = dtype


class RoundBlocks(ShapeKeeping):
    """Rounds each block of the last axis to the nearest 127th of its largest magnitude.

    A block with a NaN or an infinity becomes NaN. Engines multiply the result by 4-bit weights in
    integers.

    Args:
        block: The values in a block. The last one may have fewer.
    """

    family = "arithmetic"
    _cost = 4

    def __init__(self, block: int = 32) -> None:
        self.block = integer("block", block, 1)

    def forward(self, x: Array) -> Array:
        xp, values = namespace(x), widened(x)
        if not x.ndim:
            raise LayerError("it takes an array with at least one axis")
        if not x.size:
            return narrowed(values, x)
        *rows, depth = x.shape
        block = min(self.block, depth)
        if spare := -depth % block:
            values = xp.concatenate([values, xp.zeros((*rows, spare), dtype=values.dtype)], axis=-1)
        values = values.reshape(-1, block)
        tops = xp.max(xp.abs(xp.ascontiguousarray(values.T)), axis=0)  # slow along a short axis
        scale = xp.maximum(tops, 2.0**-100)[:, None] / 127
        return narrowed((xp.rint(values / scale) * scale).reshape(*rows, -1)[..., :depth], x)

    def _mixed(self, rank: int) -> Sequence[int]:
        return (rank - 1,)


class Unpack(Rearranging):
    """From uint8 bytes to the narrower integers that they hold, lowest bits first.

    Args:
        shape: The shape of the result. Bits beyond it are padding.
        bits: The width of each integer, 2 or 4.
        signed: Whether they are in two's complement. The result is then int8, and else uint8.
    """

    unpacks_weights = True

    def __init__(self, shape: Sequence[int], bits: int = 4, signed: bool = False) -> None:
        self.shape, self.bits = integers("shape", shape, 0), _bit_count(bits)
        self.signed = flag("signed", signed)

    def forward(self, x: Array) -> Array:
        xp, count = namespace(x), math.prod(self.output_shape(x.shape))
        if x.dtype != np.uint8:
            raise LayerError(f"it takes uint8, not {x.dtype}")
        # Each integer moves to the top of a byte, so that shifting it back extends its sign.
        tops = xp.stack([x * (1 << k) for k in range(8 - self.bits, -1, -self.bits)], axis=-1)
        y = xp.right_shift(cast(tops, np.int8 if self.signed else np.uint8), 8 - self.bits)
        return y.reshape(-1)[:count].reshape(self.shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        if math.prod(shapes[0]) != -(-math.prod(self.shape) * self.bits // 8):
            raise LayerError(f"these bytes do not hold {self.shape} integers of {self.bits} bits")
        return self.shape

    def _result_type(self, *inputs: Value) -> Any:
        return np.dtype(np.int8 if self.signed else np.uint8)
