"""What exporters spell out in several ops, and Planer has as one layer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Builder, Capture, OneOf, Op, Value
from planer_onnx._converters.common import Rules, is_constant

rules = Rules()

x = Capture("x")


def _number(name: str, wanted: float) -> Capture:
    """A constant of one element. Some exporters give it axes, or round it to seven digits."""

    def fits(given: Any) -> bool:
        if is_constant(given) and given.constant.size == 1 and given.dtype.kind == "f":
            given = given.constant.item()
        return isinstance(given, float) and math.isclose(given, wanted, rel_tol=2e-6)

    return Capture(name, fits)


def _add(first: Any, second: Any) -> Op:
    return Op("onnx::Add", first, second).either_order()


def _mul(first: Any, second: Any) -> Op:
    return Op("onnx::Mul", first, second).either_order()


def _scalings(name: str, operand: Any, factor: float) -> list[Op]:
    divided = Op("onnx::Div", operand, _number(name, 1 / factor))
    return [_mul(operand, _number(name, factor)), divided]


def _gated(gate: Any, factor: float) -> list[Op]:
    """x * gate * factor, in each way of bracketing it."""
    return [
        *_scalings("factor", _mul(x, gate), factor),
        _mul(x, OneOf(*_scalings("factor", gate, factor))),
        _mul(OneOf(*_scalings("factor", x, factor)), gate),
    ]


def _keeps_rank(x: Value, constants: Any) -> bool:
    """False if a constant's own axes could add to those of x, by broadcasting."""
    ranks = [len(item.shape or ()) for item in constants if isinstance(item, Value)]
    return max(ranks, default=0) <= len(x.shape or ())


def _activation(name: str, patterns: list[Op], layer: Any, **arguments: Any) -> None:
    @rules(*patterns, name=name)
    def convert(b: Builder, x: Value, **constants: Any) -> Any:
        return b.add(layer, x, **arguments) if _keeps_rank(x, constants.values()) else None


_one = _number("one", 1.0)
_erf = Op("onnx::Erf", OneOf(*_scalings("root", x, math.sqrt(0.5))))
_cube = OneOf(Op("onnx::Pow", x, _number("three", 3.0)), _mul(x, _mul(x, x)))
_cubic = _add(x, _mul(_cube, _number("cubic", 0.044715)))
_tanh = Op("onnx::Tanh", _mul(_cubic, _number("root", math.sqrt(2 / math.pi))))
_relu6 = Op(
    "onnx::Clip", _add(x, _number("three", 3.0)), min=_number("low", 0.0), max=_number("high", 6.0)
)
_hard_sigmoid = Op("onnx::HardSigmoid", x, alpha=_number("alpha", 1 / 6), beta=0.5)

_activation("spelled_silu", [_mul(x, Op("onnx::Sigmoid", OneOf(x, _mul(x, _one))))], layers.SiLU)
_activation("spelled_mish", [_mul(x, Op("onnx::Tanh", Op("onnx::Softplus", x)))], layers.Mish)
_activation("spelled_gelu", _gated(_add(_erf, _one), 0.5), layers.GELU)
_activation("spelled_tanh_gelu", _gated(_add(_tanh, _one), 0.5), layers.GELU, approximate="tanh")
_activation("spelled_hardswish", [_mul(x, _hard_sigmoid), *_gated(_relu6, 1 / 6)], layers.HardSwish)

_centred = Op("onnx::Sub", x, Op("onnx::ReduceMean", x, axes=Capture("axes")))
_square = OneOf(Op("onnx::Pow", _centred, _number("two", 2.0)), Op("onnx::Mul", _centred, _centred))
_variance = Op("onnx::ReduceMean", _square, axes=Capture("same_axes"))
_deviation = Op("onnx::Sqrt", _add(_variance, Capture("eps", is_constant)))
_normalised = Op("onnx::Div", _centred, _deviation)
_affine = _add(_mul(_normalised, Capture("weight", is_constant)), Capture("bias", is_constant))


@rules(_affine, _normalised)
def spelled_layernorm(
    b: Builder,
    x: Value,
    axes: Any,
    same_axes: Any,
    eps: Value,
    two: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
) -> Any:
    count, epsilon = _trailing_count(b, x, axes), b.known(eps)
    if not count or count != _trailing_count(b, x, same_axes) or x.dtype != np.float32:
        return None
    if epsilon.size != 1 or not _keeps_rank(x, (eps, two)):
        return None
    if weight is None or bias is None:
        return b.add(layers.LayerNorm([None] * count, epsilon.item(), affine=False), x)
    shape = b.known(weight).shape
    if len(shape) != count or 1 in shape or bias.shape != shape:
        return None
    layer = layers.LayerNorm(list(shape), epsilon.item())
    return b.add(layer, x, weights={"weight": weight, "bias": bias})


def _trailing_count(b: Builder, x: Value, axes: Any) -> int:
    """How many axes these are, if they are the last ones of x; otherwise 0."""
    listed = _listed(b, axes)
    from_end = sorted(axis if axis < 0 else axis - len(x.shape or ()) for axis in listed)
    return len(listed) if from_end == list(range(-len(listed), 0)) else 0


_shifted = Op("onnx::Sub", x, Op("onnx::ReduceMax", x, axes=Capture("axes")))
_exponentials = Op("onnx::Exp", _shifted)
_total = Op("onnx::ReduceSum", _exponentials, axes=Capture("same_axes"))


@rules(Op("onnx::Div", _exponentials, _total), Op("onnx::Sub", _shifted, Op("onnx::Log", _total)))
def spelled_softmax(b: Builder, x: Value, axes: Any, same_axes: Any) -> Any:
    listed = _listed(b, axes)
    if len(listed) != 1 or listed != _listed(b, same_axes):
        return None
    return b.add(
        layers.Softmax if b.node.op == "onnx::Div" else layers.LogSoftmax, x, axis=listed[0]
    )


def _listed(b: Builder, axes: Any) -> list[int]:
    return [] if axes is None else [int(axis) for axis in np.ravel(b.known(axes))]
