"""Shows the layers within a branch or a loop among the others."""

from contextlib import suppress
from typing import Any

from planer_core import Graph, Layer, Node, PlanerError, Value, map_leaves, named_leaves
from planer_core.tools import inner_graphs, specialize
from planer_layers_basic.graphs import measured_shapes


def opened(graph: Graph) -> Graph:
    """A graph to look at, not to run: a layer's inner layers come before it, and lead into it.

    They are named after it, as in `if.then/conv`. A loop has the shapes of its first round.
    """
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.layer is not None and inner_graphs(node.layer):
            start = len(nodes)
            results = [
                value
                for path, inner in named_leaves(node.layer.para(), node.name)
                if isinstance(inner, Graph)
                for value in _splice(inner, node, path, nodes)
            ]
            read = {value for inner in nodes[start:] for value in inner.inputs}
            own = [*node.inputs[:1], *(value for value in node.inputs[1:] if value not in read)]
            node = Node.of(node.layer, [*own, *results], node.outputs, node.name)
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)


def _splice(inner: Graph, holder: Node, path: str, nodes: list[Node]) -> list[Value]:
    """Add an inner graph's nodes, and return its results. It takes its holder's last inputs."""
    given = holder.inputs[len(holder.inputs) - len(inner.inputs) :]
    shapes: list[Any] = [value.shape for value in given]
    if len(given) == len(inner.inputs) and all(s is not None and None not in s for s in shapes):
        with suppress(PlanerError):  # it may be a branch that is not taken at this size
            inner = specialize(inner, shapes, measure=measured_shapes)
    inner = opened(inner)
    values = dict(zip(inner.inputs, given, strict=False))
    for node in inner.nodes:
        assert node.layer is not None
        outputs = [Value(value.name, value.shape) for value in node.outputs]
        inputs = [values.get(value, value) for value in node.inputs]
        nodes.append(Node.of(node.layer, inputs, outputs, f"{path}/{node.name}"))
        values.update(zip(node.outputs, outputs, strict=True))
    return [values.get(value, value) for value in inner.results]


def shown_arguments(layer: Layer) -> Any:
    """The layer's arguments, with each graph as a few words."""
    return map_leaves(layer.para(), Graph, repr)
