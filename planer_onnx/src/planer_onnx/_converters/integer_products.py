"""Products and convolutions of 8-bit integers, whose sums are exact.

They run on the float32 kernels, which hold every integer up to 2**24. Where the weights allow a
larger sum, the input's features are cut into runs, whose sums are added as int32. Where that is not
possible, or the weights are not constants, the sums are taken in float64.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import TensorProto

import planer_layers_basic as layers
from planer_core import Op, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    WHOLE,
    Rules,
    call,
    capturing,
    cast,
    from_channels_last,
    index,
    is_constant,
    reshape,
    to_channels_last,
)
from planer_onnx._converters.convolution import WINDOW, conv
from planer_onnx._converters.quantization import dequantized, dynamic_quantize, quantized

rules = Rules()

_EXACT_UP_TO = 1 << 24
_INPUT_SPAN = 255  # an input, less its zero point, lies in a range this wide that includes 0
_MOST_RUNS = 64


def _exact_runs(weights: Any, most: int) -> list[list[Any]] | None:
    """The fewest slices of the features in (outputs, features, taps) that float32 sums exactly."""
    positive, negative = np.maximum(weights, 0).sum(2), np.maximum(-weights, 0).sum(2)
    features = weights.shape[1]
    for count in range(1, min(most, features) + 1):
        edges = [features * k // count for k in range(count + 1)]
        sums = (np.add.reduceat(part, edges[:-1], 1) for part in (positive, negative))
        if _INPUT_SPAN * int(max(each.max(initial=0) for each in sums)) <= _EXACT_UP_TO:
            return [[start, stop, None] for start, stop in pairwise(edges)]
    return None


def _sums(
    b: Builder,
    x: Value,
    runs: list[list[Any]] | None,
    product: Callable[[Value, list[Any]], Value],
    before: Any,
) -> Value:
    """Adds up `product` for each run of the axis of x that comes after the index `before`."""
    if runs is None:
        return product(cast(b, x, np.float64), WHOLE)
    if len(runs) == 1:
        return product(x, WHOLE)
    parts = (cast(b, product(index(b, x, before, run), run), np.int32) for run in runs)
    total: Value = b.add(layers.Add(), *parts)
    return total


def _centred(b: Builder, weight: Value, zero: Value | None, trailing_axes: int) -> Any:
    offsets = b.known(zero or b.constant(0)).reshape(-1, *[1] * trailing_axes)
    return b.known(weight).astype(np.int16) - offsets


def _are_stored(weight: Value, zero: Value | None) -> bool:
    return is_constant(weight) and (zero is None or is_constant(zero))


def _matmul_sums(b: Builder, x: Value, w: Value, x_zero: Any, w_zero: Any) -> Value:
    def product(part: Value, run: list[Any]) -> Any:
        rows = w if run is WHOLE else index(b, w, run)
        return b.add(layers.MatMul(), part, dequantized(b, rows, None, w_zero, axis=-1))

    runs = None
    if _are_stored(w, w_zero) and len(w.shape or ()) == 2:
        runs = _exact_runs(_centred(b, w, w_zero, 0).T[..., None], _MOST_RUNS)
    return _sums(b, dequantized(b, x, None, x_zero, axis=-2), runs, product, "...")


def _conv_sums(b: Builder, x: Value, w: Value, x_zero: Any, w_zero: Any, **window: Any) -> Value:
    def product(part: Value, run: list[Any]) -> Any:
        filters = w if run is WHOLE else index(b, w, WHOLE, run)
        return call(conv, b, part, dequantized(b, filters, None, w_zero, axis=0), None, **window)

    runs = None
    if _are_stored(w, w_zero):
        weights = _centred(b, w, w_zero, len(w.shape or ()) - 1)
        most = _MOST_RUNS if window.get("group", 1) == 1 else 1
        runs = _exact_runs(weights.reshape(*weights.shape[:2], -1), most)
    return _sums(b, dequantized(b, x, None, x_zero), runs, product, WHOLE)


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
