"""Keeps a graph's large matrices at their own width, and each of them once."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Graph, Node, Value, WeightCache
from planer_core.tools import LARGE, WEIGHTS, Deferred, as_halves, frozen, nested_nodes
from planer_layers_basic._fusion.draft import made_by
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._support.stored import Blocks
from planer_layers_basic.graphs._integers import with_integer_products

_SHORTEST_BLOCK = 16
# Every planner of a net gets the same matrices, so that engines prepare them once.
_recognised = WeightCache(weak=True)


def compact_weights(graph: Graph) -> None:
    """In a newly converted graph, share equal matrices, and halve those that lose nothing."""
    seen: dict[Any, list[tuple[Array, Array]]] = {}
    for node in nested_nodes(graph):
        state = vars(node.layer) if type(node.layer) in (layers.Dense, layers.Embedding) else {}
        weight = state.get("weight")
        if weight is None or weight.size < LARGE or weight.dtype != np.float32:
            continue
        bits = weight.view(np.uint32)
        alike = seen.setdefault((bits.shape, bits[len(bits) // 2].tobytes()), [])
        found = next((held for other, held in alike if np.array_equal(other, bits)), None)
        state["weight"] = as_halves(weight) if found is None else found
        alike += [(bits, state["weight"])] * (found is None)


def with_blocks_kept(graph: Graph) -> Graph:
    """Products and look-ups take their matrix as `Blocks`, before planning dequantises it."""
    graph = with_integer_products(graph)
    nodes = [_holding_blocks(graph, node) or node for node in graph.nodes]
    return Graph(graph.inputs, nodes, graph.outputs).pruned()


def _holding_blocks(graph: Graph, node: Node) -> Node | None:
    layer: Any = node.layer
    if type(layer) is layers.Gather and layer.axis == 0 and len(node.inputs) == 2:
        table, x = node.inputs
        matrix = _matrix(graph, table)
        new: Any = matrix and changed(layers.Embedding(*matrix.shape), weight=matrix)
    elif type(layer) is layers.MatMul and len(node.inputs) == 2 and node.inputs[0].constant is None:
        x, matrix = node.inputs[0], _matrix(graph, node.inputs[1], transposed=True)
        new = matrix and changed(layers.Dense(*matrix.shape[::-1], bias=False), weight=matrix)
    elif type(layer) is Deferred and layer.cls is layers.Dense and layer.data_count == 1:
        x, slot = node.inputs[0], layer.arguments.get(WEIGHTS, {}).get("weight")
        matrix = slot and _matrix(graph, node.inputs[slot.position])
        if not matrix or any(v.constant is None for v in node.inputs[slot.position + 1 :]):
            return None
        arrays = [value.constant for value in node.inputs]
        sizes = tuple(map(layer.arguments.get, ("out_features", "in_features")))
        if slot.position > 1 or matrix.shape != sizes:
            return None
        others = {name: s for name, s in layer.arguments[WEIGHTS].items() if name != "weight"}
        rest = changed(layer, arguments=layer.arguments | {WEIGHTS: others})
        new = changed(rest.bind(arrays), weight=matrix)
    else:
        return None
    return Node.of(new, [x], node.outputs, node.name) if new else None


def _contents(graph: Graph, value: Value) -> Array:
    """Those of a constant, or of one that is only unpacked and cut. None for any other value."""
    node = made_by(graph, value, layers.Unpack) or made_by(graph, value, layers.Index)
    given = None if node is None else _contents(graph, node.inputs[0])
    return value.constant if given is None else node.layer(given)


def _matrix(graph: Graph, value: Value, transposed: bool = False) -> Blocks | None:
    """The value, if it is constant levels that are dequantised in blocks along its rows."""
    views: list[Any] = []
    for kind in layers.Index, layers.Reshape:
        if not transposed and (view := made_by(graph, value, kind)):
            views.insert(0, view.layer)
            value = view.inputs[0]
    node = made_by(graph, value, layers.Dequantize)
    if node is None or len(node.inputs) != 3 or node.inputs[2].constant is None:
        return None
    try:
        return _recognised.get(
            [node.layer, node.inputs[2].constant],
            lambda: _blocks(graph, node, views, transposed),
            (transposed, repr(views), *map(id, node.inputs)),
        )
    except ValueError:  # planning will dequantise it, or name its fault
        return None


def _blocks(graph: Graph, node: Any, views: list[Any], transposed: bool) -> Blocks:
    levels, zero, scale = node.inputs
    scales, zeros, codes = scale.constant, _contents(graph, zero), None
    if (lookup := made_by(graph, levels, layers.Gather)) and lookup.inputs[0].shape == (16,):
        codes, levels = lookup.inputs[0].constant, lookup.inputs[1]
        _expect(codes is not None and codes.dtype == np.float32)
    unpack = made_by(graph, levels, layers.Unpack)
    data, bits = (unpack.inputs[0].constant, unpack.layer.bits) if unpack else (levels.constant, 8)
    _expect(data is not None and zeros is not None and data.dtype in (np.uint8, np.int8))
    shape = unpack.layer.output_shape(data.shape) if unpack else data.shape
    is_signed = unpack.layer.signed if unpack else data.dtype == np.int8
    _expect(codes is None or (bits == 4 and not is_signed))

    if node.layer.block:  # ONNX's own blocks
        _expect(len(shape) == 2 and not views and node.layer.axis % 2 != transposed)
        (rows, depth), size = shape[:: -1 if transposed else 1], node.layer.block
        scales, zeros = (scales.T, zeros.T) if transposed else (scales, zeros)
        grid: tuple[int, ...] = rows, -(-depth // size)
    else:
        _expect(len(shape) == 3 and not transposed)
        (rows, _, size), grid = shape, (*shape[:2], 1)
        depth = _kept_columns(views, shape)
    _expect(scales.shape == grid and (zeros.size == 1 or zeros.shape == grid))
    _expect(rows * depth >= LARGE and size >= _SHORTEST_BLOCK and not size & size - 1)

    # Most files hold their levels as `Blocks` does. The others are copied into that form.
    if bits == 2 or is_signed or transposed or (node.layer.block and depth % size):
        data = unpack.layer(data) if unpack else data
        data = (data.T if transposed else data).reshape(rows, -1).view(np.uint8)
        middle = is_signed << bits - 1
        data = np.pad(data + np.uint8(middle), [(0, 0), (0, -data.shape[1] % size)])
        data = data if bits == 8 else data[:, ::2] | data[:, 1::2] << 4
        zeros, bits = zeros.astype(np.float32) + middle, max(bits, 4)
    octets = frozen(data).reshape(rows, grid[1], size * bits // 8)
    scales, zeros = (np.require(each, np.float32, ["C", "A"]) for each in (scales, zeros))
    by_block = rows, grid[1], 1
    zeros = zeros.reshape(by_block if zeros.size > 1 else ())
    return Blocks((rows, depth), bits, octets, scales.reshape(by_block), zeros, codes)


def _kept_columns(views: list[Any], shape: tuple[int, ...]) -> int:
    """The values of a row that the views keep. They must join its blocks, and may cut its end."""
    whole = shape[0], shape[1] * shape[2]
    _expect(bool(views) and type(views[0]) is layers.Reshape)
    _expect(views[0].output_shape(shape) == whole)
    if len(views) == 1:
        return whole[1]
    *outer, last = views[1]._expanded(2)
    _expect(outer == [slice(None)] and isinstance(last, slice) and last == slice(last.stop))
    return len(range(whole[1])[last])


def _expect(holds: Any) -> None:
    if not holds:
        raise ValueError
