"""Activations"""

from __future__ import annotations

import math
from typing import Any

import planer_layers_basic as layers
from planer_core import Layer, UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Scalar,
    aten,
    axis_of,
    literal,
    op_name,
    rank,
    reshaped,
    result_dtype,
    size,
    term,
)

_WITHOUT_ARGUMENTS: dict[str, type[Layer]] = {
    "relu": layers.ReLU,
    "sigmoid": layers.Sigmoid,
    "special_expit": layers.Sigmoid,
    "tanh": layers.Tanh,
    "silu": layers.SiLU,
    "hardswish": layers.HardSwish,
    "hardsigmoid": layers.HardSigmoid,
    "mish": layers.Mish,
}
_SELU = {"alpha": 1.6732632423543772, "scale": 1.0507009873554805}


@aten(*_WITHOUT_ARGUMENTS)
def activation(builder: Builder, input: Value) -> Value:
    return term(builder, input).apply(_WITHOUT_ARGUMENTS[op_name(builder)]).value


@aten("leaky_relu")
def leaky_relu(builder: Builder, input: Value, negative_slope: Scalar) -> Any:
    return builder.add(layers.LeakyReLU, input, slope=negative_slope)


@aten("rrelu", "rrelu_with_noise", "rrelu_with_noise_functional")
def rrelu(
    builder: Builder, input: Value, lower: float, upper: float, training: bool, noise: Any = None
) -> Any:
    if training:
        raise UnsupportedError("its slopes are random in training mode")
    return builder.add(layers.LeakyReLU, input, slope=(lower + upper) / 2), noise


@aten("prelu", "_prelu_kernel")
def prelu(builder: Builder, input: Value, weight: Value) -> Any:
    if op_name(builder) == "prelu":
        weight = reshaped(builder, weight, [-1] if rank(input) else [])
        if rank(input) > 1:
            channels = size(builder, weight, 0)
            return builder.add(layers.PReLU, input, channels=channels, weights={"weight": weight})
    x = term(builder, input)
    return x.replaced(x.test("lt", 0), x * weight).value


@aten("clamp", "clip", "clamp_min", "clamp_max")
def clamp(
    builder: Builder, input: Scalar, min: Scalar | None = None, max: Scalar | None = None
) -> Value:
    x, bounds = term(builder, input), [literal(min), literal(max)]
    if any(isinstance(bound, Value) or bound != bound for bound in bounds):  # tensors and NaN
        for function, bound in zip(("maximum", "minimum"), bounds, strict=True):
            x = x if bound is None else x.call(function, bound)
        return x.value
    number = float if result_dtype(builder).kind == "f" else int
    low, high = (None if bound is None else number(bound) for bound in bounds)
    return x.apply(layers.Clip, low=low, high=high).value


@aten("hardtanh", "relu6")
def hardtanh(builder: Builder, input: Value, min_val: Scalar = 0, max_val: Scalar = 6) -> Any:
    return clamp.function(builder, input, min_val, max_val)


@aten("gelu")
def gelu(builder: Builder, input: Value, approximate: str) -> Any:
    return builder.add(layers.GELU, input, approximate=approximate)


@aten("elu")
def elu(builder: Builder, input: Value, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Any:
    return builder.add(layers.ELU, input, alpha=alpha, scale=scale, input_scale=input_scale)


@aten("selu")
def selu(builder: Builder, input: Value) -> Any:
    return builder.add(layers.ELU(**_SELU), input)


@aten("celu")
def celu(builder: Builder, input: Value, alpha: float) -> Any:
    return builder.add(layers.ELU, input, alpha=alpha, input_scale=1 / alpha)


@aten("softplus")
def softplus(builder: Builder, input: Value, beta: Scalar, threshold: Scalar) -> Any:
    return builder.add(layers.Softplus, input, beta=beta, threshold=threshold)


@aten("threshold")
def threshold(builder: Builder, input: Value, threshold: Scalar, value: Scalar) -> Any:
    if result_dtype(builder).kind == "f":
        return builder.add(layers.Threshold, input, threshold=threshold, value=value)
    x = term(builder, input)
    return x.replaced(x.test("le", threshold), value).value


@aten("hardshrink", "softshrink")
def shrink(builder: Builder, input: Value, lambd: Scalar) -> Any:
    bias = lambd if op_name(builder) == "softshrink" else 0.0
    return builder.add(layers.Shrink, input, threshold=lambd, bias=bias)


@aten("log_sigmoid", "log_sigmoid_forward")
def log_sigmoid(builder: Builder, input: Value) -> Value:
    return term(builder, input).call("logsigmoid").value


@aten("glu")
def glu(builder: Builder, input: Value, dim: int) -> Any:
    values, gates = builder.add(layers.Split, input, axis=dim, count=2, outputs=2)
    return builder.add(layers.Mul, values, builder.add(layers.Sigmoid, gates))


@aten(
    "softmax", "_softmax", "_safe_softmax", "special_softmax",
    "log_softmax", "_log_softmax", "special_log_softmax",
)  # fmt: skip
def softmax(
    builder: Builder, input: Value, dim: int, dtype: Any = None, half_to_float: bool = False
) -> Value:
    layer = layers.LogSoftmax if "log" in op_name(builder) else layers.Softmax
    x = term(builder, input)
    if rank(input) == 0:
        row = x.apply(layers.Reshape, shape=[1]).apply(layer)
        return reshaped(builder, row.value, [])
    y = x.apply(layer, axis=axis_of(input, dim))
    if op_name(builder) == "_safe_softmax":  # a row that is masked throughout gives zeros
        y = y.replaced(x.reduce("max", dim, True).test("eq", -math.inf), 0)
    return y.value
