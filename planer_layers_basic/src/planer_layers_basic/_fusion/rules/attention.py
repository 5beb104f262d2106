"""Rules that find attention: a softmax between two products, with its scale and its masks."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import planer_layers_basic as layers
from planer_core import Capture, Match, Node, OneOf, Op, Shape, Value
from planer_layers_basic._fusion.draft import RESHAPING, Call, Draft, Rule, made_by, number_in
from planer_layers_basic._fusion.layers import FusedAttention
from planer_layers_basic._layers.standard import FLOAT

_SWALLOWS = -1e30  # adding a score to this leaves it as it is
_DEEPEST = 8  # layers between the first product and the softmax
_ARITHMETIC = (layers.Mul, layers.Div, layers.Add)


class _Mask(NamedTuple):
    """It is added to scores of the shape `met`, or `replaces` them where it is not zero."""

    value: Value
    met: Shape
    replaces: bool


class _Scores(NamedTuple):
    """`product * scale`, and then the masks."""

    product: Node
    scale: float = 1.0
    masks: tuple[_Mask, ...] = ()
    reshaped: bool = False


def _factor(node: Node) -> tuple[Value, float] | None:
    """x and c, if the node computes `x * c`."""
    kind = type(node.layer)
    if len(node.inputs) != 2 or getattr(node.layer, "rounding", None):
        return None
    for x, other in [node.inputs] if kind is layers.Div else [node.inputs, node.inputs[::-1]]:
        number = number_in(other, x)
        if number is None or x.dtype != FLOAT:
            continue
        if kind is layers.Add:
            return (x, 1.0) if number == 0 else None
        if number != 0 and math.isfinite(number):
            return x, 1 / number if kind is layers.Div else number
    return None


def _unscaled(draft: Draft, value: Value) -> tuple[Value, float]:
    scale = 1.0
    while (node := draft.sole(value, *_ARITHMETIC)) and (found := _factor(node)):
        value, scale = found[0], scale * found[1]
    return value, scale


def _scores(draft: Draft, value: Value, depth: int = _DEEPEST) -> _Scores | None:
    node = draft.sole(value, layers.MatMul, layers.Where, *_ARITHMETIC, *RESHAPING)
    shape: Any = value.shape
    if node is None or not depth or value.dtype != FLOAT or len(shape or ()) < 2:
        return None
    kind = type(node.layer)
    if kind is layers.MatMul:
        return _Scores(node)
    if kind in RESHAPING:
        same_matrices = node.inputs[0].shape[-2:] == shape[-2:]
        inner = _scores(draft, node.inputs[0], depth - 1) if same_matrices else None
        return inner and inner._replace(reshaped=True)
    if kind is not layers.Where and (found := _factor(node)):
        inner = _scores(draft, found[0], depth - 1)
        return inner._replace(scale=inner.scale * found[1]) if inner and not inner.masks else None
    if kind not in (layers.Add, layers.Where) or len(node.inputs) != 2 + (kind is layers.Where):
        return None
    for x, other in node.inputs[-2:], node.inputs[:-3:-1]:
        inner = _scores(draft, x, depth - 1) if len(x.shape) == len(shape) else None
        if inner is None or any(n == 1 != size for n, size in zip(x.shape, shape, strict=True)):
            continue
        mask = other if kind is layers.Add else _fills(draft, node, x)
        if mask is not None and mask.dtype == FLOAT:
            return inner._replace(masks=(*inner.masks, _Mask(mask, shape, kind is layers.Where)))
    return None


def _fills(draft: Draft, where: Node, scores: Value) -> Value | None:
    """The huge negative number that replaces some of the scores, and zero for the others."""
    condition, *choices = where.inputs
    fill = number_in(choices[choices[0] is scores], scores)
    if fill is None or not fill <= _SWALLOWS:
        return None
    with np.errstate(over="ignore"):
        numbers = [np.array(0 if each is scores else fill, FLOAT) for each in choices]
    return draft.add(layers.Where(), condition, *(Value(constant=each) for each in numbers))


def _joined(draft: Draft, masks: tuple[_Mask, ...]) -> list[Value]:
    """FusedAttention's `mask` and `hidden`, as far as it needs them."""
    total = hidden = None
    for mask, _, replaces in masks:
        if replaces:
            total = mask if total is None else draft.add(layers.Where(), mask, mask, total)
            hidden = mask if hidden is None else draft.add(layers.Binary("minimum"), hidden, mask)
        else:
            total = mask if total is None else draft.add(layers.Add(), total, mask)
    return [value for value in (total, hidden) if value is not None]


def _fits_both(mask: Value, met: Shape, target: Shape) -> bool:
    """Whether a mask means the same for scores of either shape, which differ by a reshape."""
    shape: Any = mask.shape
    varying = next((len(shape) - axis for axis, size in enumerate(shape) if size != 1), 2)
    return len(shape) <= len(target) and met[-varying:] == target[-varying:]


