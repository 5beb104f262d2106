"""Rules that find the products of integers in a quantised net, however it spells them."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Capture, Match, Op, Value
from planer_layers_basic._fusion.draft import RESHAPING, Call, Draft, Rule, made_by, number_in
from planer_layers_basic._fusion.folding import changed, vector
from planer_layers_basic._fusion.integers import FusedInteger
from planer_layers_basic._fusion.rules.quantized import Store
from planer_layers_basic._layers.standard import FLOAT

BYTES = np.dtype(np.uint8), np.dtype(np.int8)
_MOVING = (layers.Maxpool, layers.Permute, layers.Concatenate, layers.Pad, *RESHAPING)


def grid_of(zero: Value, dtype: Any) -> int | None:
    """That of a FusedInteger, for levels of this type less this zero point."""
    number = number_in(zero)
    return None if number is None else int(number) - int(np.iinfo(dtype).min)


def _on_bytes(draft: Draft, match: Match) -> Call | None:
    layer: Any = match.nodes[0].layer
    x, zero = match["x"], match["zero"]
    if x.dtype not in BYTES or zero.dtype != x.dtype or zero.shape not in ((), (1,)):
        return None
    zero_points = layer.zero_point if layer.zero_point.any() else None
    fused = FusedInteger(
        layer, (layer.weight,), grid_of(zero, x.dtype), zero_points, gives_sums=True
    )
    return Call(fused, [draft.add(layers.Dequantize(), x, zero)])


def _bare_sums(draft: Draft, value: Value) -> Any:
    """The node that makes the value for one reader, if it is a product and no more."""
    node = draft.sole(value, FusedInteger)
    if node is None or node.layer.steps or node.layer.grid == "call":
        return None
    return node if all(each is None for each in node.layer.arrays[-3:]) else None


def _as_floats(draft: Draft, match: Match) -> Call | None:
    node = _bare_sums(draft, match["x"])
    if node is None or match.nodes[0].outputs[0].dtype != FLOAT:
        return None
    return Call(changed(node.layer, gives_sums=False), node.inputs, node.name)


def _for_each_output(fused: FusedInteger, constant: Array, rank: int) -> Array:
    """The constant as a vector, if it broadcasts along the result's features alone."""
    count, after = fused.out_features, fused.trailing_axes
    if constant is None or constant.ndim > rank:
        return None
    fits = constant.size == count and constant.shape[-1 - after :] == (count, *[1] * after)
    return np.broadcast_to(constant.reshape(-1), count) if fits or constant.size == 1 else None


def _rescaled(draft: Draft, match: Match) -> Call | None:
    """The zero point of the sums is their bias, negated."""
    layer: Any = match.nodes[0].layer
    sums, *grid = match.nodes[0].inputs
    node, rank = _bare_sums(draft, sums), len(sums.shape or ())
    if node is None or not rank or layer.block or len(grid) < 2:
        return None
    fused, arrays = node.layer, list[Array](value.constant for value in grid)
    count = fused.out_features if layer.axis % rank == rank - 1 - fused.trailing_axes else 1
    if any(each is None or each.shape not in ((), (1,), (count,)) for each in arrays):
        return None
    zero, scale = (np.broadcast_to(each, fused.out_features) for each in arrays)
    if not np.all((zero % 1 == 0) & (abs(zero) < 2**30)):  # so that no sum overflows
        return None
    offset = vector(-zero, np.int32) if zero.any() else None
    fused = changed(fused, offset=offset, scale=vector(scale), gives_sums=False)
    return Call(fused, node.inputs, node.name)


def _factors(draft: Draft, value: Value) -> list[Any]:
    """What a number is the product of. Quantisers write the same product twice."""
    node = made_by(draft, value, layers.Mul)
    return [v if (n := number_in(v)) is None else n for v in (node.inputs if node else [value])]


