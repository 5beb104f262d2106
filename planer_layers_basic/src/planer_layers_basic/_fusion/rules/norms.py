"""Rules for normalisation layers, and for those that a model spells out."""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import Capture, Match, OneOf, Op
from planer_core.sizes import is_symbolic
from planer_layers_basic._fusion.draft import RESHAPING, Call, Draft, Rule, number_in
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import FusedElementwise, FusedNorm
from planer_layers_basic._fusion.rules.elementwise import may_be_float32
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._layers.standard import FLOAT


def _norm(draft: Draft, match: Match) -> Call | None:
    layer: Any = match.nodes[0].layer
    trailing = isinstance(layer, (layers.LayerNorm, layers.RMSNorm))
    if not may_be_float32(match["x"]) or layer.result_count != 1:
        return None
    if trailing and len(layer.shape) > 1:
        return None
    return Call(FusedNorm(layer, -1 if trailing else 1), [match["x"]])


def _summed(draft: Draft, match: Match) -> Call | None:
    norm: Any = match.nodes[0]
    total, a, b = match["sum"].layer, match["a"], match["b"]
    if norm.layer.parts > 1 or total.scale is not None or total.steps != (Step("add"),):
        return None
    if a.shape != b.shape or match["sum"].outputs[0] in norm.inputs[1:]:
        return None
    return Call(changed(norm.layer, parts=2), [a, b, *norm.inputs[1:]])


def _spelled(draft: Draft, match: Match) -> Call | None:
    """`d / sqrt(mean(d ** 2) + eps)` over one axis, where d is x, or x less its mean."""
    x, found = match["x"], match.captures
    eps, rank = number_in(found["eps"], x), len(x.shape or ())
    if eps is None or x.dtype != FLOAT or match.nodes[0].outputs[0].shape is None or not rank:
        return None
    means = [node.layer for node in match.nodes if type(node.layer) is layers.Reduce]
    axes = {layer._reduced(rank) for layer in means}
    unary = [node.layer.function for node in match.nodes if type(node.layer) is layers.Unary]
    if "square" in found and unary.pop() != "square":
        return None
    divides = type(match.nodes[0].layer) is layers.Div
    inverts = "one" in found
    if not (
        all(layer.function == "mean" and layer.keepdims for layer in means)
        and axes in ({(1,)}, {(rank - 1,)})
        and not any(getattr(node.layer, "rounding", None) for node in match.nodes)
        and unary in ([["sqrt"]] if divides or inverts else [["rsqrt"], ["reciprocal", "sqrt"]])
        and all(number_in(found[n], x) == k for n, k in (("one", 1), ("two", 2)) if n in found)
    ):
        return None
    axis = -1 if axes == {(rank - 1,)} else 1
    kind = layers.LayerNorm if "centre" in found else layers.RMSNorm
    size = None if is_symbolic(x.shape[axis]) else x.shape[axis]
    return Call(FusedNorm(kind([size], eps, affine=False), axis), [x])


def _group_norm(draft: Draft, match: Match) -> Call | None:
    """ONNX's spelling: an instance norm of x in the shape (N, groups, -1)."""
    x, norm = match["x"], match["norm"].layer
    grouped, shape = match["norm"].inputs[0].shape, match.nodes[0].outputs[0].shape
    if shape is None or shape != x.shape or min(len(shape), len(grouped)) < 3 or x.dtype != FLOAT:
        return None
    groups, channels = grouped[1], shape[1]
    if grouped[0] != shape[0] or is_symbolic(groups) or is_symbolic(channels) or channels % groups:
        return None
    if norm.channels not in (None, groups) or (
        norm.affine and ((norm.weight != 1).any() or norm.bias.any())
    ):
        return None
    return Call(layers.GroupNorm(groups, channels, norm.eps, affine=False), [x])


def _spellings(deviation: Any, again: Any) -> list[Op]:
    """The patterns for a deviation that is squared, and `again` divided by its root."""
    square = OneOf(
        Op(layers.Unary, deviation).named("square"),
        Op(layers.Pow, deviation, Capture("two")),
        Op(layers.Mul, deviation, deviation),
    )
    root = Op(
        layers.Unary, Op(layers.Add, Op(layers.Reduce, square), Capture("eps")).either_order()
    )
    inverse = OneOf(Op(layers.Unary, root), Op(layers.Div, Capture("one"), root), root)
    return [Op(layers.Div, again, root), Op(layers.Mul, again, inverse).either_order()]


X = Capture("x")
_CENTRE = Op(layers.Reduce, X).named("centre")
_CENTRED = Op(layers.Sub, X, _CENTRE)
_NORMS = (layers.LayerNorm, layers.RMSNorm, layers.GroupNorm, layers.InstanceNorm)
_GROUPED = Op(layers.InstanceNorm, Op(layers.Reshape, X, ...)).named("norm")

SPELLINGS: list[Rule] = [
    *((op, _spelled) for op in _spellings(_CENTRED, OneOf(_CENTRED, Op(layers.Sub, X, _CENTRE)))),
    *((op, _spelled) for op in _spellings(X, X)),
    (Op(RESHAPING, _GROUPED, ...), _group_norm),
]
RULES: list[Rule] = [
    (Op(_NORMS, X), _norm),
    (Op(FusedNorm, Op(FusedElementwise, Capture("a"), Capture("b")).named("sum"), ...), _summed),
]