def _spelled(draft: Draft, match: Match) -> Call | Value | None:
    softmax, v = match["softmax"], match["v"]
    shape, result = softmax.inputs[0].shape, match.nodes[0].outputs[0].shape
    if result is None or softmax.layer.axis not in (-1, len(shape) - 1) or v.dtype != FLOAT:
        return None
    cleared = "test" in match.captures
    if cleared and (match["test"].layer.function, number_in(match["zero"], v)) != ("isnan", 0):
        return None
    if (scores := _scores(draft, softmax.inputs[0])) is None:
        return None
    (q, q_scale), (k, k_scale) = (_unscaled(draft, value) for value in scores.product.inputs)
    rank, scale = len(k.shape or ()), scores.scale * q_scale * k_scale
    if min(rank, len(q.shape or ()), len(v.shape)) < 2 or not q.dtype == k.dtype == FLOAT:
        return None
    order: Any = range(rank)
    if permute := draft.sole(k, layers.Permute):
        order, (k, earlier) = permute.layer._order(rank), _unscaled(draft, permute.inputs[0])
        scale *= earlier
    k = draft.add(layers.Permute([*order[:-2], order[-1], order[-2]]), k)
    mask, empty = _joined(draft, scores.masks), 0.0 if cleared else math.nan
    layer = FusedAttention(scale, empty=empty, parts=3 + len(mask), clears=cleared)
    if not scores.reshaped:
        return Call(layer, [q, k, v, *mask], softmax.name)
    # The scores were reshaped for a mask, as for Swin's windows. So q, k and v are reshaped alike.
    target = scores.masks[-1].met if scores.masks else shape
    made: Any = scores.product.outputs[0].shape
    given: list[Any] = [q, k, v]
    if any(value.shape[:-2] != made[:-2] for value in given) or made != shape:
        return None
    regrouped: list[Any] = [draft.reshaped(x, (*target[:-2], *x.shape[-2:])) for x in given]
    if None in regrouped or not all(_fits_both(m.value, m.met, target) for m in scores.masks):
        return None
    y = draft.add(layer, *regrouped, *mask, shape=(*target[:-2], *result[-2:]), name=softmax.name)
    return draft.reshaped(y, result)


def _transposed(draft: Draft, match: Match) -> Call | None:
    """`v @ weights.T`, as in networks that keep their channels first, is `(weights @ v.T).T`."""
    v, permute = match["v"], match["permute"]
    rank = len(match.nodes[0].outputs[0].shape or ())
    if rank < 2 or not len(v.shape) == len(permute.outputs[0].shape) == rank:
        return None
    if permute.layer._order(rank) != (*range(rank - 2), rank - 1, rank - 2):
        return None
    y = draft.add(layers.MatMul(), *permute.inputs, draft.add(permute.layer, v))
    return Call(permute.layer, [y])


def _whole(draft: Draft, match: Match) -> Call | None:
    node: Any = match.nodes[0]
    layer, q = node.layer, node.inputs[0]
    if node.outputs[0].shape is None or any(value.dtype != FLOAT for value in node.inputs[:3]):
        return None
    plain = layer.softcap is None and layer.result_count == 1
    if not plain or (layer.scale is None and not q.shape[-1]):
        return None
    scale = q.shape[-1] ** -0.5 if layer.scale is None else layer.scale
    return Call(FusedAttention(scale, layer.causal, parts=len(node.inputs)), node.inputs)


def _unrepeated(draft: Draft, value: Any) -> Value | None:
    """The keys or values that this has for runs of query heads, with each of them once."""
    node: Any = draft.producer(value)
    if node is None or len(value.shape) < 3:
        return None
    (*batch, heads, length, size), layer = value.shape, node.layer
    if type(layer) is layers.Repeat:
        is_even = isinstance(layer.repeats, int) and layer.axis in (-3, len(batch))
        return node.inputs[0] if is_even else None
    expand = made_by(draft, node.inputs[0], layers.Expand) if type(layer) in RESHAPING else None
    if expand is None:
        return None
    once, repeated = expand.inputs[0], expand.outputs[0].shape
    if len(repeated) < 4 or repeated[-4] * repeated[-3] != heads:
        return None
    if once.shape != (*batch, repeated[-4], 1, length, size):
        return None
    return draft.reshaped(once, (*batch, repeated[-4], length, size))


def _grouped(draft: Draft, match: Match) -> Call | None:
    """Attention reads shared keys and values in place, where the model copies them."""
    node: Any = match.nodes[0]
    q, *repeated = node.inputs[:3]
    if node.layer.heads or any(x.shape[-3:-2] != q.shape[-3:-2] for x in repeated):
        return None
    k, v = (_unrepeated(draft, x) for x in repeated)
    if k is None or v is None or (k.shape or ())[:-1] != (v.shape or ())[:-1]:
        return None
    return Call(node.layer, [q, k, v, *node.inputs[3:]])


_WEIGHTS = Op(layers.Softmax, Capture("scores")).named("softmax")
# PyTorch's exporters clear the rows that are masked throughout.
_CLEARED = Op(layers.Where, Op(layers.Unary, _WEIGHTS).named("test"), Capture("zero"), _WEIGHTS)

SPELLINGS: list[Rule] = [
    (Op(layers.MatMul, OneOf(_WEIGHTS, _CLEARED), Capture("v")), _spelled),
    (Op(layers.MatMul, Capture("v"), Op(layers.Permute, _WEIGHTS).named("permute")), _transposed),
    (Op(layers.Attention, ...), _whole),
    (Op(FusedAttention, ...), _grouped),
]