def _bias_of_call(draft: Draft, sums: Value, factor: Value) -> tuple[Value, Array] | None:
    """The parts of `Cast(sums + Cast(floor(bias / factor)))`, which older quantisers write."""
    cast = draft.sole(sums, layers.Cast)
    add = cast and draft.sole(cast.inputs[0], layers.Add)
    if not add or len(add.inputs) != 2 or sums.dtype != FLOAT:
        return None
    sums, whole = add.inputs
    shape = whole.shape
    for kinds in RESHAPING, (layers.Cast,), RESHAPING:
        whole = node.inputs[0] if (node := made_by(draft, whole, *kinds)) else whole
    floor = made_by(draft, whole, layers.Unary)
    div = floor and floor.layer.function == "floor" and made_by(draft, floor.inputs[0], layers.Div)
    if not div or div.layer.rounding or len(div.inputs) != 2 or factor.shape not in ((), (1,)):
        return None
    if _factors(draft, div.inputs[1]) != _factors(draft, factor):
        return None
    bias = div.inputs[0].constant
    return None if bias is None or shape is None else (sums, bias.reshape(shape))


def _dynamic(draft: Draft, match: Match) -> Call | None:
    """A product of levels on the grid that Calibrate gives, times the scale of that grid."""
    for sums, factor in (match["x"], match["y"]), (match["y"], match["x"]):
        sums, bias = _bias_of_call(draft, sums, factor) or (sums, None)
        node = _bare_sums(draft, sums)
        levels = node and made_by(draft, node.inputs[0], layers.Dequantize)
        stored = levels and made_by(draft, levels.inputs[0], layers.Quantize)
        if not stored or len(stored.inputs) != 3 or stored.layer.bits or not sums.shape:
            continue
        x, zero, scale = stored.inputs
        grid, product = made_by(draft, zero, layers.Calibrate), made_by(draft, factor, layers.Mul)
        if not grid or (grid.inputs, grid.outputs) != ((x,), (zero, scale)) or x.dtype != FLOAT:
            continue
        others = [value for value in (product.inputs if product else ()) if value is not scale]
        if levels.inputs[1:] != (zero,) or len(others) != 1 or len(product.inputs) != 2:
            continue
        fused, rank = node.layer, len(sums.shape)
        scales, offset = (_for_each_output(fused, c, rank) for c in (others[0].constant, bias))
        if scales is not None and (offset is None) == (bias is None):
            offset = None if offset is None else vector(offset)
            changes = {"scale": vector(scales), "offset": offset, "gives_sums": False}
            return Call(changed(fused, grid="call", **changes), [x], node.name)
    return None


def _quantized_sooner(draft: Draft, match: Match) -> Call | Value | None:
    """Rounding comes before the layers that only move dequantised values, and may then cancel."""
    quantize: Any = match.nodes[0]
    x, *grid = quantize.inputs
    numbers = list(map(number_in, grid))
    if len(grid) < 2 or None in numbers or not 2**-100 < numbers[1] < 2**100:  # type: ignore[operator]
        return None
    if (source := made_by(draft, x, layers.Dequantize)) and not quantize.layer.bits:
        levels, *own = source.inputs
        is_same = levels.dtype == grid[0].dtype in BYTES and list(map(number_in, own)) == numbers
        return levels if is_same else None
    node = draft.sole(x, *_MOVING)
    if node is None or grid[0].dtype not in BYTES or x.dtype != FLOAT:
        return None
    if type(node.layer) is layers.Pad and (node.layer.mode, node.layer.value) != ("constant", 0):
        return None
    parts = node.inputs
    if not all(made_by(draft, part, layers.Dequantize) for part in parts):
        return None
    parts = [draft.add(quantize.layer, part, *grid) for part in parts]
    parts = [draft.add(layers.Dequantize(), part, grid[0]) for part in parts]
    moved = draft.add(node.layer, *parts, shape=x.shape, name=node.name)
    return Call(Store(bits=quantize.layer.bits), [moved, grid[0]])


X = Capture("x")
SPELLINGS: list[Rule] = [
    (Op((layers.IntegerDense, layers.IntegerConv), X, Capture("zero")), _on_bytes),
    (Op(layers.Cast, X), _as_floats),
    (Op(layers.Dequantize, ...), _rescaled),
    (Op(layers.Mul, X, Capture("y")), _dynamic),
    (Op(layers.Quantize, ...), _quantized_sooner),
]
