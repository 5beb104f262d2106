"""The normalisations, and the softmaxes."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    Rules,
    cast,
    choice,
    dtype,
    number,
    reshape,
    size,
    sizes,
)
from planer_onnx._converters.shapes import flatten

rules = Rules()


@rules("BatchNormalization")
def batchnorm(
    b: Builder,
    X: Value,
    scale: Value,
    B: Value,
    epsilon: float,
    momentum: float,
    mean: Any = None,
    var: Any = None,
    input_mean: Any = None,
    input_var: Any = None,
) -> Any:
    if any(value.name for value in b.node.outputs[1:]):
        raise UnsupportedError("it is in training mode, and Planer does inference only")
    weights = {"weight": scale, "bias": B, "mean": mean or input_mean, "variance": var or input_var}
    # An input of one axis has one channel.
    may_be_vector = len(X.shape) == 1 if X.shape is not None else scale.shape == (1,)
    x = reshape(b, X, [-1, 1]) if may_be_vector else X
    y = b.add(layers.BatchNorm, x, weights=weights, channels=size(b, scale, 0), eps=epsilon)
    return reshape(b, y, sizes(b, X)) if may_be_vector else y


@rules("InstanceNormalization")
def instancenorm(b: Builder, input: Value, scale: Value, B: Value, epsilon: float) -> Any:
    weights, channels = {"weight": scale, "bias": B}, size(b, scale, 0)
    return b.add(layers.InstanceNorm, input, weights=weights, channels=channels, eps=epsilon)


@rules("GroupNormalization")
def groupnorm(
    b: Builder,
    X: Value,
    scale: Value,
    bias: Value,
    num_groups: int,
    epsilon: float,
    opset: int,
    stash_type: int = 1,
) -> Any:
    if opset < 21:  # one scale and bias for each group, not for each channel
        width = b.add(layers.Div("floor"), size(b, X, 1), size(b, scale, 0))
        scale, bias = (b.add(layers.Repeat, v, repeats=width, axis=0) for v in (scale, bias))
    weights, channels = {"weight": scale, "bias": bias}, size(b, scale, 0)
    return b.add(
        layers.GroupNorm, X, weights=weights, groups=num_groups, channels=channels, eps=epsilon
    )


def _normalised_shape(
    b: Builder, x: Value, axis: int, weight: Value, bias: Value | None
) -> tuple[Any, bool]:
    """A norm's `shape`, and whether the weights surely have it and are not merely broadcast."""
    if axis >= 0 and x.shape is None:
        return sizes(b, x, axis), False
    count, array = -axis if axis < 0 else len(x.shape or ()) - axis, weight.constant
    if array is None or array.ndim != count or 1 in array.shape or array.dtype != np.float32:
        return [None] * count, False
    fits = bias is None or (bias.constant is not None and bias.shape == array.shape)
    return (list(array.shape), True) if fits else ([None] * count, False)


def layernorm_over(
    b: Builder,
    x: Value,
    gain: Value,
    shift: Value | None,
    axis: int,
    epsilon: float,
    statistics: bool = False,
) -> list[Value]:
    """The layer norm over the axes from `axis` on, and with `statistics` its two moments."""
    shape, affine = _normalised_shape(b, x, axis, gain, shift)
    results = b.add(
        layers.LayerNorm,
        x,
        weights={"weight": gain, "bias": shift} if affine else None,
        outputs=3 if statistics else 1,
        shape=shape,
        eps=epsilon,
        affine=affine,
        bias=shift is not None,
        statistics=statistics,
    )
    y, *moments = results if statistics else [results]
    if not affine:
        y = b.add(layers.Mul(), y, gain)
        y = y if shift is None else b.add(layers.Add(), y, shift)
    return [y, *(cast(b, moment, np.float32) for moment in moments)]


@rules("LayerNormalization")
def layernorm(
    b: Builder, X: Value, Scale: Value, B: Value | None, axis: int, epsilon: float, stash_type: int
) -> Any:
    statistics = any(b.source.consumers(value) for value in b.node.outputs[1:])
    return layernorm_over(b, X, Scale, B, axis, epsilon, statistics)


@rules("RMSNormalization")
def rmsnorm(b: Builder, X: Value, scale: Value, axis: int, epsilon: float, stash_type: int) -> Any:
    shape, affine = _normalised_shape(b, X, axis, scale, None)
    weights = {"weight": scale} if affine else None
    y = b.add(layers.RMSNorm, X, weights=weights, shape=shape, eps=epsilon, affine=affine)
    y.dtype = y.dtype or X.dtype
    y = cast(b, y, dtype(scale))
    return y if affine else b.add(layers.Mul(), y, scale)


@rules("MeanVarianceNormalization")
def mean_variance_norm(b: Builder, X: Value, axes: list[int], epsilon: float = 1e-9) -> Any:
    """ONNX's own definition takes E[x^2] - E[x]^2, which cancels where x is far from zero."""

    def mean(values: Value) -> Any:
        return b.add(layers.Reduce("mean", axes or None, keepdims=True), values)

    wide = np.promote_types(dtype(X), np.float32)
    y = cast(b, X, wide)
    for _ in range(2):  # the second pass takes out the rounding of the first
        y = b.add(layers.Sub(), y, mean(y))
    deviation = b.add(layers.Unary("sqrt"), mean(b.add(layers.Unary("square"), y)))
    y = b.add(layers.Div(), y, b.add(layers.Add(), deviation, b.constant(epsilon, wide)))
    return y if wide == X.dtype else cast(b, y, X.dtype)


@rules("LRN")
def lrn(b: Builder, X: Value, alpha: float, beta: float, bias: float, size: int) -> Any:
    return b.add(layers.LRN(size, alpha, beta, bias, before=(size - 1) // 2), X)


@rules("LpNormalization")
def lpnorm(b: Builder, input: Value, axis: int, p: int) -> Any:
    norm = b.add(layers.Reduce(choice({1: "l1", 2: "l2"}, p, "p"), axis, keepdims=True), input)
    is_zero = b.add(layers.Compare("eq"), norm, number(b, 0, input))
    return b.add(layers.Div(), input, b.add(layers.Where(), is_zero, number(b, 1, input), norm))


@rules("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Builder, input: Value, axis: int, opset: int) -> Any:
    def along(x: Value, axis: int) -> Any:
        if b.node.op != "onnx::Hardmax":
            return b.add(layers.LogSoftmax(axis) if "Log" in b.node.op else layers.Softmax(axis), x)
        zeros = b.add(layers.Full, shape=sizes(b, x), dtype=dtype(input).name)
        first = b.add(layers.ArgMax(axis, keepdims=True), x)
        return b.add(layers.Scatter(axis), zeros, first, number(b, 1, input))

    if opset >= 13 or axis == -1 or (input.shape is not None and axis == len(input.shape) - 1):
        return along(input, axis)
    # Before opset 13 the op spans all axes from `axis` on.
    return reshape(b, along(flatten(b, input, axis), -1), sizes(b, input))
