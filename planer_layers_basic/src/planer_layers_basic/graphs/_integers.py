"""Finds the products of dequantised bytes, before planning turns their weights into floats.

ONNX's QDQ files spell them so. So do the files of release 0.1.0, which cut long sums into pieces.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Graph, Node, PlanerError, Value, WeightCache
from planer_core.tools import WEIGHTS, Deferred, frozen
from planer_layers_basic._fusion.draft import made_by
from planer_layers_basic._fusion.folding import changed, vector
from planer_layers_basic._fusion.integers import FusedInteger
from planer_layers_basic._fusion.rules.integers import BYTES, grid_of
from planer_layers_basic._layers.nn.conv import ORDINARY
from planer_layers_basic._layers.nn.quantized import signed_levels
from planer_layers_basic._layers.standard import FLOAT

_MOST_TERMS = 1 << 15  # of a sum that the model takes in floats, so that it fits an int32
# Every planner of a net gets the same arrays, so that engines prepare them once.
_arrays = WeightCache(weak=True)


class _Product(NamedTuple):
    """Of x and a weight (out, in, ...). `scale` is None if the weight's levels are not scaled."""

    layer: Any
    x: Value
    weight: Array
    zero_points: Array
    scale: Array


def with_integer_products(graph: Graph) -> Graph:
    if not any(type(node.layer) is layers.Dequantize for node in graph.nodes):
        return graph
    nodes = [new for node in graph.nodes for new in _in_integers(graph, node) or [node]]
    return Graph(graph.inputs, nodes, graph.outputs).pruned()


def _in_integers(graph: Graph, node: Node) -> list[Node] | None:
    is_sum = type(node.layer) is layers.Add and len(node.inputs) > 1
    found = _joined_pieces(graph, node) if is_sum else _product(graph, node)
    source = found and made_by(graph, found.x, layers.Dequantize)
    if not found or not source or source.layer.block:
        return None
    levels, zero, *scale = source.inputs
    stored = made_by(graph, levels, layers.Quantize)
    dtype = _byte_type(graph, levels)
    is_own = stored is not None and made_by(graph, zero, layers.Calibrate) is not None
    if dtype is None or (found.scale is None) == bool(scale):
        return None
    if not all(v.constant is not None and v.constant.size == 1 for v in (zero, *scale)[is_own:]):
        return None
    grid, bias = grid_of(zero, dtype), found.layer.bias
    if grid is not None and not 0 <= grid <= 255:
        return None
    fused = FusedInteger(found.layer, (found.weight,), grid, found.zero_points, gives_sums=is_sum)
    if not scale:
        return None if bias is not None else [Node.of(fused, [found.x], node.outputs, node.name)]
    if found.weight[0].size > _MOST_TERMS:
        return None
    factors = vector(found.scale * scale[0].constant.reshape(()))
    fused, x = changed(fused, scale=factors, bias=bias, exact=False), Value(dtype=FLOAT)
    return [
        Node.of(source.layer, [levels, zero], [x], source.name),
        Node.of(fused, [x], node.outputs, node.name),
    ]


def _byte_type(graph: Graph, levels: Value) -> Any:
    """The type of the value, if that is known to be one of the bytes."""
    node: Any = graph.producer(levels)
    while levels.dtype is None and node and node.layer and node.inputs:
        if type(node.layer) is layers.Calibrate:
            return BYTES[0]
        keeps_type = node.layer.family == "shape" or type(node.layer) is layers.Maxpool
        if not keeps_type and type(node.layer) is not layers.Quantize:
            return None
        levels = node.inputs[type(node.layer) is layers.Quantize]
        node = graph.producer(levels)
    return levels.dtype if levels.dtype in BYTES else None


