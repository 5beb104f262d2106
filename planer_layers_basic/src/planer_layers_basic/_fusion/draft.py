"""A graph that rules rewrite in place, one node after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core import Graph, Layer, Match, Node, Op, Value, map_leaves
from planer_core.sizes import describe_results, held_sizes, is_symbolic
from planer_layers_basic._layers.standard import FLOAT
from planer_layers_basic._layers.tensor.shapes import Flatten, Reshape, Squeeze, Unsqueeze

RESHAPING = (Reshape, Flatten, Squeeze, Unsqueeze)
"""The layers that keep all values in their order."""


class Call(NamedTuple):
    """A layer on these inputs, which takes the place and the outputs of a matched node."""

    layer: Layer
    inputs: Sequence[Value]
    name: str = ""


Rule = tuple[Op, Callable[["Draft", Match], Call | Value | None]]
"""A pattern, and the callback that gives what replaces its last node, or None to leave it."""


class Table(dict[Any, list[Rule]]):
    """Rules by the class of layer at which their patterns end, in the order to try them."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        for rule in rules:
            for kind in rule[0].ops:
                self.setdefault(kind, []).append(rule)


class Draft(Graph):
    """Keeps its links up to date as it changes, so that a sweep takes linear time.

    Nodes are removed as soon as nothing uses them, so a rule only has to say what is new.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.inputs, graph.nodes, graph.outputs)
        self._made_by: dict[Value, Node] = {}
        self._used_by: dict[Value, list[Node | None]] = {}
        self._times = dict.fromkeys(graph.nodes, 0)  # the nodes that are swept, in their order
        self._clock = 0
        self._added: list[Node] = []
        self._successors: dict[Node | Value, Any] = {}
        for node in graph.nodes:
            self._link(node)
        for value in graph.results:
            self._used_by.setdefault(value, []).append(None)

    def producer(self, value: Value) -> Node | None:
        return self._made_by.get(value)

    def consumers(self, value: Value) -> Sequence[Node | None]:
        return self._used_by.get(value, ())

    def sole(self, value: Value, *kinds: type) -> Any:
        """The node that makes `value`, if that has one use and the layer is of one of the kinds."""
        node = made_by(self, value, *kinds)
        return node if node and len(node.outputs) == 1 == len(self.consumers(value)) else None

    def time(self, node: Node) -> int:
        """Greater for a node that runs later."""
        return self._times[node]

    def add(self, layer: Layer, *inputs: Value, shape: Any = None, name: str = "") -> Value:
        """The result of a new node. With `shape`, it has that shape and its first input's type."""
        arrays = [value.constant for value in inputs]
        if all(array is not None for array in arrays) and not held_sizes(layer):
            with np.errstate(all="ignore"):
                return Value(constant=layer.forward(arrays if len(arrays) > 1 else arrays[0]))
        result = Value("", shape, inputs[0].dtype)
        if shape is None:
            describe_results(layer, inputs, [result])
        self._added.append(Node.of(layer, inputs, [result], name))
        return result

    def reshaped(self, value: Value, shape: Any) -> Value | None:
        """`value` in this shape, or None if it may not have as many values."""
        given: Any = value.shape
        if given is None or shape is None or math.prod(given) != math.prod(shape):
            return None
        if len(given) == len(shape) and given == shape:
            return value
        return self.add(plain_reshape(given, shape) or Reshape(shape), value, shape=shape)

    def sweep(self, table: Table) -> None:
        """Try the rules on each node in order, and again on the nodes that they bring in."""
        pending, self._times = list(reversed(self._times)), {}
        while pending:
            node = self._latest(pending.pop())
            if node.outputs and node.outputs[0] not in self._made_by:
                continue
            for pattern, callback in table.get(type(node.layer), ()):
                self._added = []
                if (match := pattern.match(self, node)) and (found := callback(self, match)):
                    pending += reversed(self._replace(node, found))
                    break
            else:
                self._clock += 1
                self._times[node] = self._clock

    def finished(self) -> Graph:
        return Graph(self.inputs, list(self._times), map_leaves(self.outputs, Value, self._latest))

    def _latest(self, item: Any) -> Any:
        while item in self._successors:
            item = self._successors[item]
        return item

    def _replace(self, old: Node, found: Call | Value) -> list[Node]:
        """Put what a rule found in the place of a node, and return the new nodes."""
        new = self._added
        for node in new:
            node.name = node.name or old.name
        if isinstance(found, Call):
            new.append(Node.of(found.layer, found.inputs, old.outputs, found.name or old.name))
        self._unlink(old)
        for node in new:
            self._link(node)
        if isinstance(found, Value):
            found.name = found.name or old.outputs[0].name
            self._redirect(old.outputs[0], found)
        self._drop_unused([*old.inputs, *(node.outputs[0] for node in new)])
        return new

    def _redirect(self, old: Value, new: Value) -> None:
        self._successors[old] = new
        for user in dict.fromkeys(self._used_by.get(old, ())):
            if user is None:
                self._used_by.setdefault(new, []).append(None)
                continue
            assert user.layer is not None
            inputs = [new if value is old else value for value in user.inputs]
            self._unlink(user)
            self._successors[user] = Node.of(user.layer, inputs, user.outputs, user.name)
            self._link(self._successors[user])

    def _drop_unused(self, values: list[Value]) -> None:
        while values:
            node = self._made_by.get(values.pop())
            if node is not None and not any(map(self._used_by.get, node.outputs)):
                self._unlink(node)
                self._times.pop(node, None)
                values += node.inputs

    def _link(self, node: Node) -> None:
        for value in node.inputs:
            self._used_by.setdefault(value, []).append(node)
        for value in node.outputs:
            self._made_by[value] = node

    def _unlink(self, node: Node) -> None:
        for value in node.inputs:
            self._used_by[value].remove(node)
        for value in node.outputs:
            del self._made_by[value]


def made_by(graph: Graph, value: Value, *kinds: type) -> Any:
    """The node that makes the value, if its layer is of one of the kinds."""
    node = graph.producer(value)
    return node if node is not None and type(node.layer) in kinds else None


def plain_reshape(shape: Any, target: Any) -> Layer | None:
    """A layer that gives `shape` the `target` at every size, if plain arguments can say that."""
    entries = [0 if is_symbolic(n) and shape[i:][:1] == (n,) else n for i, n in enumerate(target)]
    if sum(map(is_symbolic, entries)) > 1 or 0 in target:
        return None
    return Reshape([-1 if is_symbolic(n) else n for n in entries], copy_zeros=0 in entries)


def number_in(value: Value, beside: Value | None = None) -> float | None:
    """The one number in a constant, unless its axes would change the rank or type of `beside`."""
    constant = value.constant
    if constant is None or constant.size != 1:
        return None
    if beside is not None and constant.ndim:
        widens = beside.dtype is None or (constant.dtype.kind == "f" and constant.itemsize > 4)
        if widens or constant.ndim > len(beside.shape or ()):
            return None
    with np.errstate(over="ignore"):
        return float(
            (constant.astype(FLOAT) if beside and beside.dtype == FLOAT else constant).item()
        )
