"""Rules for quantised nets. Between two layers, their integers stay in float32.

Rounding to a grid is then a few steps of the fused layer before it, with the same results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Capture, Layer, Match, Op, Value, WeightCache
from planer_layers_basic._fusion.draft import RESHAPING, Call, Draft, Rule, made_by, number_in
from planer_layers_basic._fusion.folding import changed, followed_by, vector, view
from planer_layers_basic._fusion.integers import FusedInteger
from planer_layers_basic._fusion.layers import FusedDense
from planer_layers_basic._fusion.rules.elementwise import with_steps
from planer_layers_basic._fusion.steps import RELU, Saturate, Step
from planer_layers_basic._layers.standard import FLOAT
from planer_layers_basic._layers.tensor.quantization import level_range

_transposes = WeightCache(weak=True)


class Store(layers.Quantize):
    """A Quantize whose input is whole and in range already. It goes if nothing needs its type."""

    name = "quantize"


def _is_one_grid(grid: Sequence[Value]) -> bool:
    """Whether the zero point and the scale are single numbers, which may be computed."""
    return all(value.shape in ((), (1,)) for value in grid) and grid[0].dtype is not None


def _then(draft: Draft, layer: Layer, y: Any, *operands: Value) -> Value:
    return draft.add(layer, y, *operands, shape=y.shape)


def _less(draft: Draft, minuend: Value, zero: Value) -> Value:
    return draft.add(layers.Sub(), draft.add(layers.Cast("float32"), minuend), zero)


def _divided(draft: Draft, y: Value, scale: Value) -> Value:
    """Integers that stand for a product of floats take the division into their own scale."""
    node, divisor = draft.sole(y, FusedInteger), number_in(scale) or 0
    if node is None or node.layer.exact or not 2**-40 < divisor < 2**40:
        return _then(draft, layers.Div(), y, scale)
    if any(step.op != "clip" for step in node.layer.steps):
        return _then(draft, layers.Div(), y, scale)
    steps = tuple(Step("clip", tuple(n / divisor for n in s.args)) for s in node.layer.steps)
    layer = changed(
        node.layer, steps=steps, **followed_by(node.layer, np.array([1 / divisor]), None)
    )
    return draft.add(layer, *node.inputs, shape=y.shape, name=node.name)


def _quantize(draft: Draft, match: Match) -> Call | None:
    layer: Any = match.nodes[0].layer
    y, zero, *scale = match.nodes[0].inputs
    dtype: Any = zero.dtype
    if y.dtype != FLOAT or not y.shape or not _is_one_grid([zero, *scale]) or dtype.itemsize > 2:
        return None
    product = made_by(draft, y, FusedInteger)
    # Sums on a fixed grid hold no NaN, and NumPy clips in one pass where it saturates in two.
    is_finite = product and type(product.layer.grid) is int and {*product.layer.steps} <= {RELU}
    y = _divided(draft, y, *scale) if scale else y
    y = _then(draft, layers.Unary("round"), y)
    ends = [Value(constant=np.array(end, FLOAT)) for end in level_range(dtype, layer.bits)]
    low, high = (_less(draft, end, zero) for end in ends)
    if zero.constant is not None:
        y = _then(draft, (layers.Clip if is_finite else Saturate)(*map(number_in, (low, high))), y)
    else:
        y = _then(draft, layers.Binary("maximum"), y, low)
        y = _then(draft, layers.Binary("minimum"), y, high)
    return Call(Store(bits=layer.bits), [y, zero])


def _dequantize(draft: Draft, match: Match) -> Value | None:
    stored, zero, *scale = match.nodes[0].inputs
    store = made_by(draft, stored, Store)
    if store is None or not _is_one_grid([zero, *scale]):
        return None
    y, own_zero = store.inputs
    if zero is not own_zero and number_in(shift := _less(draft, own_zero, zero)) != 0:
        y = _then(draft, layers.Add(), y, shift)
    return _then(draft, layers.Mul(), y, *scale) if scale else y


def _store_later(draft: Draft, match: Match) -> Call | None:
    """A layer that only picks or moves values can do that with the floats."""
    node: Any = match.nodes[0]
    store = made_by(draft, match["x"], Store)
    if store is None or len(node.outputs) > 1 or not node.outputs[0].shape:
        return None
    y, zero = store.inputs
    y = draft.add(node.layer, y, shape=node.outputs[0].shape)
    y.dtype = FLOAT
    return Call(store.layer, [y, zero], store.name)


def _rescale(draft: Draft, match: Match) -> Call | None:
    """Exact sums get their bias and their scale. In the weights, that scale would spoil them."""
    layer: Any = match.nodes[0].layer
    sums, *grid = match.nodes[0].inputs
    if sums.dtype != FLOAT or not sums.shape or layer.block or len(grid) < 2:
        return None
    if any(value.constant is None or value.constant.ndim > 1 for value in grid):
        return None
    trailing = [1] * (len(sums.shape) - 1 - layer.axis % len(sums.shape))
    zero, scale = (Value(constant=view(vector(value.constant), -1, *trailing)) for value in grid)
    is_biased = np.any(grid[0].constant)
    call = with_steps(draft, sums, [Step("sub")] * int(is_biased), [zero] * int(is_biased))
    if call is None:
        return None
    fused: Any = call.layer
    factor = number_in(scale)
    step, operands = (Step("mul"), [scale]) if factor is None else (Step("mul", (factor,)), [])
    return Call(changed(fused, steps=(*fused.steps, step)), [*call.inputs, *operands], call.name)


def _matrix(draft: Draft, match: Match) -> Call | None:
    """A matrix that was stored as integers becomes a constant only when the net is planned."""
    x, matrix = match["x"], match["matrix"].constant
    if (
        matrix is None
        or matrix.ndim != 2
        or not matrix.size
        or not x.dtype == matrix.dtype == FLOAT
    ):
        return None
    weight = _transposes.get([matrix], lambda: np.ascontiguousarray(matrix.T))
    weight.flags.writeable = False
    return Call(FusedDense((weight,)), [x])


RULES: list[Rule] = [
    (Op((layers.Maxpool, layers.Permute, *RESHAPING), Capture("x")), _store_later),
    (Op(layers.Quantize, ...), _quantize),
    (Op(layers.Dequantize, ...), _dequantize),
    (Op(layers.Dequantize, ...), _rescale),
    (Op(layers.MatMul, Capture("x"), Capture("matrix")), _matrix),
]
