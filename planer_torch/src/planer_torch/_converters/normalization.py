"""Normalisation"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Size,
    aten,
    axis_of,
    filled,
    is_used,
    op_name,
    rank,
    reshaped,
    size,
    term,
)


def _affine(
    builder: Builder, shape: Sequence[Size], weight: Value | None, bias: Value | None
) -> dict[str, Value]:
    """Both weights, of which ATen lets either be absent."""
    return {
        "weight": weight or filled(builder, shape, 1, np.float32),
        "bias": bias or filled(builder, shape, 0, np.float32),
    }


def _per_channel(builder: Builder, weight: Value | None, bias: Value | None) -> dict[str, Any]:
    """The arguments of a layer that may have a weight and a bias for each channel."""
    given = weight or bias
    if given is None:
        return {"channels": None, "affine": False}
    channels = size(builder, given, 0)
    return {"channels": channels, "weights": _affine(builder, [channels], weight, bias)}


def _by_batch_statistics(
    builder: Builder, input: Value, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    x, axes = term(builder, input), [0, *range(2, rank(input))]
    y = (x - x.reduce("mean", axes, True)) * (x.reduce("var", axes, True) + eps).call("rsqrt")
    column = [-1] + [1] * (rank(input) - 2)
    if weight is not None:
        y *= reshaped(builder, weight, column)
    if bias is not None:
        y += reshaped(builder, bias, column)
    return y.value


@aten(
    "batch_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "_batch_norm_no_update",
)
def batch_norm(
    builder: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
    momentum: Any = None,  # only moves the running statistics
) -> Any:
    if training or running_mean is None:
        return _by_batch_statistics(builder, input, weight, bias, eps)
    channels = size(builder, running_mean, 0)
    statistics = {"mean": running_mean, "variance": running_var}
    weights = {**_affine(builder, [channels], weight, bias), **statistics}
    return builder.add(layers.BatchNorm, input, channels=channels, eps=eps, weights=weights)


@aten("instance_norm")
def instance_norm(
    builder: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    momentum: Any,
    eps: float,
) -> Any:
    if not use_input_stats:
        return batch_norm.function(builder, input, weight, bias, eps, running_mean, running_var)
    return builder.add(layers.InstanceNorm, input, eps=eps, **_per_channel(builder, weight, bias))


@aten("group_norm", "native_group_norm")
def group_norm(
    builder: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    num_groups: Size | None = None,
    group: Size | None = None,
    N: Any = None,  # these three repeat the input's shape
    C: Any = None,
    HxW: Any = None,
) -> Any:
    scaling = _per_channel(builder, weight, bias)
    return builder.add(layers.GroupNorm, input, groups=num_groups or group, eps=eps, **scaling)


def _fixed_only(shape: Sequence[Size]) -> list[int | None]:
    return [None if isinstance(entry, Value) else entry for entry in shape]


@aten("layer_norm", "native_layer_norm")
def layer_norm(
    builder: Builder,
    input: Value,
    normalized_shape: list[Size],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Any:
    options: dict[str, Any] = {"shape": _fixed_only(normalized_shape), "affine": False}
    if weight or bias:
        weights = {**_affine(builder, normalized_shape, weight, bias), "bias": bias}
        options = {"shape": normalized_shape, "bias": bias is not None, "weights": weights}
    if is_used(builder, 1) or is_used(builder, 2):
        options.update(statistics=True, outputs=3)
    return builder.add(layers.LayerNorm, input, eps=eps, **options)


@aten("rms_norm", "_fused_rms_norm")
def rms_norm(
    builder: Builder,
    input: Value,
    normalized_shape: list[Size],
    weight: Value | None,
    eps: float | None,
) -> Any:
    return builder.add(
        layers.RMSNorm,
        input,
        shape=normalized_shape,
        eps=eps,
        affine=weight is not None,
        weights={"weight": weight},
    )


@aten("_weight_norm", "_weight_norm_interface")
def weight_norm(builder: Builder, v: Value, g: Value, dim: int) -> Value:
    # To `_weight_norm`, -1 means the norm of the whole tensor, and not the last axis.
    whole = dim == -1 and op_name(builder) == "_weight_norm"
    axes = [axis for axis in range(rank(v)) if whole or axis != axis_of(v, dim)]
    direction = term(builder, v)
    return (direction * (term(builder, g) / direction.reduce("l2", axes, True))).value
