"""Rules that drop layers which do nothing, and give one spelling to those that have several."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Capture, Match, Op, Value, named_leaves
from planer_core.sizes import held_sizes, is_symbolic
from planer_layers_basic._fusion.draft import RESHAPING, Call, Draft, Rule, made_by, plain_reshape
from planer_layers_basic._layers.standard import FLOAT

X = Capture("x")


def _same_shape(draft: Draft, match: Match) -> Value | None:
    node, x = match.nodes[0], match["x"]
    layer: Any = node.layer
    shape = node.outputs[0].shape
    if x.shape is None or shape is None or len(x.shape) != len(shape) or x.shape != shape:
        return None
    if type(layer) is layers.Index and not all(
        isinstance(entry, slice) and entry.step in (None, 1)
        for entry in layer._expanded(len(x.shape))
    ):
        return None
    return x  # type: ignore[no-any-return]


def _two_reshapes(draft: Draft, match: Match) -> Value | None:
    return draft.reshaped(match["x"], match.nodes[0].outputs[0].shape)


def _without_sizes(draft: Draft, match: Match) -> Call | None:
    """Plain arguments need no binding, and serve the pieces of a batch too."""
    x, node = match["x"], match.nodes[0]
    shape: Any = node.outputs[0].shape
    if shape is None or node.layer is None or not held_sizes(node.layer):
        return None
    if type(node.layer) is layers.Reshape:
        layer = plain_reshape(x.shape, shape)
    else:
        given = (1,) * (len(shape) - len(x.shape)) + x.shape
        entries = [n if size == 1 else -1 for n, size in zip(shape, given, strict=True)]
        layer = None if is_symbolic(*entries) else layers.Expand(entries)
    return None if layer is None else Call(layer, [x])


def _same_type(draft: Draft, match: Match) -> Value | None:
    dtype = match["x"].dtype
    return match["x"] if dtype is not None and dtype == match.nodes[0].outputs[0].dtype else None


def _neutral(draft: Draft, match: Match) -> Value | None:
    """Models add 0 to their positions, and start their masks from True."""
    node: Any = match.nodes[0]
    x, other, (y,) = match["x"], match["constant"].constant, node.outputs
    if x.dtype is None or y.dtype is None or y.shape is None or x.dtype != y.dtype:
        return None
    if type(node.layer) is layers.Add:
        is_neutral = x.dtype.kind == "i" and not other.any()
    else:
        is_neutral = (
            node.layer.function in ("and", "bitwise_and") and x.dtype == bool and other.all()
        )
    return x if is_neutral and x.shape == y.shape else None


def _no_padding(draft: Draft, match: Match) -> Value | None:
    return None if any(n for _, n in named_leaves(match["pad"].layer.padding)) else match["x"]


def _empty_parts(draft: Draft, match: Match) -> Call | None:
    node: Any = match.nodes[0]
    (y,) = node.outputs
    if y.shape is None or y.dtype is None or any(x.dtype != y.dtype for x in node.inputs):
        return None
    parts = [x for x in node.inputs if 0 not in x.shape]
    return Call(node.layer, parts) if 0 < len(parts) < len(node.inputs) else None


def _permute(draft: Draft, match: Match) -> Call | Value | None:
    """Two in a row are one, and one that keeps the order is none."""
    x, rank = match["x"], len(match["x"].shape or ())
    if match.nodes[0].outputs[0].shape is None:
        return None
    order = match["permute"].layer._order(rank)
    if order == tuple(range(rank)):
        return x  # type: ignore[no-any-return]
    if not (before := made_by(draft, x, layers.Permute)):
        return None
    earlier = before.layer._order(rank)
    return Call(layers.Permute([earlier[axis] for axis in order]), before.inputs)


def _global_mean(draft: Draft, match: Match) -> Call | None:
    """The mean over the spatial axes, however it is spelled."""
    x, node = match["x"], match.nodes[0]
    layer: Any = node.layer
    shape: Any = node.outputs[0].shape
    if x.dtype != FLOAT or shape is None or len(x.shape) < 3 or shape[:2] != x.shape[:2]:
        return None
    spatial = set(range(2, len(x.shape)))
    if type(layer) is layers.AdaptivePool:
        whole = layer.mode == "average" and all(size == 1 for size in shape[2:])
        return Call(layers.GlobalPool(), [x]) if whole else None
    # A mean of three axes' last is more often a norm's than an image's.
    if layer.function != "mean" or set(layer._reduced(len(x.shape))) != spatial or len(spatial) < 2:
        return None
    if layer.keepdims:
        return Call(layers.GlobalPool(), [x])
    return Call(layers.Flatten(), [draft.add(layers.GlobalPool(), x)])


def _einsum(draft: Draft, match: Match) -> Call | None:
    """A batch of matrix products, in any order of axes."""
    layer, a, b = match["einsum"].layer, match["a"], match["b"]
    if a.shape is None or b.shape is None or match["einsum"].outputs[0].shape is None:
        return None
    (left, right), result, _ = layer._labels([(1,) * len(a.shape), (1,) * len(b.shape)])
    batch = "".join(label for label in result if label in left and label in right)
    rows, columns, inner = (
        "".join(label for label in own if label not in other)
        for own, other in ((left, right), (right, left), (left, result))
    )
    if not (
        len(rows) == len(columns) == len(inner) == 1
        and len(left) == len(right) == len(result) == len(batch) + 2
        and inner in right
        and a.shape[left.index(inner)] == b.shape[right.index(inner)]
    ):
        return None

    def arranging(labels: str, order: str) -> layers.Permute:
        return layers.Permute([labels.index(label) for label in order])

    a = draft.add(arranging(left, batch + rows + inner), a)
    b = draft.add(arranging(right, batch + inner + columns), b)
    return Call(arranging(batch + rows + columns, result), [draft.add(layers.MatMul(), a, b)])


def _channel_shuffle(draft: Draft, match: Match) -> Call | None:
    shape, split = match["x"].shape, match["permute"].inputs[0].shape
    if not shape or len(shape) < 2 or match.nodes[0].outputs[0].shape != shape or len(split) < 3:
        return None
    swapped = match["permute"].layer._order(len(split)) == (0, 2, 1, *range(3, len(split)))
    if swapped and (split[0], split[1] * split[2]) == shape[:2] and not is_symbolic(split[1]):
        return Call(layers.ChannelShuffle(split[1]), [match["x"]])
    return None


def _lookup(draft: Draft, match: Match) -> Call | None:
    """A product with one-hot rows picks rows of the weight, and gives the bias for no class."""
    dense, x, classes = match["dense"].layer, match["x"], match["constant"].constant
    count = dense.in_features
    if not (
        match["equal"].layer.relation == "eq"
        and match["dense"].inputs[0].dtype == FLOAT
        and x.dtype in (np.int32, np.int64)
        and (x.shape or ())[-1:] == (1,)
        and classes.shape == (1,) * (classes.ndim - 1) + (count,)
        and classes.ndim <= len(x.shape)
        and np.array_equal(classes.ravel(), np.arange(count))
        and np.isfinite(dense.weight).all()
    ):
        return None
    table = np.zeros((count + 1, dense.out_features), FLOAT)
    table[:count] = dense.weight.T
    if dense.bias is not None:
        table += dense.bias
    rows = draft.add(layers.Squeeze(-1), x)
    rows = draft.add(layers.Clip(-1, count), rows, shape=x.shape[:-1])  # both are the last row
    return Call(layers.Gather(axis=0), [Value(constant=table), rows])


_CONSTANT = Capture("constant", lambda value: value.constant is not None)
_ONE_HOT = Op(layers.Cast, Op(layers.Compare, X, _CONSTANT).either_order().named("equal"))
_SWAPPED = Op(layers.Permute, Op(RESHAPING, X, ...)).named("permute")

RULES: list[Rule] = [
    (Op((layers.Identity, layers.Concatenate), X), lambda draft, match: match["x"]),
    (Op(layers.Concatenate, ...), _empty_parts),
    (Op(layers.Reshape, _SWAPPED, ...), _channel_shuffle),
    (Op((*RESHAPING, layers.Expand, layers.Index), X, ...), _same_shape),
    (Op(RESHAPING, Op(RESHAPING, X, ...), ...), _two_reshapes),
    (Op((layers.Reshape, layers.Expand), X), _without_sizes),
    (Op(layers.Cast, X), _same_type),
    (Op((layers.Add, layers.Binary), X, _CONSTANT).either_order(), _neutral),
    (Op(layers.Pad, X).named("pad"), _no_padding),
    (Op(layers.Permute, X).named("permute"), _permute),
    (Op((layers.Reduce, layers.AdaptivePool), X), _global_mean),
    (Op(layers.Einsum, Capture("a"), Capture("b")).named("einsum"), _einsum),
    (Op(layers.Dense, _ONE_HOT).named("dense"), _lookup),
]
