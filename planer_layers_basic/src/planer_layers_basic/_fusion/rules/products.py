"""Rules for convolutions and dense layers, and for what they take in from the layers before."""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import Capture, Match, Node, OneOf, Op, Value
from planer_core.sizes import is_symbolic
from planer_layers_basic._fusion.draft import RESHAPING, Call, Draft, Rule, made_by
from planer_layers_basic._fusion.folding import changed, view
from planer_layers_basic._fusion.integers import FusedInteger
from planer_layers_basic._fusion.layers import (
    FusedConv,
    FusedDense,
    FusedElementwise,
    FusedGate,
    FusedNorm,
    FusedShuffle,
)
from planer_layers_basic._fusion.rules.elementwise import may_be_float32
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._layers.nn.conv import CONVOLUTIONS, ORDINARY
from planer_layers_basic._layers.nn.quantized import float_product
from planer_layers_basic._support.exactness import has_plain_weights


def _convolution(draft: Draft, match: Match) -> Call | None:
    layer: Any = match.nodes[0].layer
    if not may_be_float32(match["x"]):
        return None
    direct = has_plain_weights(layer.weight)
    return Call(FusedConv(changed(layer, bias=None), None, layer.bias, direct=direct), [match["x"]])


def _dense(draft: Draft, match: Match) -> Call | None:
    layer: Any = match.nodes[0].layer
    fused = FusedDense((vars(layer)["weight"],), None, layer.bias)
    return Call(fused, [match["x"]]) if may_be_float32(match["x"]) else None


def _quantized(draft: Draft, match: Match) -> Call | None:
    layer: Any = match.nodes[0].layer
    if type(layer) is layers.QuantizedDense:
        fused: Any = FusedDense((layer.weight,), layer.scale, layer.bias)
    else:
        fused = FusedConv(float_product(layer, layer.weight), layer.scale, layer.bias)
    return Call(fused, [match["x"]]) if may_be_float32(match["x"]) else None


def _padded(draft: Draft, match: Match) -> Call | None:
    node, pad = match.nodes[0], match["pad"].layer
    fused: Any = node.layer
    layer, zeros = fused.layer, pad.mode == "constant" and pad.value == 0
    if not zeros or type(layer) not in ORDINARY or isinstance(layer.padding, str):
        return None
    if fused.parts > 1 or len(node.inputs[0].shape or ()) != layer._rank + 2:
        return None
    if 0 in match["x"].shape[2:]:  # a convolution refuses an empty axis, however it is padded
        return None
    batch, channels, *amounts = pad._amounts(layer._rank + 2)
    if any(batch + channels) or any(n < 0 for pair in amounts for n in pair):
        return None
    padding = tuple((a + c, b + d) for (a, b), (c, d) in zip(layer.padding, amounts, strict=True))
    return Call(
        changed(fused, layer=changed(layer, padding=padding)), [match["x"], *node.inputs[1:]]
    )


def _takes_parts(node: Node | None) -> bool:
    layer = node and node.layer
    if type(layer) is FusedElementwise:
        return layer.scale is not None
    plain = *CONVOLUTIONS, layers.QuantizedConv, layers.BatchNorm
    return type(layer) in (*plain, FusedConv, FusedShuffle)


def _concatenated(draft: Draft, match: Match) -> Call | None:
    """The parts in place of their concatenation, if all its readers can take them."""
    layer: Any = match.nodes[0].layer
    joined, *operands = match.nodes[0].inputs
    join = made_by(draft, joined, layers.Concatenate)
    if layer.parts > 1 or not join or joined in operands or not may_be_float32(*join.inputs):
        return None
    if join.layer.axis not in (1, 1 - len(joined.shape or ())):
        return None
    if not all(map(_takes_parts, draft.consumers(joined))):
        return None
    return Call(changed(layer, parts=len(join.inputs)), [*join.inputs, *operands])


def _shuffle(draft: Draft, match: Match) -> Call | None:
    x, groups = match["x"], match["shuffle"].layer.groups
    if (
        match["shuffle"].outputs[0].shape is None
        or is_symbolic(x.shape[1])
        or not may_be_float32(x)
    ):
        return None
    return Call(FusedShuffle(groups, (x.shape[1],)), [x])


def _split_shuffle(draft: Draft, match: Match) -> Call | None:
    split: Any = match.nodes[0]
    shuffle, shapes = match["shuffle"], [value.shape for value in split.outputs]
    if None in shapes or split.layer.axis not in (1, 1 - len(shapes[0])):
        return None
    sizes = tuple(shape[1] for shape in shapes)
    if shuffle.layer.sizes != (sum(sizes),):
        return None
    layer = FusedShuffle(shuffle.layer.groups, sizes, shuffle.layer.parts)
    return Call(layer, shuffle.inputs, shuffle.name)


def _as_dense(node: Node) -> FusedDense | None:
    """The product that a fused layer computes on one pixel."""
    layer: Any = node.layer
    if layer.bits:
        return None
    if type(layer) is FusedDense:
        return layer if len(layer.stored) == 1 else None
    weight = layer.layer.weight
    if not layer.is_pointwise:
        return None
    return FusedDense((view(weight, *weight.shape[:2]),), layer.scale, layer.bias, layer.steps)


