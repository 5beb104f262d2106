"""Arithmetic"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Scalar,
    Term,
    as_result,
    aten,
    axis_of,
    cast,
    literal,
    op_name,
    rank,
    result_dtype,
    term,
)

_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_UNARY = {
    **{
        name: name
        for name in (
            "abs", "sign", "floor", "ceil", "trunc", "frac", "square", "sqrt", "rsqrt",
            "reciprocal", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p",
            "sin", "cos", "tan", "sinh", "cosh", "erf", "erfc",
        )
    },
    **{f"{prefix}{name}": f"a{name}" for name in _INVERSES for prefix in ("a", "arc")},
    **{f"special_{name}": name for name in ("erf", "erfc", "exp2", "expm1", "log1p")},
    "absolute": "abs",
    "fix": "trunc",
    "sgn": "sign",
    "bitwise_not": "invert",
}  # fmt: skip
_BINARY = {
    **{
        name: name
        for name in (
            "maximum", "minimum", "atan2", "hypot", "copysign", "logaddexp",
            "bitwise_and", "bitwise_or", "bitwise_xor",
        )
    },
    "arctan2": "atan2",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "__lshift__": "left_shift",
    "__rshift__": "right_shift",
}  # fmt: skip


@aten("to")
def to(builder: Builder, input: Scalar, dtype: Any) -> Value:
    return cast(builder, input, result_dtype(builder))


@aten("add")
def add(builder: Builder, input: Scalar, other: Scalar, alpha: Scalar = 1) -> Value:
    return (term(builder, input) + term(builder, other).scaled(alpha)).value


@aten("sub", "subtract", "rsub")
def subtract(builder: Builder, input: Scalar, other: Scalar, alpha: Scalar = 1) -> Value:
    if op_name(builder) == "rsub":
        input, other = other, input
    return (term(builder, input) - term(builder, other).scaled(alpha)).value


def _scales_half(builder: Builder, factor: Scalar) -> bool:
    """PyTorch does not round a lone factor of a float16 tensor, such as a size, to float16."""
    return result_dtype(builder) == np.float16 and not (isinstance(factor, Value) and rank(factor))


@aten("mul", "multiply")
def multiply(builder: Builder, input: Scalar, other: Scalar) -> Value:
    if _scales_half(builder, other):
        return term(builder, (Term(builder, input, np.float32) * other).value).value
    return (term(builder, input) * other).value


@aten("div", "divide", "true_divide", "floor_divide")
def divide(builder: Builder, input: Scalar, other: Scalar, rounding_mode: str | None = None) -> Any:
    rounding = "floor" if op_name(builder) == "floor_divide" else rounding_mode
    if rounding is None and _scales_half(builder, other):
        return term(builder, (Term(builder, input, np.float32) / other).value).value
    return builder.add(layers.Div(rounding), *as_result(builder, input, other))


@aten("remainder", "fmod")
def remainder(builder: Builder, input: Scalar, other: Scalar) -> Any:
    rounding = "trunc" if op_name(builder) == "fmod" else "floor"
    return builder.add(layers.Mod(rounding), *as_result(builder, input, other))


@aten("pow", "float_power")
def power(builder: Builder, input: Scalar, exponent: Scalar) -> Value:
    base = term(builder, input)
    return (base.call("square") if literal(exponent) == 2 else base**exponent).value


@aten("neg", "negative")
def negate(builder: Builder, input: Scalar) -> Value:
    return term(builder, input).apply(layers.Neg).value


@aten(*_UNARY)
def unary(builder: Builder, input: Scalar) -> Value:
    return term(builder, input).call(_UNARY[op_name(builder)]).value


@aten(*_BINARY)
def binary(builder: Builder, input: Scalar, other: Scalar) -> Value:
    return term(builder, input).call(_BINARY[op_name(builder)], other).value


@aten("round", "special_round")
def rounding(builder: Builder, input: Scalar, decimals: int = 0) -> Value:
    x, factor = term(builder, input), 10.0 ** abs(decimals)
    if decimals > 0:
        return ((x * factor).call("round") / factor).value
    return ((x / factor).call("round") * factor if decimals else x.call("round")).value


@aten("fmax", "fmin")
def extreme_number(builder: Builder, input: Value, other: Value) -> Value:
    a, b = term(builder, input), term(builder, other)
    both = a.call("maximum" if op_name(builder) == "fmax" else "minimum", b)
    return both.replaced(a.test("isnan"), b).replaced(b.test("isnan"), a).value


@aten("addcmul", "addcdiv")
def add_scaled(
    builder: Builder, input: Value, tensor1: Value, tensor2: Value, value: Scalar
) -> Value:
    scaled = term(builder, tensor1).scaled(value)
    change = scaled * tensor2 if op_name(builder) == "addcmul" else scaled / tensor2
    return (change + input).value


@aten("lerp")
def lerp(builder: Builder, input: Value, end: Value, weight: Scalar) -> Value:
    return ((term(builder, end) - input) * weight + input).value


@aten("deg2rad", "rad2deg")
def angle_units(builder: Builder, input: Value) -> Value:
    factor = math.pi / 180 if op_name(builder) == "deg2rad" else 180 / math.pi
    return (term(builder, input) * factor).value


@aten("ldexp")
def ldexp(builder: Builder, input: Value, other: Value) -> Value:
    return (term(builder, other).call("exp2") * input).value


@aten("logit", "special_logit")
def logit(builder: Builder, input: Value, eps: float | None) -> Value:
    x = term(builder, input)
    if eps is not None and eps >= 0:
        x = x.apply(layers.Clip, low=eps, high=1 - eps)
    return (x / (1 - x)).call("log").value


@aten("sinc", "special_sinc")
def sinc(builder: Builder, input: Value) -> Value:
    angle = term(builder, input) * math.pi
    return (angle.call("sin") / angle).replaced(angle.test("eq", 0), 1).value


@aten("xlogy", "special_xlogy")
def xlogy(builder: Builder, input: Scalar, other: Scalar) -> Value:
    x, y = term(builder, input), term(builder, other)
    return (x * y.call("log")).replaced(x.test("eq", 0), 0).replaced(y.test("isnan"), y).value


@aten("heaviside")
def heaviside(builder: Builder, input: Value, values: Value) -> Value:
    x = term(builder, input)
    return term(builder, x.test("gt", 0)).replaced(x.test("eq", 0), values).value


@aten("nan_to_num")
def nan_to_num(
    builder: Builder, input: Value, nan: Scalar | None, posinf: Scalar | None, neginf: Scalar | None
) -> Value:
    dtype = result_dtype(builder)
    if dtype.kind != "f":
        return input
    x = y = Term(builder, input, dtype)
    largest = float(np.finfo(dtype).max)
    for test, given, default in (
        ("isnan", nan, 0),
        ("isposinf", posinf, largest),
        ("isneginf", neginf, -largest),
    ):
        y = y.replaced(x.test(test), default if given is None else given)
    return y.value


@aten(
    "fake_quantize_per_tensor_affine",
    "fake_quantize_per_tensor_affine_cachemask",
    "fake_quantize_per_channel_affine",
    "fake_quantize_per_channel_affine_cachemask",
)
def fake_quantize(
    builder: Builder,
    input: Value,
    scale: Scalar,
    zero_point: Scalar,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
) -> Value:
    step, zero = term(builder, scale), term(builder, zero_point)
    if axis is not None:
        column = [-1] + [1] * (rank(input) - 1 - axis_of(input, axis))
        step, zero = (item.apply(layers.Reshape, shape=column) for item in (step, zero))
    levels = (step.call("reciprocal") * input).call("round") + zero
    return ((levels.apply(layers.Clip, low=quant_min, high=quant_max) - zero) * step).value
