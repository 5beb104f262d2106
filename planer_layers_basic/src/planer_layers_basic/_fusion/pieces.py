"""Turns products of integers into those of floats, for engines that have no others.

float32 holds every integer up to 2**24. Where the weights allow a larger sum, the input's features
are cut into pieces, whose sums are added as int32.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Graph, Match, Op, Shape, Value, WeightCache, namespace
from planer_core.tools import frozen
from planer_layers_basic._fusion.draft import Call, Draft, Table
from planer_layers_basic._fusion.folding import changed, vector, view
from planer_layers_basic._fusion.integers import FusedInteger
from planer_layers_basic._fusion.layers import FusedConv, FusedDense, FusedElementwise
from planer_layers_basic._fusion.sharing import without_repeats
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._layers.elementwise import ShapeKeeping
from planer_layers_basic._layers.nn.quantized import float_levels, rounded_input
from planer_layers_basic._layers.standard import FLOAT, Standard
from planer_layers_basic._layers.tensor.quantization import grid_of_call
from planer_layers_basic._support.arrays import on_axis

_EXACT_UP_TO = 1 << 24
_INPUT_SPAN = 255  # levels lie in a range this wide that includes 0
_MOST_PIECES = 64
_PRODUCTS = FusedConv, FusedDense
_weights = WeightCache()


class _Rounded(ShapeKeeping):
    """x on the grids of a QuantizedDense or a QuantizedConv."""

    name, family = "quantize", "arithmetic"

    def __init__(self, bits: int, axis: int) -> None:
        self.bits, self.axis = bits, axis

    def forward(self, x: Array) -> Array:
        return rounded_input(x, self.bits, self.axis)


class _Grid(Standard):
    """The scale of Calibrate's grid, and its lowest and highest level, which count from zero."""

    name, family = "calibrate", "arithmetic"

    def forward(self, x: Array) -> Array:
        zero, scale = grid_of_call(x)
        return namespace(x).concatenate([scale, 0 - zero, 255 - zero])

    def output_shape(self, *shapes: Shape) -> Shape:
        return (3,)


def _edges(weight: Array, most: int) -> list[int] | None:
    """Those of the fewest pieces of axis 1 whose sums float32 holds exactly."""
    weight = weight.reshape(*weight.shape[:2], -1)
    sums = np.maximum(weight, 0).sum(2), np.maximum(-weight, 0).sum(2)
    features = weight.shape[1]
    for count in range(1, min(most, features) + 1):
        edges = [features * k // count for k in range(count + 1)]
        largest = max(np.add.reduceat(each, edges[:-1], 1, float).max() for each in sums)
        if _INPUT_SPAN * largest <= _EXACT_UP_TO:
            return edges
    return None


def _pieces(fused: FusedInteger) -> list[Array]:
    """The weight as float32, cut along axis 1. There are none if no cuts make the sums exact."""
    groups = getattr(fused.layer, "groups", 1)

    def make() -> list[Array]:
        weight = fused.in_floats().weight
        most = _MOST_PIECES if groups == 1 else 1
        edges = _edges(weight, most) if fused.exact else [0, weight.shape[1]]
        return [frozen(np.ascontiguousarray(weight[:, a:b])) for a, b in pairwise(edges or ())]

    return _weights.get([*fused.weights, fused.zero_points], make, (fused.exact, groups))


def _product(fused: FusedInteger, weight: Array, **others: Any) -> FusedDense | FusedConv:
    if fused.is_dense:
        return FusedDense((weight,), **others)
    layer = changed(fused.layer, weight=weight, in_channels=weight.shape[1] * fused.layer.groups)
    return FusedConv(layer, **others, direct=True)


def _sums(draft: Draft, fused: FusedInteger, x: Value, pieces: Sequence[Array]) -> Value:
    parts, start = [], 0
    for weight in pieces:
        run = [start, start := start + weight.shape[1], None]
        key = ["...", run] if fused.is_dense else [[None] * 3, run]
        y = draft.add(_product(fused, weight), draft.add(layers.Index(key), x) if pieces[1:] else x)
        parts.append(draft.add(layers.Cast("int32"), y))
    return draft.add(layers.Add(), *parts) if len(parts) > 1 else parts[0]


def _in_floats(draft: Draft, match: Match) -> Call | Value | None:
    fused: Any = match.nodes[0].layer
    x, *operands = match.nodes[0].inputs
    if not (pieces := _pieces(fused)) or (fused.grid == "call" and x.dtype != FLOAT):
        return None
    if fused.gives_sums:
        return _sums(draft, fused, x, pieces)
    offset, scale, bias = (
        None if each is None else Value(constant=view(vector(each), -1, *[1] * fused.trailing_axes))
        for each in (fused.offset, fused.scale, fused.bias)
    )
    if fused.grid == "call":
        grid = draft.add(_Grid(), x)
        own_scale, low, high = (draft.add(layers.Index([i]), grid) for i in range(3))
        rounding = FusedElementwise(steps=tuple(map(Step, ("div", "round", "max", "min"))))
        x = draft.add(rounding, x, own_scale, low, high)
        scale = draft.add(layers.Mul(), scale, own_scale) if scale else own_scale
        if offset and fused.has_float_offset:
            offset = draft.add(layers.Unary("floor"), draft.add(layers.Div(), offset, scale))
    first = [(op, v) for op, v in (("add", offset), ("mul", scale), ("add", bias)) if v]
    steps = (*(Step(op) for op, _ in first), *fused.steps)
    operands = [value for _, value in first] + operands
    if len(pieces) == 1:
        return Call(_product(fused, pieces[0], steps=steps), [x, *operands])
    y = draft.add(layers.Cast("float32"), _sums(draft, fused, x, pieces))
    return Call(FusedElementwise(steps=steps), [y, *operands]) if steps else y


def _rounded_first(draft: Draft, match: Match) -> Call | None:
    """The weights take the scale in, since their integers times a huge input would overflow."""
    fused: Any = match.nodes[0].layer
    if not fused.bits:
        return None
    inputs, is_dense = match.nodes[0].inputs, type(fused) is FusedDense

    @np.errstate(all="ignore")
    def make() -> Array:
        weight = float_levels(np.concatenate(fused.arrays[:-2]))
        return frozen(weight * on_axis(fused.scale, 0, weight.ndim))

    weight = _weights.get(fused.arrays[:-1], make)
    x, *operands = inputs[fused.parts - 1 :]
    if fused.parts > 1:
        x = draft.add(layers.Concatenate(1), *inputs[: fused.parts])
    changes = {"weights": (weight,)} if is_dense else {"layer": changed(fused.layer, weight=weight)}
    x = draft.add(_Rounded(fused.bits, -1 if is_dense else 1), x)
    return Call(changed(fused, **changes, scale=None, parts=1), [x, *operands])


def _is_integer(layer: Any) -> bool:
    return type(layer) is FusedInteger or (type(layer) in _PRODUCTS and layer.bits > 0)


def with_float_products(graph: Graph) -> Graph:
    if not any(_is_integer(node.layer) for node in graph.nodes):
        return graph
    draft = Draft(graph)
    draft.sweep(Table([(Op(FusedInteger, ...), _in_floats), (Op(_PRODUCTS, ...), _rounded_first)]))
    return without_repeats(draft.finished())
