"""Products and convolutions of 8-bit integers, whose sums are exact.

Stored weights with one zero point for the input become IntegerDense or IntegerConv. The sums of any
other product are taken in floats that hold them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

import planer_layers_basic as layers
from planer_core import Op, Value
from planer_layers_basic.engines import signed_levels
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    Rules,
    call,
    capturing,
    cast,
    from_channels_last,
    is_constant,
    padding,
    reshape,
    to_channels_last,
)
from planer_onnx._converters.convolution import WINDOW, conv
from planer_onnx._converters.quantization import dequantized, dynamic_quantize, quantized

rules = Rules()

_BYTES = np.uint8, np.int8
_MOST_FLOAT32_TERMS = 2**24 // 255**2


def _stored(b: Builder, x: Value, x_zero: Any, w: Value, w_zero: Any, axis: int) -> Any:
    """The inputs and the weights of an integer layer, if it can be one. `axis` is w's outputs."""
    if not is_constant(w) or not (w_zero is None or is_constant(w_zero)) or x.dtype not in _BYTES:
        return None
    weight = np.moveaxis(b.known(w), axis, 0)
    zero = np.zeros(1, weight.dtype) if w_zero is None else b.known(w_zero)
    x_zero = x_zero or b.constant(0, x.dtype)
    if x_zero.shape not in ((), (1,)) or zero.shape not in ((), (1,), weight.shape[:1]):
        return None
    if weight.dtype not in _BYTES or zero.dtype != weight.dtype or not weight.size:
        return None
    zero = np.broadcast_to(zero, len(weight))
    return (x, x_zero), {"weight": signed_levels(weight), "zero_point": signed_levels(zero)}


def _matmul_sums(b: Builder, x: Value, w: Value, x_zero: Any, w_zero: Any) -> Any:
    if len(w.shape or ()) == 2 and (found := _stored(b, x, x_zero, w, w_zero, 1)):
        layer = layers.IntegerDense(*found[1]["weight"].shape[::-1])
        return b.add(layer, *found[0], weights=found[1])
    terms = (x.shape or (None,))[-1]
    wide = np.float32 if type(terms) is int and terms <= _MOST_FLOAT32_TERMS else np.float64
    x = cast(b, dequantized(b, x, None, x_zero, axis=-2), wide)
    return b.add(layers.MatMul(), x, dequantized(b, w, None, w_zero, axis=-1))


def _conv_sums(b: Builder, x: Value, w: Value, x_zero: Any, w_zero: Any, **window: Any) -> Any:
    if 2 < len(w.shape or ()) < 6 and (found := _stored(b, x, x_zero, w, w_zero, 0)):
        (filters, channels, *kernel), groups = found[1]["weight"].shape, window.get("group", 1)
        layer = layers.IntegerConv(
            channels * groups,
            filters,
            window.get("kernel_shape") or kernel,
            window.get("strides") or 1,
            padding=padding(window.get("auto_pad", "NOTSET"), window.get("pads")),
            dilation=window.get("dilations") or 1,
            groups=groups,
        )
        return b.add(layer, *found[0], weights=found[1])
    x = cast(b, dequantized(b, x, None, x_zero), np.float64)
    return call(conv, b, x, dequantized(b, w, None, w_zero, axis=0), None, **window)


def _or_as_floats(op: str, *names: str) -> tuple[str, Op]:
    """An op, and the op with the Cast that usually follows it, for which no int32 is made."""
    return op, Op("onnx::Cast", capturing(op, *names), to=TensorProto.FLOAT)


def _in_result_type(b: Builder, sums: Value) -> Value:
    return cast(b, sums, np.float32 if b.node.op == "onnx::Cast" else np.int32)


@rules(*_or_as_floats("MatMulInteger", "A", "B", "a_zero_point", "b_zero_point"))
def matmul_integer(b: Builder, A: Value, B: Value, a_zero_point: Any, b_zero_point: Any) -> Any:
    return _in_result_type(b, _matmul_sums(b, A, B, a_zero_point, b_zero_point))


@rules(*_or_as_floats("ConvInteger", "x", "w", "x_zero_point", "w_zero_point", *WINDOW))
def conv_integer(
    b: Builder,
    x: Value,
    w: Value,
    x_zero_point: Any,
    w_zero_point: Any,
    opset: int = 0,
    **window: Any,
) -> Any:
    return _in_result_type(b, _conv_sums(b, x, w, x_zero_point, w_zero_point, **window))


def _rescaled(
    b: Builder, sums: Value, bias: Any, scales: list[Value], y_scale: Any, y_zero: Any, axis: int
) -> Value:
    """Adds an int32 bias, and goes to the result's scale, rounding as ONNX Runtime does."""
    factor = b.add(layers.Mul(), *scales)
    factor = b.add(layers.Div(), factor, y_scale) if y_scale else factor
    zero = bias and b.add(layers.Neg(), cast(b, bias, np.float32))
    y = dequantized(b, sums, factor, zero, axis=axis)
    return quantized(b, y, None, y_zero, axis=axis) if y_scale else y


def _for_rows(b: Builder, scale: Value) -> Value:
    """A vector of scales for the first matrix is for its rows."""
    is_vector = len(scale.shape or ()) == 1 and scale.shape != (1,)
    return reshape(b, scale, [-1, 1]) if is_vector else scale


@rules("QLinearMatMul")
def qlinear_matmul(
    builder: Builder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Any:
    sums = _matmul_sums(builder, a, b, a_zero_point, b_zero_point)
    scales = [_for_rows(builder, a_scale), b_scale]
    return _rescaled(builder, sums, None, scales, y_scale, y_zero_point, -1)


@rules("QLinearConv")
@rules.by_position("QLinearConv", name="runtime_qlinear_conv")
def qlinear_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    B: Value | None = None,
    channels_last: int = 0,
    opset: int = 0,
    **window: Any,
) -> Any:
    x = from_channels_last(b, x) if channels_last else x
    sums = _conv_sums(b, x, w, x_zero_point, w_zero_point, **window)
    y = _rescaled(b, sums, B, [x_scale, w_scale], y_scale, y_zero_point, 1)
    return to_channels_last(b, y) if channels_last else y


@rules.by_position("QGemm")
def qgemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    x, w = (b.add(layers.Permute(), v) if swap else v for v, swap in ((x, transA), (w, transB)))
    scales = [b.constant(alpha), x_scale, w_scale]
    return _rescaled(b, _matmul_sums(b, x, w, x_zero, w_zero), bias, scales, y_scale, y_zero, -1)


@rules.by_position("MatMulIntegerToFloat")
def matmul_to_float(
    b: Builder,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Any:
    sums = cast(b, _matmul_sums(b, x, w, x_zero, w_zero), np.float32)
    y = b.add(layers.Mul(), sums, b.add(layers.Mul(), x_scale, w_scale))
    return b.add(layers.Add(), y, bias) if bias else y


@rules.by_position("DynamicQuantizeMatMul")
def dynamic_matmul(
    b: Builder, x: Value, w: Value, w_scale: Value, w_zero: Any = None, bias: Any = None
) -> Any:
    levels, scale, zero = dynamic_quantize(b, x)
    return matmul_to_float(b, levels, w, scale, w_scale, zero, w_zero, bias)