def _gate(draft: Draft, match: Match) -> Call | None:
    x, pool, last = match["x"], match["pool"], match.nodes[0]
    squeeze, excite = _as_dense(match["squeeze"]), _as_dense(match["excite"])
    if not may_be_float32(x) or pool.layer.mode != "average" or not squeeze or not excite:
        return None
    # The product may already be the first step of a run.
    product, *steps = getattr(last.layer, "steps", (Step("mul"),)) or (None,)
    if product != Step("mul") or getattr(last.layer, "scale", None) is not None:
        return None
    gate = (
        match["expand"].inputs[0]
        if "expand" in match.captures
        else last.inputs[last.inputs[0] is x]
    )
    pooled = pool.outputs[0].shape
    if pooled is None or gate.shape != pooled or last.outputs[0].shape != x.shape:
        return None
    # Each sample's means must reach the products as its features, whichever axis holds those.
    rows = [match[name].inputs[0].shape[:1] for name in ("squeeze", "excite")]
    if rows != [pooled[:1]] * 2 or not pooled[1] == squeeze.in_features == excite.out_features:
        return None
    return Call(FusedGate(squeeze, excite, tuple(steps)), [x, *last.inputs[2:]], pool.name)


def _moved_before(draft: Draft, match: Match) -> Call | None:
    """A view that spares the features moves in front of a product, to meet the view there."""
    view, dense, x = match.nodes[0], match["dense"], match["before"].outputs[0]
    layer: Any = view.layer
    shape: Any = view.outputs[0].shape
    if not shape or shape[-1] != dense.layer.out_features:
        return None
    if type(layer) is not layers.Permute:
        moved = draft.reshaped(match["x"], (*shape[:-1], dense.layer.in_features))
    else:
        moved = draft.add(layer, x) if layer._order(len(shape))[-1] == len(shape) - 1 else None
    return None if moved is None else Call(dense.layer, [moved], dense.name)


def _channels_first(draft: Draft, match: Match) -> Value | None:
    """Layers on the last axis between two permutes, as in ConvNeXt, work on the channels."""
    back, y = match["permute"].layer, match["x"]
    rank = len(match["permute"].outputs[0].shape or ())
    if not 3 <= rank <= 5 or back._order(rank) != (0, rank - 1, *range(1, rank - 1)):
        return None
    run = []
    while (node := draft.sole(y, FusedDense, FusedNorm, FusedElementwise)) and _on_last_axis(node):
        run.append(node)
        y = node.inputs[0]
    start = made_by(draft, y, layers.Permute)
    if not run or not start or start.layer._order(rank) != (0, *range(2, rank), 1):
        return None
    result: Value = start.inputs[0]
    for node in reversed(run):
        others = [draft.add(back, _of_rank(draft, value, rank)) for value in node.inputs[1:]]
        batch, *sizes, channels = node.outputs[0].shape
        layer = _on_channels(node.layer, rank)
        result = draft.add(layer, result, *others, shape=(batch, channels, *sizes), name=node.name)
    return result


def _on_last_axis(node: Node) -> bool:
    layer: Any = node.layer
    if any(value.shape is None for value in node.inputs):
        return False
    if type(layer) is FusedDense:
        return len(layer.stored) == 1
    return bool(layer.axis == -1 if type(layer) is FusedNorm else layer.scale is None)


def _of_rank(draft: Draft, value: Value, rank: int) -> Value:
    missing = rank - len(value.shape or ())
    return draft.add(layers.Unsqueeze(list(range(missing))), value) if missing else value


def _on_channels(layer: Any, rank: int) -> Any:
    if type(layer) is not FusedDense:
        return changed(layer, axis=1) if type(layer) is FusedNorm else layer
    conv = ORDINARY[rank - 3](layer.in_features, layer.out_features, 1, bias=False)
    conv = changed(conv, weight=view(layer.weights[0], *conv.weight.shape))
    return FusedConv(conv, layer.scale, layer.bias, steps=layer.steps)


def _reshaped(pattern: Op) -> OneOf:
    return OneOf(pattern, Op(RESHAPING, pattern, ...))


def _around_dense(view: Any) -> Op:
    return Op(view, Op(FusedDense, Op(view, X, ...).named("before")).named("dense"), ...)


X = Capture("x")
_MEANS = _reshaped(Op(layers.GlobalPool, X).named("pool"))
_SQUEEZED = Op((FusedConv, FusedDense), _MEANS).named("squeeze")
_EXCITED = _reshaped(Op((FusedConv, FusedDense), _SQUEEZED).named("excite"))
_GATE = OneOf(_EXCITED, Op(layers.Expand, _EXCITED, ...).named("expand"))

RULES: list[Rule] = [
    (Op(CONVOLUTIONS, X), _convolution),
    (Op(layers.Dense, X), _dense),
    (Op((layers.QuantizedDense, layers.QuantizedConv), X), _quantized),
    (Op((FusedConv, FusedInteger), Op(layers.Pad, X).named("pad"), ...), _padded),
    (Op((FusedConv, FusedElementwise, FusedShuffle), ...), _concatenated),
    (Op(layers.ChannelShuffle, X).named("shuffle"), _shuffle),
    (Op(layers.Split, Op(FusedShuffle, ...).named("shuffle")), _split_shuffle),
    (Op(layers.Mul, X, _GATE).either_order(), _gate),
    (Op(FusedElementwise, X, _GATE, ...), _gate),
    (Op(layers.Permute, X).named("permute"), _channels_first),
    (_around_dense(layers.Permute), _moved_before),
    (_around_dense(RESHAPING), _moved_before),
]
