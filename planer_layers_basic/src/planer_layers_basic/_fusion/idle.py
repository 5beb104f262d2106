"""Drops layers that do nothing at these shapes, so that their neighbours can be fused."""

from __future__ import annotations

from planer_core import Graph, Node, Value
from planer_layers_basic._layers.tensor.padding import Pad
from planer_layers_basic._layers.tensor.shapes import Identity


def drop_idle(graph: Graph) -> Graph:
    same: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        assert node.layer is not None
        inputs = [same.get(value, value) for value in node.inputs]
        if _is_idle(node) and None not in graph.consumers(node.outputs[0]):
            same[node.outputs[0]] = inputs[0]
        elif inputs == list(node.inputs):
            nodes.append(node)
        else:
            nodes.append(Node.of(node.layer, inputs, node.outputs, node.name))
    return Graph(graph.inputs, nodes, graph.outputs)


def _is_idle(node: Node) -> bool:
    layer = node.layer
    if not len(node.inputs) == len(node.outputs) == 1:
        return False
    if type(layer) is Pad:
        return not layer.padding or (
            isinstance(layer.padding, tuple) and not any(map(any, layer.padding))
        )
    return type(layer) is Identity
