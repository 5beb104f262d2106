"""What exporters spell out in several ops, and Planer has as one layer."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Capture, OneOf, Op, Value
from planer_layers_basic.graphs import Builder
from planer_layers_basic.spelled import activation_converters
from planer_onnx._converters.common import Rules, is_constant


def _onnx(name: str, x: Any, *others: Any) -> Op:
    """ONNX's op for one step of a spelled-out activation."""
    if name == "relu6":
        return Op("onnx::Clip", x, min=others[0], max=others[1])
    if name == "hardsigmoid":
        return Op("onnx::HardSigmoid", x, alpha=others[0], beta=0.5)
    return Op(f"onnx::{name.capitalize()}", x, *others)


# `disable=` has always taken this rule as "spelled_hardswish" for ONNX files.
rules = Rules(
    dataclasses.replace(rule, name=rule.name.replace("hard_swish", "hardswish"))
    for rule in activation_converters(_onnx)
)


def _add(first: Any, second: Any) -> Op:
    return Op("onnx::Add", first, second).either_order()


x = Capture("x")
_two = Capture("two", lambda given: is_constant(given) and given.constant.ravel().tolist() == [2])
_centred = Op("onnx::Sub", x, Op("onnx::ReduceMean", x, axes=Capture("axes")))
_square = OneOf(Op("onnx::Pow", _centred, _two), Op("onnx::Mul", _centred, _centred))
_variance = Op("onnx::ReduceMean", _square, axes=Capture("same_axes"))
_deviation = Op("onnx::Sqrt", _add(_variance, Capture("eps", is_constant)))
_normalised = Op("onnx::Div", _centred, _deviation)
_scaled = Op("onnx::Mul", _normalised, Capture("weight", is_constant)).either_order()
_affine = _add(_scaled, Capture("bias", is_constant))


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
    if epsilon.size != 1 or any(len(c.shape or ()) > len(x.shape or ()) for c in (eps, two) if c):
        return None  # broadcasting would add a constant's axes to those of x
    if weight is None or bias is None:
        return b.add(layers.LayerNorm([None] * count, epsilon.item(), affine=False), x)
    shape = b.known(weight).shape
    if len(shape) != count or 1 in shape or bias.shape != shape:
        return None
    if (x.shape or ())[-count:] != shape:
        # The gain may widen an axis of size 1. Widening x first changes neither of its moments.
        x = b.add(layers.Expand(shape), x)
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
