"""Passes for layers that have the same inputs: equal ones run once, and products run as one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from planer_core import Graph, Layer, Node, Value, map_leaves
from planer_core.sizes import Size, planning
from planer_layers_basic._fusion.folding import vector
from planer_layers_basic._fusion.integers import FusedInteger
from planer_layers_basic._fusion.layers import FusedDense
from planer_layers_basic._layers.tensor.slicing import Split

_SMALL = 64  # values in a constant that is compared by its contents
_MOST_MERGED = 4  # more belong to several blocks, whose results should not all be held at once


def without_repeats(graph: Graph) -> Graph:
    """The graph with one node for each set of equal layers that have the same inputs."""
    earlier: dict[Hashable, list[Node]] = {}
    twins: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        layer: Any = node.layer
        if not twins.keys().isdisjoint(node.inputs):
            node = Node.of(layer, [twins.get(x, x) for x in node.inputs], node.outputs, node.name)
        if layer.symbolic_sizes and not layer.is_random and layer.family != "control":
            alike = earlier.setdefault((type(layer), *map(_identity, node.inputs)), [])
            if twin := next((each for each in alike if _are_equal(each, node)), None):
                twins.update(zip(node.outputs, twin.outputs, strict=True))
                continue
            alike.insert(0, node)
            del alike[_SMALL:]  # so that the search takes linear time
        nodes.append(node)
    return Graph(graph.inputs, nodes, map_leaves(graph.outputs, Value, lambda y: twins.get(y, y)))


def _identity(value: Value) -> Hashable:
    array = value.constant
    if array is None or array.size > _SMALL or array.dtype == object:
        return value
    return array.dtype, array.shape, array.tobytes()


def _are_equal(a: Node, b: Node) -> bool:
    return len(a.outputs) == len(b.outputs) and _state(a.layer) == _state(b.layer)


def _state(item: Any) -> Any:
    """What decides the results of a layer. Arrays and other objects equal only themselves."""
    if isinstance(item, (list, tuple)):
        return list(map(_state, item))
    if isinstance(item, (Size, int, float, str)):
        return repr(planning.get().simplified(item))
    if item is not None and isinstance(item, Layer):  # the slowest test
        held = vars(item).items()
        return type(item), {k: _state(v) for k, v in held if k not in ("_arguments", "_revision")}
    return id(item)


def with_merged_products(graph: Graph) -> Graph:
    """One product and a split, in place of those that project one input, as to q, k and v."""
    siblings: dict[tuple[Value, Hashable], list[Any]] = {}
    for node in graph.nodes:
        if (kind := _kind_of_dense(node.layer)) and node.outputs[0].shape:
            siblings.setdefault((node.inputs[0], kind), []).append(node)
    replaced: dict[Node, list[Node]] = {}
    for (x, _), group in siblings.items():
        if 1 < len(group) <= _MOST_MERGED:
            parts, layer = [n.outputs[0] for n in group], side_by_side([n.layer for n in group])
            y, name = Value("", (*parts[0].shape[:-1], layer.out_features), x.dtype), group[0].name
            split = Split([part.shape[-1] for part in parts], axis=-1)
            replaced |= {node: [] for node in group}
            replaced[group[0]] = [Node.of(layer, [x], [y], name), Node.of(split, [y], parts, name)]
    nodes = [new for node in graph.nodes for new in replaced.get(node, [node])]
    return Graph(graph.inputs, nodes, graph.outputs)


def _kind_of_dense(layer: Any) -> Hashable:
    """What products must have in common to be merged. None for any layer that cannot be."""
    if type(layer) not in (FusedDense, FusedInteger) or layer.steps:
        return None
    if type(layer) is FusedDense:
        return FusedDense, layer.bits
    fits = layer.is_dense and not (layer.gives_sums or layer.has_float_offset)
    return (layer.grid, layer.exact) if fits else None


def side_by_side(dense: Sequence[Any]) -> Any:
    """The product whose result is the concatenation of theirs. They have no steps."""

    def joined(name: str, neutral: float, dtype: Any = np.float32) -> Any:
        pieces = [(getattr(layer, name), layer.out_features) for layer in dense]
        if all(piece is None for piece, _ in pieces):
            return None
        whole = np.concatenate([np.full(n, neutral) if p is None else p for p, n in pieces])
        return vector(whole, dtype)

    if type(first := dense[0]) is FusedInteger:
        weights = tuple(weight for layer in dense for weight in layer.weights)
        vectors = joined("zero_points", 0, np.int8), joined("offset", 0, np.int32)
        floats = joined("scale", 1), joined("bias", 0)
        return FusedInteger(first.layer, weights, first.grid, *vectors, *floats, exact=first.exact)
    weights = tuple(weight for layer in dense for weight in layer.stored)
    return FusedDense(weights, joined("scale", 1), joined("bias", 0))
