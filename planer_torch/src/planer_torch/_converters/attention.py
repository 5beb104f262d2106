"""Attention"""

from __future__ import annotations

import math
from typing import Any

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import Scalar, Term, aten, dtype_of, is_used, picked, term
from planer_torch._converters.matrices import dense

_PADDING_MASK = 1  # ATen's `mask_type` for a mask of shape (batch, keys)


@aten("scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu")
def attention(
    builder: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    is_causal: bool,
    scale: Scalar | None,
    enable_gqa: bool = False,  # the layer groups heads whenever the keys have fewer
) -> Any:
    inputs = [query, key, value] if attn_mask is None else [query, key, value, attn_mask]
    return builder.add(layers.Attention, *inputs, scale=scale, causal=is_causal)


def _heads(
    builder: Builder, x: Value, part: int, width: int, count: int, weight: Value, bias: Value
) -> Value:
    """The queries (part 0), keys or values, as (batch, heads, length, features)."""
    rows = [part * width, (part + 1) * width, 1]
    x = dense(builder, x, picked(builder, weight, 0, rows), picked(builder, bias, 0, rows))
    x = builder.add(layers.Reshape([0, 0, count, width // count], copy_zeros=True), x)
    result: Value = builder.add(layers.Permute([0, 2, 1, 3]), x)
    return result


@aten("_native_multi_head_attention")
def multi_head_attention(
    builder: Builder,
    query: Value,
    key: Value,
    value: Value,
    embed_dim: int,
    num_head: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Value | None,
    mask_type: int | None,
    need_weights: bool = False,
    average_attn_weights: bool = True,
) -> Any:
    q, k, v = (
        _heads(builder, x, part, embed_dim, num_head, qkv_weight, qkv_bias)
        for part, x in enumerate((query, key, value))
    )
    allowed = []
    if mask is not None:  # this op reads every mask as boolean, with non-zero for "leave out"
        visible = Term(builder, mask, dtype_of(mask)).test("eq", 0)
        if mask_type == _PADDING_MASK:
            visible = builder.add(layers.Unsqueeze([1, 2]), visible)
        allowed = [visible]
    mixed = builder.add(
        layers.Permute([0, 2, 1, 3]), builder.add(layers.Attention, q, k, v, *allowed)
    )
    output = dense(builder, builder.add(layers.Flatten(2), mixed), proj_weight, proj_bias)
    if not (need_weights and is_used(builder, 1)):
        return output
    products = builder.add(layers.MatMul, q, builder.add(layers.Permute([0, 1, 3, 2]), k))
    scores = term(builder, products) / math.sqrt(embed_dim // num_head)
    for visible in allowed:
        scores = term(builder, -math.inf).replaced(visible, scores)
    weights = scores.apply(layers.Softmax)
    return output, (weights.reduce("mean", 1) if average_attn_weights else weights).value


@aten("_transformer_encoder_layer_fwd")
def encoder_layer(
    builder: Builder,
    src: Value,
    embed_dim: int,
    num_heads: int,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    mask: Value | None,
    mask_type: int | None,
    **weights: Value,
) -> Value:
    def attend(x: Value) -> Any:
        own = [weights[name] for name in ("qkv_weight", "qkv_bias", "proj_weight", "proj_bias")]
        return multi_head_attention.function(
            builder, x, x, x, embed_dim, num_heads, *own, mask, mask_type
        )

    def feed_forward(x: Value) -> Value:
        x = dense(builder, x, weights["ffn_weight_1"], weights["ffn_bias_1"])
        x = builder.add(layers.GELU if use_gelu else layers.ReLU, x)
        return dense(builder, x, weights["ffn_weight_2"], weights["ffn_bias_2"])

    def normalize(x: Value, number: int) -> Any:
        own = {name: weights[f"norm_{name}_{number}"] for name in ("weight", "bias")}
        return builder.add(layers.LayerNorm, x, shape=embed_dim, eps=eps, weights=own)

    x = src
    for number, block in enumerate((attend, feed_forward), 1):
        if norm_first:
            x = builder.add(layers.Add, x, block(normalize(x, number)))
        else:
            x = normalize(builder.add(layers.Add, x, block(x)), number)
    return x
