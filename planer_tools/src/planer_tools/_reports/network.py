"""A graph of layers as a networkx graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from planer_core import Graph, Value, named_leaves
from planer_core.tools import Names, require


def to_networkx(graph: Graph) -> Any:
    """Inputs, uses of layers and outputs as nodes, in an order in which they can run."""
    network = require("networkx", "a graph of the net").DiGraph()
    names = Names()
    keys = [names.claim(node.name) for node in graph.nodes]  # layers keep their own names
    sources: dict[Value, str] = {}

    def add(key: str, reads: Sequence[Value], gives: Sequence[Value], **attributes: Any) -> None:
        shapes = tuple(value.shape for value in gives)
        constants = tuple(value.constant for value in reads if value.constant is not None)
        network.add_node(key, **attributes, shape=shapes[0] if shapes else None, shapes=shapes)
        network.nodes[key]["constants"] = constants
        for value in reads:
            if value in sources:
                network.add_edge(sources[value], key, value=value.name, shape=value.shape)

    def add_end(role: str, name: str, reads: Sequence[Value], value: Value) -> str:
        key = names.claim(name)
        add(key, reads, [value], name=name, kind=role, family=role, arguments={}, layer=None)
        return key

    for value in graph.inputs:
        sources[value] = add_end("input", value.name, [], value)
    for key, node in zip(keys, graph.nodes, strict=True):
        layer = node.layer
        assert layer is not None
        about = {"kind": layer.name, "family": layer.family, "arguments": layer.para()}
        add(key, node.inputs, node.outputs, name=node.name, **about, layer=layer)
        sources.update(dict.fromkeys(node.outputs, key))
    for name, value in named_leaves(graph.outputs, "output"):
        add_end("output", name, [value], value)
    return network