def _joined_pieces(graph: Graph, total: Node) -> _Product | None:
    pieces, starts, sources = [], [0], set()
    for part in total.inputs:
        cast = made_by(graph, part, layers.Cast)
        node = cast and cast.layer.dtype == "int32" and graph.producer(cast.inputs[0])
        piece: Any = node and _product(graph, node)
        cut = piece and made_by(graph, piece.x, layers.Index)
        if not cut or piece.scale is not None or getattr(piece.layer, "groups", 1) > 1:
            return None
        starts.append(starts[-1] + piece.weight.shape[1])
        run, rank = slice(*starts[-2:]), piece.weight.ndim
        key = [slice(None), run, *[slice(None)] * (rank - 2)]
        if list(cut.layer._expanded(rank)) != key or (rank == 2 and "..." not in cut.layer.index):
            return None
        window = [getattr(piece.layer, n, None) for n in ("stride", "dilation", "padding", "bias")]
        zeros = b"" if piece.zero_points is None else piece.zero_points.tobytes()
        sources.add((cut.inputs[0], len(piece.weight), piece.weight.shape[2:], repr(window), zeros))
        pieces.append(piece)
    if len(sources) > 1:
        return None
    weights = [piece.weight for piece in pieces]
    weight = _arrays.get(weights, lambda: frozen(np.concatenate(weights, 1)))
    size = "in_features" if weight.ndim == 2 else "in_channels"
    layer = changed(pieces[0].layer, **{size: starts[-1]})
    return _Product(layer, sources.pop()[0], weight, pieces[0].zero_points, None)


def _product(graph: Graph, node: Node) -> _Product | None:
    """The node, if it is a dense layer or a convolution whose weight is constant bytes."""
    layer: Any = node.layer
    if type(layer) is layers.MatMul and len(node.inputs) == 2:
        matrix, is_turned = node.inputs[1], True
        if (turn := made_by(graph, matrix, layers.Permute)) and turn.layer.axes in (None, (1, 0)):
            matrix, is_turned = turn.inputs[0], False
        found = _weight(graph, matrix, is_turned)
        if not found or found[0].ndim != 2:
            return None
        return _Product(layers.Dense(*found[0].shape[::-1], bias=False), node.inputs[0], *found)
    if type(layer) is not Deferred or layer.cls not in (layers.Dense, *ORDINARY):
        return None
    others = dict(layer.arguments.get(WEIGHTS, {}))
    slot, arrays = others.pop("weight", None), [value.constant for value in node.inputs]
    if not slot or layer.data_count != 1 or sum(each is None for each in arrays[1:]) != 1:
        return None
    if not (found := _weight(graph, node.inputs[slot.position], False)):
        return None
    try:
        bound: Any = changed(layer, arguments=layer.arguments | {WEIGHTS: others}).bind(arrays)
    except PlanerError:  # planning will name its fault
        return None
    return _Product(bound, node.inputs[0], *found) if bound.weight.shape == found[0].shape else None


def _weight(graph: Graph, value: Value, is_turned: bool) -> tuple[Array, Array, Array] | None:
    node = made_by(graph, value, layers.Dequantize)
    if node is None or node.layer.block or any(each.constant is None for each in node.inputs):
        return None
    stored, zero, *scale = (each.constant for each in node.inputs)
    if stored.dtype not in BYTES or stored.ndim < 2 or not stored.size:
        return None
    axis = stored.ndim - 1 if is_turned else 0
    count = stored.shape[axis] if node.layer.axis % stored.ndim == axis else 1
    if any(each.size != 1 and each.shape != (count,) for each in (zero, *scale)):
        return None
    if not np.array_equal(zero, zero.astype(stored.dtype)):
        return None
    zero, *scale = (
        np.broadcast_to(each.reshape(-1), stored.shape[axis]) for each in (zero, *scale)
    )
    weight = _arrays.get([stored], lambda: signed_levels(stored.T if is_turned else stored), axis)
    zero = signed_levels(zero.astype(stored.dtype))
    return weight, vector(zero, np.int8) if zero.any() else None, scale[0] if scale else None
