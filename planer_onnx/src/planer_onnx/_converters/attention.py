"""ONNX Runtime's attention ops, with what they compute on a CPU, and rotary embeddings.

Inputs are (batch, length, features), and caches are (batch, heads, length, size).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    WHOLE,
    Rules,
    assumed_rank,
    call,
    cast,
    index,
    positions,
    reshape,
    size,
    sizes,
)
from planer_onnx._converters.integer_products import matmul_to_float
from planer_onnx._converters.products import matmul

rules = Rules()

_MASKED = -10000.0


def _by_head(b: Builder, x: Value, heads: Any, each: Any = -1) -> Any:
    split = b.add(layers.Reshape, x, shape=[0, 0, heads, each], copy_zeros=True)
    return b.add(layers.Permute([0, 2, 1, 3]), split)


def _by_position(b: Builder, x: Value) -> Any:
    return b.add(layers.Reshape([0, 0, -1], True), b.add(layers.Permute([0, 2, 1, 3]), x))


def _features(b: Builder, x: Value, start: Any, stop: Any) -> Value:
    return index(b, x, "...", [start, stop, None])


def _padding_bias(b: Builder, mask: Value, keys: Value, masked: float) -> Any:
    """What a mask adds to the scores. A vector has each sample's end, and then maybe its start."""
    rank = assumed_rank(b, mask, 2)
    if rank == 1:
        bounds = reshape(b, mask, [-1, size(b, keys, 0), 1, 1, 1])
        is_plain = b.add(layers.Compare("le"), size(b, bounds, 0), 2)
        b.add(
            layers.Require(f"the mask of {b.node.name!r} is packed for a GPU"), is_plain, outputs=0
        )
        places = positions(b, size(b, keys, 2), 0)
        kept = b.add(layers.Compare("lt"), places, index(b, bounds, 0))
        start = b.add(layers.Reduce("sum", 0), index(b, bounds, [1, 2, None]))
        kept = b.add(layers.Binary("and"), kept, b.add(layers.Compare("ge"), places, start))
    elif rank in (2, 3):
        kept = b.add(layers.Compare("gt"), b.add(layers.Unsqueeze([1, 2][: 4 - rank]), mask), 0)
    else:
        raise UnsupportedError(f"does not handle a mask of {rank} axes")
    return b.add(layers.Where(), kept, 0.0, masked)


def _attend(
    b: Builder,
    projections: list[Value],
    past: list[Value],
    mask: Value | None,
    bias: Value | None,
    key_per_query: bool,
    /,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
) -> tuple[Value, Value, Value]:
    """From queries, keys and values by head: the result, and the keys and values with the past."""
    q, k, v = projections
    if past:
        k, v = (b.add(layers.Concatenate(2), *pair) for pair in zip(past, (k, v), strict=True))
    if mask is not None:
        padding = _padding_bias(b, mask, k, mask_filter_value)
        bias = b.add(layers.Add(), bias, padding) if bias else padding
    causal = bool(unidirectional and key_per_query and not past)
    if unidirectional and not causal:
        queries = positions(b, size(b, q, 2), 1)
        own = b.add(layers.Add(), queries, size(b, past[0], 2) if past else 0)
        seen = b.add(layers.Compare("le"), positions(b, size(b, k, 2), 0), own)
        # ONNX Runtime hides no key from the last query, even where there are more keys.
        is_last = b.add(layers.Compare("eq"), b.add(layers.Add(), queries, 1), size(b, q, 2))
        seen = b.add(layers.Binary("or"), seen, is_last)
        bias = b.add(layers.Where(), seen, bias or 0.0, -math.inf)
    layer = layers.Attention(scale or None, causal=causal)
    return _by_position(b, b.add(layer, q, k, v, *filter(None, [bias]))), k, v


def _attend_to_self(
    b: Builder,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    **options: Any,
) -> Any:
    """`projected` holds the queries, keys and values side by side. A cache stacks the last two."""
    parts = b.add(layers.Split(qkv_hidden_sizes, -1, 3), projected, outputs=3)
    earlier = [index(b, past, 0), index(b, past, 1)] if past else []
    projections = [_by_head(b, x, num_heads) for x in parts]
    y, *cache = call(_attend, b, projections, earlier, mask, bias, True, **options)
    return y, b.add(layers.Concatenate(0), *(b.add(layers.Unsqueeze(0), x) for x in cache))


_NOT_ON_A_CPU: dict[str, Any] = {
    "do_rotary": 0,
    "rotary_embedding_dim": 0,
    "past_present_share_buffer": 0,
}


