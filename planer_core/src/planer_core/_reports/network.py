"""A net as a networkx graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from planer_core._contract.graph import Graph, Names, Value
from planer_core._plugins.extras import require
from planer_core._reports.shapes import sized

if TYPE_CHECKING:
    from planer_core._net.net import Net

INPUT, OUTPUT = "input", "output"


def to_networkx(net: Net, shapes: Sequence[Sequence[int]] | None) -> Any:
    """A DiGraph of every layer, or of those that run at these input shapes."""
    return digraph(net.graph if shapes is None else sized(net.graph, shapes).graph)


def digraph(graph: Graph) -> Any:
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
        sources[value] = add_end(INPUT, value.name, [], value)
    for key, node in zip(keys, graph.nodes, strict=True):
        layer = node.layer
        assert layer is not None
        about = {"kind": layer.name, "family": layer.family, "arguments": layer.para()}
        add(key, node.inputs, node.outputs, name=node.name, **about, layer=layer)
        sources.update(dict.fromkeys(node.outputs, key))
    for name, value in named_leaves(graph.outputs, OUTPUT):
        add_end(OUTPUT, name, [value], value)
    return network


def named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The items of nested results, each with its path: `output.0`, `output.boxes`."""
    if isinstance(tree, (dict, tuple, list)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from named_leaves(item, f"{name}.{key}" if name else str(key))
    elif tree is not None:
        yield name, tree
