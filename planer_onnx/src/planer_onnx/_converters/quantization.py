"""Ops that quantise or dequantise, and those that are a float op between the two."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_core.tools import LARGE
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    WHOLE,
    Rules,
    call,
    cast,
    choice,
    dtype,
    from_channels_last,
    index,
    is_constant,
    reshape,
    to_channels_last,
)
from planer_onnx._converters.elementwise import element_type
from planer_onnx._converters.normalization import softmax
from planer_onnx._converters.pooling import pool
from planer_onnx._converters.recurrent import recurrent
from planer_onnx._types import NARROW

rules = Rules()


def _grid(b: Builder, zero: Value, scale: Value | None) -> list[Value]:
    """A layer's inputs after x. Zero points that are all the same are stored once."""
    if zero.constant is not None and len(np.unique(zero.constant)) == 1 < zero.constant.size:
        zero = b.constant(zero.constant.flat[0])
    return [zero] if scale is None else [zero, scale]


def quantized(b: Builder, x: Value, scale: Value | None, zero: Value, **layout: Any) -> Value:
    result: Value = b.add(layers.Quantize(**layout), x, *_grid(b, zero, scale))
    result.dtype = zero.dtype
    return result


def dequantized(
    b: Builder, x: Value, scale: Value | None, zero: Value | None, **layout: Any
) -> Value:
    """The floats for x. Without a scale, they are whole numbers."""
    layer, inputs = layers.Dequantize(**layout), [x, *_grid(b, zero or b.constant(0), scale)]
    # A vector, such as a bias, is small either way, and more converters take a constant.
    if all(map(is_constant, inputs)) and np.squeeze(b.known(x)).ndim < 2:
        return b.constant(layer(b.known(inputs)))
    result: Value = b.add(layer, *inputs)
    result.shape, result.dtype = x.shape, np.dtype(np.float32)
    return result


def _unpacked(b: Builder, octets: Any, shape: Any, bits: int, signed: bool = False) -> Value:
    if bits == 8:
        return reshape(b, octets, shape)
    choice({2: 2, 4: 4}, bits, "bits")
    result: Value = b.add(layers.Unpack(shape, bits, signed), octets)
    result.shape = tuple(shape)
    return result


def _stored_narrowly(b: Builder, value: Value, type: str) -> Value:
    """A constant of a type that NumPy lacks, as one that takes no more room when it is saved."""
    bits, holder = choice(NARROW, type, "type")
    if value.constant is None:
        return value
    levels = value.constant.astype(holder)
    if np.squeeze(levels).ndim < 2:
        return b.constant(levels)
    digits = np.unpackbits(levels.view(np.uint8).reshape(-1, 1), 1, bits, "little")
    octets = np.packbits(digits, bitorder="little")
    return _unpacked(b, octets, levels.shape, bits, holder == "int8")


@rules("QuantizeLinear")
def quantize(
    b: Builder,
    x: Value,
    y_scale: Value,
    y_zero_point: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,  # bears on 8-bit floats alone, which are refused
    precision: int = 0,  # of the division: float32, or a narrower float, which is computed as that
    type: str | None = None,
) -> Any:
    bits, holder = choice(NARROW, type, "type") if type else (None, None)
    if y_zero_point is None:
        holder = holder or (element_type(output_dtype) if output_dtype else np.uint8)
        y_zero_point = b.constant(0, holder)
    elif holder:
        y_zero_point = cast(b, y_zero_point, holder)
    return quantized(b, x, y_scale, y_zero_point, axis=axis, block=block_size, bits=bits)


@rules("DequantizeLinear")
def dequantize(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,  # float32, or float16, which is computed as float32
    type: str | None = None,
) -> Any:
    if type:
        x = _stored_narrowly(b, x, type)
        x_zero_point = x_zero_point and _stored_narrowly(b, x_zero_point, type)
    return dequantized(b, x, x_scale, x_zero_point, axis=axis, block=block_size)


