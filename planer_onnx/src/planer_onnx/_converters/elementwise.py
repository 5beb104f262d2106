"""Activations, arithmetic, comparisons and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Layer, UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    Rules,
    cast,
    choice,
    dtype,
    keep_integers,
    number,
    scalar,
    sizes,
)
from planer_onnx._types import Type, computed_as, type_name

rules = Rules()

_FUNCTIONS = (
    *("Abs", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "Exp", "Expm1", "Log"),
    *("Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh"),
    *("Atanh", "Softsign", "IsNaN", "Not"),
)
_RELATIONS = {
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
}
_LOGIC = ("And", "Or", "Xor")
# On a CPU, ONNX Runtime has float16 forms of these. Any other op gets a value that was cast to
# float16 without its rounding, so that a width above 2048 stays what it is.
_KEEP_HALVES = {
    f"onnx::{op}"
    for op in (
        *("Cast", "Concat", "Split", "Slice", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
        *("Transpose", "Expand", "Gather", "GatherElements", "GatherND", "Compress"),
        *("ScatterElements", "ScatterND"),
    )
}

# Ops without attributes, each of which is one layer.
_PLAIN: dict[str, Callable[[], Layer]] = {
    "Relu": layers.ReLU,
    "Sigmoid": layers.Sigmoid,
    "Tanh": layers.Tanh,
    "HardSwish": layers.HardSwish,
    "Mish": layers.Mish,
    "Softplus": layers.Softplus,
    "Identity": layers.Identity,
    "Neg": layers.Neg,
    "Add": layers.Add,
    "Sub": layers.Sub,
    "Mul": layers.Mul,
    "Where": layers.Where,
    "BitwiseNot": partial(layers.Unary, "invert"),
    **{op: partial(layers.Unary, op.lower()) for op in _FUNCTIONS},
    **{op: partial(layers.Compare, relation) for op, relation in _RELATIONS.items()},
    **{op: partial(layers.Binary, op.lower()) for op in _LOGIC},
    **{f"Bitwise{op}": partial(layers.Binary, f"bitwise_{op.lower()}") for op in _LOGIC},
}


def _plain(make: Callable[[], Layer]) -> Callable[..., Any]:
    def convert(
        b: Builder,
        condition: Any = None,
        input: Any = None,
        A: Any = None,
        B: Any = None,
        X: Any = None,
        Y: Any = None,
    ) -> Any:
        return b.add(make(), *(v for v in (condition, input, A, B, X, Y) if v is not None))

    return convert


for _op, _make in _PLAIN.items():
    rules(_op, name=_op.lower())(_plain(_make))


@rules("Erf")
def erf(b: Builder, input: Value) -> Any:
    return keep_integers(b, b.add(layers.Unary("erf"), input), input)


@rules("Sign")
def sign(b: Builder, input: Value) -> Any:
    signs = b.add(layers.Unary("sign"), input)  # which, as in PyTorch, makes 0 of a NaN
    if dtype(input).kind != "f":
        return signs
    return b.add(layers.Where(), b.add(layers.Unary("isnan"), input), input, signs)


@rules("IsInf")
def isinf(b: Builder, X: Value, detect_negative: int, detect_positive: int) -> Any:
    if not (detect_negative or detect_positive):
        return b.add(layers.Full, shape=sizes(b, X), value=False, dtype="bool")
    sign = "" if detect_negative and detect_positive else "neg" if detect_negative else "pos"
    return b.add(layers.Unary(f"is{sign}inf"), X)


@rules("LeakyRelu")
def leakyrelu(b: Builder, X: Value, alpha: float) -> Any:
    return b.add(layers.LeakyReLU(alpha), X)


@rules("PRelu")
def prelu(b: Builder, X: Value, slope: Value) -> Any:
    slopes = slope.constant
    if slopes is not None and slopes.dtype == np.float32 and X.shape is not None:
        aligned = (1,) * (len(X.shape) - slopes.ndim) + slopes.shape
        if slopes.size == 1:
            return b.add(layers.LeakyReLU(slopes.item()), X)
        if aligned[1:2] == (slopes.size,):
            return b.add(layers.PReLU(slopes.size), X, weights={"weight": slopes.reshape(-1)})
    negative = b.add(layers.Compare("lt"), X, number(b, 0, slope))
    return b.add(layers.Where(), negative, b.add(layers.Mul(), X, slope), X)


@rules("Elu", "Selu")
def elu(b: Builder, X: Value, alpha: float, gamma: float = 1.0) -> Any:
    return b.add(layers.ELU(alpha, gamma), X)


@rules("Celu")
def celu(b: Builder, X: Value, alpha: float) -> Any:
    return b.add(layers.ELU(alpha, input_scale=1 / alpha), X)


@rules("Gelu")
def gelu(b: Builder, X: Value, approximate: str) -> Any:
    return b.add(layers.GELU(approximate), X)


@rules("Swish")
def swish(b: Builder, X: Value, alpha: float) -> Any:
    if alpha == 1:
        return b.add(layers.SiLU(), X)
    gate = b.add(layers.Sigmoid(), b.add(layers.Mul(), X, number(b, alpha, X)))
    return b.add(layers.Mul(), X, gate)


@rules("HardSigmoid")
def hardsigmoid(b: Builder, X: Value, alpha: float, beta: float) -> Any:
    return b.add(layers.HardSigmoid(alpha, beta), X)


@rules("ThresholdedRelu")
def thresholdedrelu(b: Builder, X: Value, alpha: float) -> Any:
    return b.add(layers.Threshold(alpha), X)


@rules("Shrink")
def shrink(b: Builder, input: Value, lambd: float, bias: float) -> Any:
    y = b.add(layers.Shrink(lambd, bias), input)
    is_number = b.add(layers.Compare("eq"), y, y)  # ONNX gives 0 for NaN, where PyTorch keeps it
    return keep_integers(b, b.add(layers.Where(), is_number, y, number(b, 0, input)), input)


@rules("Clip")
def clip(b: Builder, input: Value, min: Any, max: Any) -> Any:
    if min is None and max is None:
        return input
    return b.add(layers.Clip, input, low=scalar(b, min), high=scalar(b, max))


@rules("Div")
def div(b: Builder, A: Value, B: Value) -> Any:
    kind = dtype(B if A.dtype is None else A).kind
    return b.add(layers.Div(None if kind == "f" else "trunc"), A, B)


@rules("Mod")
def mod(b: Builder, A: Value, B: Value, fmod: int) -> Any:
    return b.add(layers.Mod("trunc" if fmod else "floor"), A, B)


@rules("Pow")
def power(b: Builder, X: Value, Y: Value) -> Any:
    base, exponent = dtype(X), dtype(Y)
    if base == exponent:
        return b.add(layers.Pow(), X, Y)
    # The result has the base's type. A fractional power of an integer is taken in double.
    work = base if base.kind == "f" else np.float64 if exponent.kind == "f" else np.int64
    result = b.add(layers.Pow(), cast(b, X, work), cast(b, Y, work))
    return keep_integers(b, result, X)


@rules("BitShift")
def bitshift(b: Builder, X: Value, Y: Value, direction: str) -> Any:
    shift = choice({"LEFT": "left_shift", "RIGHT": "right_shift"}, direction, "direction")
    return b.add(layers.Binary(shift), X, Y)


@rules("Sum", "Mean", "Max", "Min")
def combine(b: Builder, data_0: list[Value]) -> Any:
    op = b.node.op.removeprefix("onnx::")
    if len(data_0) == 1:
        return data_0[0]
    if op in ("Max", "Min"):
        return b.add(layers.Binary(f"{op.lower()}imum"), *data_0)
    total = b.add(layers.Add(), *data_0)
    return total if op == "Sum" else b.add(layers.Div(), total, number(b, len(data_0), data_0[0]))


def element_type(code: int) -> np.dtype[Any]:
    found = Type(code).dtype
    if found is None:
        raise UnsupportedError(f"NumPy has no {type_name(code)}" if code else "its type is unknown")
    return found


@rules("Cast")
def cast_to(b: Builder, input: Value, to: int, saturate: int = 1, round_mode: str = "") -> Any:
    # `saturate` and `round_mode` bear on 8-bit floats alone, which are refused.
    wanted = element_type(to)
    users = b.source.consumers(b.node.outputs[0])
    if wanted == np.float16 and not any(user and user.op in _KEEP_HALVES for user in users):
        return cast(b, input, np.float32)
    return cast(b, cast(b, input, wanted), computed_as(wanted))


@rules("planer::Convert")
def convert_half(b: Builder, input: Value, dtype: str) -> Any:
    return cast(b, input, dtype)


@rules("Dropout")
def dropout(
    b: Builder, data: Value, ratio: Any, opset: int, training_mode: Any = None, seed: Any = None
) -> Any:
    if training_mode is not None:
        drops = b.add(layers.Compare("ne"), 0.5 if ratio is None else ratio, 0.0)
        random = b.add(layers.Binary("and"), training_mode, drops)
        message = "Dropout is in training mode, and Planer does inference only"
        b.add(layers.Require(message), b.add(layers.Unary("not"), random), outputs=0)
    if len(b.node.outputs) == 1 or not b.source.consumers(b.node.outputs[1]):
        return data
    mask = "bool" if opset >= 10 else dtype(data).name
    return data, b.add(layers.Full, shape=sizes(b, data), value=1, dtype=mask)
