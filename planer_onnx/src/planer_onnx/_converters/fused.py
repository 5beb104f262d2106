"""The fused ops that ONNX Runtime's optimisers write, as the layers that they stand for.

Planning fuses those layers again, in its own way. The attention ops have a module of their own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Layer, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    Rules,
    call,
    cast,
    choice,
    index,
    moved_axes,
    size,
    sizes,
    swapped_last_axes,
    weight_size,
)
from planer_onnx._converters.convolution import conv
from planer_onnx._converters.elementwise import swish
from planer_onnx._converters.normalization import layernorm_over, rmsnorm
from planer_onnx._converters.products import gemm, matmul
from planer_onnx._converters.quantization import dequantized

rules = Rules()

_EPSILON = 1e-12
_ACTIVATIONS: dict[str | None, Callable[..., Layer]] = {
    None: layers.Identity,
    "Relu": layers.ReLU,
    "Sigmoid": layers.Sigmoid,
    "Tanh": layers.Tanh,
    "Clip": layers.Clip,
    "LeakyRelu": layers.LeakyReLU,
    "Elu": layers.ELU,
    "Selu": layers.ELU,
    "HardSigmoid": layers.HardSigmoid,
    "HardSwish": lambda *constants: layers.HardSwish(),
    "ThresholdedRelu": layers.Threshold,
    "Softplus": layers.Softplus,
    "Softsign": lambda: layers.Unary("softsign"),
}


def _plus(b: Builder, x: Value, *others: Value | None) -> Value:
    for other in filter(None, others):
        x = b.add(layers.Add(), x, other)
    return x


@rules.by_position("Gelu", "BiasGelu", "FastGelu")
def gelu_with_bias(b: Builder, x: Value, bias: Value | None = None) -> Any:
    return b.add(layers.GELU("tanh" if "Fast" in b.node.op else "none"), _plus(b, x, bias))


@rules.by_position("QuickGelu")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Any:
    return swish(b, x, alpha)


@rules.by_position("FusedConv")
def fused_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str | None = None,
    activation_params: Any = (),
    **window: Any,
) -> Any:
    layer = choice(_ACTIVATIONS, activation, "activation")(*activation_params)
    return b.add(layer, _plus(b, call(conv, b, x, weight, bias, **window), residual))


@rules.by_position("CausalConvWithState", ndim=1, channels_last=0, state_window=0)
def causal_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> Any:
    """A depthwise convolution of (batch, channels, length), and the inputs that it needs next."""
    if past:
        joined = b.add(layers.Concatenate(2), past, x)
    else:
        joined = b.add(layers.Pad, x, padding=[[(size(b, weight, 2) - 1) * dilation, 0]])
    y = call(conv, b, joined, weight, bias, group=weight_size(b, weight, 0), dilations=[dilation])
    functions = {"none": layers.Identity, "silu": layers.SiLU, "swish": layers.SiLU}
    y = b.add(choice(functions, activation, "activation")(), y)
    return y, index(b, joined, "...", [size(b, x, 2), None, None])


@rules.by_position("FusedGemm")
def fused_gemm(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Any:
    stated = [n for n in (activation_alpha, activation_beta, activation_gamma) if n is not None]
    layer = choice(_ACTIVATIONS, activation, "activation")(*stated)
    return b.add(layer, call(gemm, b, x, weight, bias, **attributes))


@rules.by_position("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    b: Builder,
    left: Value,
    right: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def arranged(x: Value, rows_first: int, transposed: int) -> Value:
        x = moved_axes(b, x, (1, -1), (0, 1), (-1, None)) if rows_first else x
        return swapped_last_axes(b, x) if transposed else x

    y = matmul(b, arranged(left, transBatchA, transA), arranged(right, transBatchB, transB))
    return y if alpha == 1 else b.add(layers.Mul(), y, alpha)


@rules.by_position("onnx::SimplifiedLayerNormalization")
def simplified_layernorm(
    b: Builder, x: Value, gain: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return rmsnorm(b, x, gain, axis, epsilon, stash_type)


@rules.by_position("SkipLayerNormalization")
def skip_layernorm(
    b: Builder,
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> Any:
    total = _plus(b, x, bias, skip)
    return layernorm_over(b, total, gain, shift, -1, epsilon)[0], None, None, total


@rules.by_position("SkipSimplifiedLayerNormalization")
def skip_rmsnorm(
    b: Builder, x: Value, skip: Value, gain: Value, bias: Any = None, *, epsilon: float = _EPSILON
) -> Any:
    total = _plus(b, x, bias, skip)
    total.dtype = gain.dtype
    return rmsnorm(b, total, gain, -1, epsilon, 1), None, None, total


@rules.by_position("EmbedLayerNormalization")
def embed_layernorm(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gain: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 0,  # says only whether the lengths are an output
) -> Any:
    position_ids = position_ids or b.add(layers.Arange, start=0, stop=size(b, ids, 1))
    lookups = (words, ids), (positions, position_ids), (segments, segment_ids)
    total = _plus(b, *(b.add(layers.Gather(), *lookup) for lookup in lookups if all(lookup)))
    if mask is None:
        lengths = b.add(layers.Full, shape=sizes(b, ids, 0, 1), dtype="int32")
    else:
        kept = b.add(layers.Compare("eq"), mask, 1)
        lengths = cast(b, b.add(layers.Reduce("sum", 1), kept), np.int32)
    return layernorm_over(b, total, gain, shift, -1, epsilon)[0], lengths, total


@rules.by_position("QEmbedLayerNormalization")
def quantized_embed_layernorm(
    b: Builder, ids: Value, segment_ids: Value | None, *others: Any, **attributes: Any
) -> Any:
    """After the ids come five tables, the mask, the tables' scales, and their zero points."""
    tables = zip(others[:5], others[6:11], others[11:], strict=True)
    floats = [table and dequantized(b, table, scale, zero) for table, scale, zero in tables]
    return call(embed_layernorm, b, ids, segment_ids, *floats, others[5], **attributes)