rules.by_position("QuantizeLinear", name="runtime_quantize")(quantize)
rules.by_position("DequantizeLinear", name="runtime_dequantize")(dequantize)


@rules("DynamicQuantizeLinear")
def dynamic_quantize(b: Builder, x: Value) -> Any:
    zero, scale = b.add(layers.Calibrate(), x, outputs=2)
    return quantized(b, x, scale, zero), scale, zero


def _blocks(
    b: Builder, octets: Value, scales: Value, zeros: Value | None, shape: list[int], bits: int
) -> Value:
    """Dequantises (rows, blocks, block size) levels. Each row of packed zero points ends a byte."""
    rows, blocks, _ = shape
    if zeros is None:
        zeros = b.constant(1 << bits - 1)
    elif dtype(zeros).kind == "f":
        zeros = reshape(b, zeros, [rows, blocks, 1])
    else:
        zeros = _unpacked(b, zeros, [rows, blocks + -blocks % (8 // bits), 1], bits)
        zeros = index(b, zeros, WHOLE, [None, blocks, None])
    levels = _unpacked(b, octets, shape, bits)
    return reshape(b, dequantized(b, levels, reshape(b, scales, [rows, -1, 1]), zeros), [rows, -1])


@rules.by_position("MatMulNBits", weight_prepacked=0)
def matmul_n_bits(
    b: Builder,
    x: Value,
    octets: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least precision that will do for x, of which 4 is int8
) -> Any:
    if groups and not np.array_equal(owners := b.known(groups)[:K], np.arange(K) // block_size):
        order = np.argsort(owners, kind="stable")  # which brings each block's values together
        if not np.array_equal(owners[order], np.arange(K) // block_size):
            raise UnsupportedError("its g_idx makes blocks of unequal sizes")
        digits = np.unpackbits(b.known(octets).reshape(N, -1), 1, bitorder="little")
        digits = digits.reshape(N, -1, bits)
        digits[:, :K] = digits[:, order]
        octets = b.constant(np.packbits(digits, bitorder="little"))
        x = b.add(layers.Gather(-1), x, order)
    weight = _blocks(b, octets, scales, zeros, [N, -(-K // block_size), block_size], bits)
    # As in ONNX Runtime, but only where integers are quicker than floats.
    if accuracy_level == 4 and bits <= 4 and block_size >= 32 and K * N >= LARGE:
        x = b.add(layers.RoundBlocks(block_size), x)
    weight = index(b, weight, "...", [None, K, None]) if K % block_size else weight
    weights = {"weight": weight, "bias": bias}
    return b.add(layers.Dense, x, weights=weights, in_features=K, out_features=N, bias=bool(bias))


# What the 16 levels of bitsandbytes stand for: FP4, and then NF4, the quantiles of a normal.
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4])
_NF4 = """-1 -0.6961928 -0.52507305 -0.3949175 -0.28444138 -0.18477343 -0.09105004 0
0.0795803 0.1609302 0.2461123 0.33791524 0.44070983 0.562617 0.72295684 1"""
_BNB_CODES = {0: [*_FP4, *-_FP4], 1: _NF4.split()}


@rules.by_position("MatMulBnb4", transB=1)
def matmul_bnb4(
    b: Builder,
    x: Value,
    octets: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
) -> Any:
    """Its blocks run on from row to row, so they are cut to a size that no row's end divides."""
    data, size = b.known(octets, "its weight").reshape(-1), math.gcd(K, block_size)
    levels = _unpacked(b, data >> 4 | data << 4, [N, K // size, size], 4)  # high bits come first
    codes = np.array(choice(_BNB_CODES, quant_type, "quant_type"), np.float32)
    scales = b.known(absmax, "its absmax").reshape(-1)[np.arange(0, N * K, size) // block_size]
    values = b.add(layers.Gather(0), codes, levels)
    weight = reshape(b, dequantized(b, values, b.constant(scales.reshape(N, -1, 1)), None), [N, K])
    weights = {"weight": weight}
    return b.add(layers.Dense, x, weights=weights, in_features=K, out_features=N, bias=False)


@rules.by_position("GatherBlockQuantized")
def gather_blocks(
    b: Builder,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    type: str | None = None,
) -> Any:
    if type:
        floats = dequantize(b, table, scales, zeros, quantize_axis, block_size, type=type)
    else:  # bytes, packed along the last axis as in MatMulNBits
        *leading, blocks = b.known(scales, "its scales").shape
        octets = b.known(table, "its table")
        features = octets.shape[-1] * 8 // bits
        if missing := (blocks * block_size - features) * bits // 8:
            if blocks != -(-features // block_size):
                raise UnsupportedError("it needs a scale for each block of its table")
            table = b.constant(np.pad(octets, [(0, 0)] * len(leading) + [(0, missing)]))
        floats = _blocks(b, table, scales, zeros, [math.prod(leading), blocks, block_size], bits)
        floats = index(b, floats, "...", [None, features, None]) if missing else floats
        floats = floats if len(leading) == 1 else reshape(b, floats, [*leading, -1])
    return b.add(layers.Gather(gather_axis), floats, indices)


@rules.by_position("DynamicQuantizeLSTM")
def dynamic_lstm(b: Builder, x: Value, w: Value, r: Value, *others: Any, **attributes: Any) -> Any:
    bias, lengths, h, c, peepholes, w_scale, w_zero, r_scale, r_zero = others

    def floats(levels: Value, scale: Value, zero: Value) -> Value:
        """From (directions, features, gates), with a scale for each direction or each gate."""
        swapped = b.add(layers.Permute([0, 2, 1]), levels)
        scale, zero = (b.add(layers.Reshape([0, -1, 1], True), each) for each in (scale, zero))
        return dequantized(b, swapped, scale, zero)

    w, r = floats(w, w_scale, w_zero), floats(r, r_scale, r_zero)
    return call(recurrent, b, x, w, r, bias, lengths, h, c, peepholes, quantized=True, **attributes)


# The float op within each of ONNX Runtime's QLinear ops. It gets the op's attributes.
_FLOAT_OPS: dict[str, Callable[..., Any]] = {
    "Add": lambda b, x, y: b.add(layers.Add(), x, y),
    "Mul": lambda b, x, y: b.add(layers.Mul(), x, y),
    "Sigmoid": lambda b, x: b.add(layers.Sigmoid(), x),
    "LeakyRelu": lambda b, x, alpha=0.01: b.add(layers.LeakyReLU(alpha), x),
    "Softmax": lambda b, x, own_opset, axis=-1: softmax(b, x, axis, own_opset),
    "GlobalAveragePool": lambda b, x: b.add(layers.GlobalPool(), x),
    "AveragePool": pool,
    "Concat": lambda b, *parts, axis: b.add(layers.Concatenate(axis), *parts),
    "Where": lambda b, condition, x, y: b.add(layers.Where(), condition, x, y),
}


@rules.by_position(*(f"QLinear{op}" for op in _FLOAT_OPS))
def between_quantizers(b: Builder, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Any:
    """Each input comes with its scale and its zero point, and the result's two come last."""
    op = b.node.op.partition("QLinear")[2]
    plain, rest = ([inputs[0]], [*inputs[1:]]) if op == "Where" else ([], [*inputs])
    rest = rest[2:] + rest[:2] if op == "Concat" else rest
    *triples, scale, zero = rest + [None] * (len(rest) % 3 == 1)
    floats = [dequantized(b, *triples[k : k + 3]) for k in range(0, len(triples), 3)]
    if channels_last:
        floats = [from_channels_last(b, x) for x in floats]
    y = call(_FLOAT_OPS[op], b, *plain, *floats, **attributes)
    y = to_channels_last(b, y) if channels_last else y
    return quantized(b, y, scale, zero or b.constant(0, dtype(triples[0])))