@rules.by_position("Attention", **_NOT_ON_A_CPU)
def attention(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    **attributes: Any,
) -> Any:
    projected = matmul(b, x, weight)
    projected = b.add(layers.Add(), projected, bias) if bias else projected
    return _attend_to_self(b, projected, mask, past, score_bias, **attributes)


@rules.by_position("QAttention", **_NOT_ON_A_CPU)
def quantized_attention(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> Any:
    projected = matmul_to_float(b, x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _attend_to_self(b, projected, mask, past, None, **attributes)


@rules.by_position("MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> Any:
    if k is None or v is None:
        raise UnsupportedError("its queries, keys and values are packed for a GPU")
    width = size(b, q, -1)
    edges = [0, width, b.add(layers.Mul(), width, 2), None]
    # Keys and values of four axes come from a cache, and have had their bias.
    projections, fresh = [q, k, v], 1 if assumed_rank(b, k, 3) == 4 else 3
    for n, x in enumerate(projections[:fresh]):
        biased = b.add(layers.Add(), x, _features(b, bias, *edges[n : n + 2])) if bias else x
        projections[n] = _by_head(b, biased, num_heads)
    past = [past_k, past_v] if past_k and past_v else []
    return call(_attend, b, projections, past, mask, score_bias, False, **options)


def _turns(b: Builder, tables: list[Value], places: Any) -> list[Value]:
    """The cosines and sines at (batch, length) places, for all heads.

    Without places, the tables have a row for each sample and position.
    """
    rows = (b.add(layers.Gather(), table, places) if places else table for table in tables)
    return [b.add(layers.Unsqueeze(-3), each) for each in rows]


def _rotated(b: Builder, x: Value, turns: list[Value], half: Any, interleaved: int) -> Any:
    """Turns `half` pairs of each head's first features."""
    (cos, sin), span = turns, b.add(layers.Mul(), half, 2)
    runs = ([0, span, 2], [1, span, 2]) if interleaved else ([0, half, 1], [half, span, 1])
    real, imaginary = (index(b, x, "...", run) for run in runs)
    turned = [
        b.add(combine, b.add(layers.Mul(), real, first), b.add(layers.Mul(), imaginary, second))
        for combine, first, second in ((layers.Sub(), cos, sin), (layers.Add(), sin, cos))
    ]
    if interleaved:
        pairs = b.add(layers.Concatenate(-1), *(b.add(layers.Unsqueeze(-1), y) for y in turned))
        turned = [b.add(layers.Flatten(-2), pairs)]
    return b.add(layers.Concatenate(-1), *turned, _features(b, x, span, None))


@rules("RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    X: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None,
    interleaved: int,
    num_heads: Any,
    rotary_embedding_dim: int,
) -> Any:
    tables = [cos_cache, sin_cache]
    if rotary_embedding_dim:
        tables = [_features(b, table, 0, rotary_embedding_dim // 2) for table in tables]
    by_head = assumed_rank(b, X, 3 if num_heads else 4) == 4
    x = X if by_head else _by_head(b, X, num_heads)
    y = _rotated(b, x, _turns(b, tables, position_ids), size(b, tables[0], -1), interleaved)
    return y if by_head else _by_position(b, y)


@rules.by_position("RotaryEmbedding", scale=1.0, is_packed_batching=0)
def runtime_rotary_embedding(
    b: Builder,
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Any:
    # A single place is that of the first position.
    is_start = b.add(layers.Compare("eq"), b.add(layers.Reduce("prod"), sizes(b, places)), 1)
    steps = b.add(layers.Mul(), positions(b, size(b, x, -2), 0), is_start)
    places = b.add(layers.Add(), places, steps)
    if not rotary_embedding_dim:
        head = b.add(layers.Mul(), size(b, cos, -1), 2)
        num_heads = b.add(layers.Div("floor"), size(b, x, -1), head)
    return rotary_embedding(b, x, cos, sin, places, interleaved, num_heads, rotary_embedding_dim)


def _caches_with(b: Builder, pasts: list[Value], new: list[Any], own: Value, total: Value) -> Any:
    """The pasts, grown to `total` positions if they are shorter, with `new` at the places `own`."""
    length = size(b, pasts[0], 2)
    # A plan decides this comparison once, and then knows that all its caches have one length.
    grows = cast(b, b.add(layers.Compare("gt"), total, length), np.int64)
    padding = [[0, (total - length) * grows], [0, 0]]
    places = b.add(layers.Expand, own, shape=sizes(b, new[0]))
    grown = [b.add(layers.Pad, past, padding=padding) for past in pasts]
    return [b.add(layers.Scatter(2), past, places, x) for past, x in zip(grown, new, strict=True)]


def _evicted(b: Builder, seen: Value, capacity: Value, window: int) -> Any:
    """How many of the positions a windowed cache has dropped. It frees all its slack at once."""
    slack = capacity - (window - 1)
    return b.add(layers.Div("floor"), b.add(layers.Clip(0), seen - window), slack) * slack


def _run_from(b: Builder, x: Value, axis: int, starts: Value, count: Value) -> Any:
    """`count` entries from each sample's start on an axis of four. The last one fills it up."""
    places = b.add(layers.Unsqueeze([1, 2]), starts) + positions(b, count, 3 - axis)
    places = b.add(layers.Binary("minimum"), places, size(b, x, axis) - 1)
    shape = [size(b, starts, 0), *(count if n == axis else size(b, x, n) for n in (1, 2, 3))]
    x = b.add(layers.Expand, x, shape=[shape[0], -1, -1, -1])
    return b.add(layers.GatherElements(axis), x, b.add(layers.Expand, places, shape=shape))


@rules.by_position(
    "GroupQueryAttention",
    causal=1,
    smooth_softmax=(-1, 0),
    qk_output=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
)
def group_query_attention(
    b: Builder,
    q: Value,
    k: Value | None,
    v: Value | None,
    past_k: Any,
    past_v: Any,
    last_places: Value,
    total: Value,
    cos: Any = None,
    sin: Any = None,
    position_ids: Any = None,
    bias: Any = None,
    sinks: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> Any:
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if k is None or v is None:
        q, k, v = b.add(layers.Split(counts, 1, 3), _by_head(b, q, sum(counts)), outputs=3)
    else:
        q = _by_head(b, q, num_heads)
        k, v = (_by_head(b, x, kv_num_heads, size(b, q, 3)) for x in (k, v))
    # The new positions end at each sample's last place, except in a first prompt with padding.
    length, total = size(b, q, 2), reshape(b, cast(b, total, np.int64), [])
    last = reshape(b, cast(b, last_places, np.int64), [-1, 1])
    starts = b.add(layers.Clip(0), last + (1 - length))
    places = starts + positions(b, length, 0)
    fresh = WHOLE, WHOLE, [0, size(b, k, 2), 1]  # there may be no new keys
    if do_rotary:
        angles = places
        if position_ids:  # a first prompt counts on from the first of them
            first = index(b, position_ids, [0, 1, 1], [0, 1, 1]) + positions(b, length, 0)
            is_first = b.add(layers.Compare("eq"), length, total)
            angles = b.add(layers.Where(), is_first, first, position_ids)
        turns, half = _turns(b, [cos, sin], angles), size(b, cos, -1)
        q = _rotated(b, q, turns, half, rotary_interleaved)
        turns = [index(b, each, *fresh) for each in turns]
        k = _rotated(b, k, turns, half, rotary_interleaved)
    dropped = last * 0 if bias else None
    if sliding_window_cache:
        if not past_k or local_window_size <= 0:
            raise UnsupportedError("a windowed cache needs a past and a local_window_size")
        capacity = size(b, past_k, 2)
        dropped = _evicted(b, starts, capacity, local_window_size)
        places, total = places - dropped, capacity + length
    own = b.add(layers.Unsqueeze([1, 3]), places)
    if past_k:
        k, v = _caches_with(b, [past_k, past_v], [k, v], index(b, own, *fresh), total)
    present = k, v
    if sliding_window_cache:
        shift = _evicted(b, last + 1, capacity, local_window_size) - dropped
        present = _run_from(b, k, 2, shift, capacity), _run_from(b, v, 2, shift, capacity)
    keys = positions(b, size(b, k, 2), 0)
    mask = b.add(layers.Compare("le"), keys, own)
    if local_window_size >= 0:
        near = b.add(layers.Compare("gt"), keys, own - local_window_size)
        mask = b.add(layers.Binary("and"), mask, near)
    if bias or sinks:
        shifts = _run_from(b, bias, 3, dropped, size(b, k, 2)) if bias and dropped else 0.0
        mask = b.add(layers.Where(), mask, shifts, -math.inf)
    if sinks:  # one more key, whose score is the sink and whose value is zero
        k, v = (b.add(layers.Pad([[0, 1], [0, 0]]), x) for x in (k, v))
        is_sink = b.add(layers.Compare("eq"), positions(b, size(b, k, 2), 0), size(b, mask, 3))
        mask = b.add(layers.Pad([[0, 1]]), mask)
        mask = b.add(layers.Where(), is_sink, reshape(b, sinks, [-1, 1, 1]), mask)
    y = b.add(layers.Attention(scale or None, softcap=softcap or None), q, k, v, mask)
    return _by_position(b, y), *present
