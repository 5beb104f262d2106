"""Settles what follows from the input shapes: every known shape, size arithmetic and checks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.deferred import Deferred
from planer_core._contract.errors import LayerError
from planer_core._contract.graph import Graph, Node, Value, map_leaves
from planer_core._contract.layer import Layer, Shape, apply, failure

# A plan keeps what it folds, so large results are left to each call.
_FOLDING_GROWTH = 1 << 20


def specialize(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    """A graph for these input shapes alone. Values keep their names, and get shapes where known."""
    known = {
        old: Value(old.name, tuple(shape), old.dtype)
        for old, shape in zip(graph.inputs, shapes, strict=True)
    }
    nodes = []
    for node in graph.nodes:
        assert node.layer is not None
        inputs = [known.get(value, value) for value in node.inputs]
        outputs = [Value(value.name) for value in node.outputs]
        known.update(zip(node.outputs, outputs, strict=True))
        try:
            settled = _settle(node.layer, inputs, outputs, node.name)
        except Exception as error:
            raise failure(node.layer, node.name, [v.shape for v in inputs], error) from error
        if settled is not None:
            nodes.append(settled)
    results = map_leaves(graph.outputs, Value, lambda value: known.get(value, value))
    return Graph([known[value] for value in graph.inputs], nodes, results).pruned()


def _settle(layer: Layer, inputs: list[Value], outputs: list[Value], name: str) -> Node | None:
    """Fill in the outputs; return the node if it still has to run."""
    if isinstance(layer, Deferred) and all(
        value.constant is not None for value in inputs[layer.data_count :]
    ):
        inputs, layer = inputs[: layer.data_count], layer.bind([v.constant for v in inputs])
    node = Node.of(layer, inputs, outputs, name)
    shapes: list[Any] = [value.shape for value in inputs]
    if None in shapes:
        return node
    arrays: list[Any] = [value.constant for value in inputs]
    if layer.reads_shapes_only:
        arrays = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    if all(array is not None for array in arrays):
        folded = evaluate(node, arrays, _FOLDING_GROWTH)
        if folded is not None:
            for value, array in zip(outputs, folded, strict=True):
                array.flags.writeable = False
                value.constant, value.shape, value.dtype = array, array.shape, array.dtype
            return None
    for value, shape in zip(outputs, _shapes_of(layer, shapes), strict=False):
        value.shape = shape
    return node


def _shapes_of(layer: Layer, shapes: Sequence[Shape]) -> list[Shape]:
    found = layer.output_shape(*shapes)
    if found is None:
        return []
    return [tuple(map(int, shape)) for shape in (found if isinstance(found, list) else [found])]


def evaluate(node: Node, arrays: list[Array], growth: int) -> list[Array] | None:
    """The node's results for constant inputs; None if they exceed the inputs by `growth` values."""
    assert node.layer is not None
    limit = growth + sum(array.size for array in arrays)
    if sum(map(math.prod, _shapes_of(node.layer, [array.shape for array in arrays]))) > limit:
        return None
    with np.errstate(all="ignore"):
        result = apply(node.layer, arrays, None)
    results = [np.asarray(item).view() for item in unpack(result, node)]
    return results if sum(array.size for array in results) <= limit else None


def unpack(result: Any, node: Node) -> Sequence[Array]:
    """As many of a layer's results as the node has outputs."""
    results = result if isinstance(result, (tuple, list)) else (result,)
    count = len(node.outputs)
    if count == 1 < len(results) and node.layer is not None and node.layer.result_count == 1:
        # Captured as one array, `layer(x)[0]` would index the first result instead of picking it.
        raise LayerError(f"forward returned {len(results)} arrays: set the layer's result_count")
    if len(results) < count or (count and results[0] is None):
        given = 0 if result is None else len(results)
        raise LayerError(f"forward returned {given} arrays, and the net expects {count}")
    return results[:count]
