"""Finds patterns of nodes in a graph, for converters and for graph passes."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from planer_core._contract.errors import InputError, ModelError
from planer_core._contract.graph import Graph, Node, Value
from planer_core._contract.trees import leaves

# Keys are capture names, and the Op objects already tied to a node.
_Bound = dict[Any, Any]


@dataclass(frozen=True, eq=False)
class Capture:
    """Matches any argument for which `where` holds. A repeated name must be the same value."""

    name: str
    where: Callable[[Any], bool] | None = None


class OneOf:
    """Matches what any of its options matches, trying them in order."""

    def __init__(self, *options: Any) -> None:
        if not options:
            raise InputError("OneOf needs at least one option")
        self.options = options


class Op:
    """Matches the first output of a node, by op name or exact layer class (or a tuple of them).

    Arguments are patterns, lists of patterns or literals, given by position or by name. A number
    also matches a scalar constant. Arguments left out must have their default value, unless
    the last one by position is `...`, which matches whatever else the node has.
    """

    def __init__(self, op: str | type | tuple[str | type, ...], /, *args: Any, **named: Any):
        self.ops = op if isinstance(op, tuple) else (op,)
        if not self.ops or not all(isinstance(each, (str, type)) for each in self.ops):
            raise InputError(f"Op takes an op name or a layer class first, and got {op!r}")
        self._open = bool(args) and args[-1] is ...
        self._args, self._named = args[: len(args) - self._open], named
        self._patterns = [*self._args, *named.values()]
        self._label: str | None = None
        self._commutes = False
        self._output = 0

    def named(self, label: str) -> Op:
        """This pattern, also capturing the node itself."""
        twin = copy.copy(self)
        twin._label = label
        return twin

    def either_order(self) -> Op:
        """This pattern, with its first two arguments free to swap."""
        if len(self._args) + len(self._named) < 2:
            raise InputError("either_order needs a pattern with two arguments")
        twin = copy.copy(self)
        twin._commutes = True
        return twin

    def output(self, position: int) -> Op:
        """This pattern, standing as an argument for another output of its node than the first."""
        twin = copy.copy(self)
        twin._output = position
        return twin

    def match(self, graph: Graph, node: Node) -> Match | None:
        """The match that ends at `node`, if nothing outside it needs one of its inner values."""
        for bound in self._match_node(graph, node, {}):
            captures = {key: item for key, item in bound.items() if isinstance(key, str)}
            if len(bound) == len(captures) + 1:  # a single node, which has no inner values
                return Match((node,), captures)
            nodes = tuple(dict.fromkeys(n for key, n in bound.items() if isinstance(key, Op)))
            inner = {value for other in nodes if other is not node for value in other.outputs}
            if inner.isdisjoint(leaves(captures, Value)) and all(
                user in nodes for value in inner for user in graph.consumers(value)
            ):
                return Match(nodes, captures)
        return None

    def _match_node(self, graph: Graph, node: Node, bound: _Bound) -> Iterator[_Bound]:
        if (node.op if node.layer is None else type(node.layer)) not in self.ops:
            return
        if self in bound:
            yield from [bound] if bound[self] is node else []
            return
        if len(self._args) > len(node.args) or (self._named and self._named.keys() - node.args):
            return
        names = [*list(node.args)[: len(self._args)], *self._named]
        if not self._open and len(node.args) > len(self._args) and unhandled_arguments(node, names):
            return
        bound = {**bound, self: node}
        if self._label is not None and bound.setdefault(self._label, node) is not node:
            return
        patterns, actual = self._patterns, [node.args[name] for name in names]
        yield from _match_each(graph, patterns, actual, bound)
        if self._commutes:
            yield from _match_each(graph, patterns, [actual[1], actual[0], *actual[2:]], bound)


@dataclass(frozen=True)
class Match:
    """The matched nodes, last one first, and what was captured: `match["x"]`."""

    nodes: tuple[Node, ...]
    captures: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.captures[name]


def rewrite(graph: Graph, pattern: Op, replace: Callable[[Match], Sequence[Node] | None]) -> Graph:
    """Swap each match for the nodes that `replace` returns; None leaves it.

    The new nodes must produce the outputs of `match.nodes[0]`. Matches never overlap.
    """
    replacements: dict[Node, Sequence[Node]] = {}
    for node in graph.nodes:
        match = pattern.match(graph, node)
        if match is None or any(other in replacements for other in match.nodes):
            continue
        if (new := replace(match)) is not None:
            produced = {value for each in new for value in each.outputs}
            if any(graph.consumers(value) for value in set(node.outputs) - produced):
                raise ModelError(f"the replacement for {node.op} does not produce its outputs")
            replacements.update(dict.fromkeys(match.nodes, ()))
            replacements[node] = new
    if not replacements:
        return graph
    nodes = [new for node in graph.nodes for new in replacements.get(node, (node,))]
    return Graph(graph.inputs, nodes, graph.outputs)


def pattern_size(pattern: Any) -> int:
    """How many ops the pattern spans at most."""
    if isinstance(pattern, Op):
        return 1 + pattern_size(pattern._patterns)
    if isinstance(pattern, OneOf):
        return max(map(pattern_size, pattern.options))
    return sum(map(pattern_size, pattern)) if isinstance(pattern, (list, tuple)) else 0


def pattern_ops(pattern: Any) -> Iterator[str | type]:
    """Every op that occurs in the pattern."""
    for part in leaves(pattern, (Op, OneOf)):
        if isinstance(part, Op):
            yield from part.ops
        yield from pattern_ops(part.options if isinstance(part, OneOf) else part._patterns)


def unhandled_arguments(node: Node, handled: Sequence[str]) -> list[str]:
    """The arguments outside `handled` that differ from their defaults."""
    return [
        name
        for name, given in node.args.items()
        if name not in handled and not (name in node.defaults and _same(node.defaults[name], given))
    ]


def _literal(argument: Any) -> Any:
    if isinstance(argument, Value) and argument.constant is not None and argument.shape == ():
        return argument.constant.item()
    return argument.item() if isinstance(argument, np.generic) else argument


def _same(first: Any, second: Any, tolerance: float = 0.0) -> bool:
    first, second = _literal(first), _literal(second)
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, float) and isinstance(second, (int, float)):
        both_nan = math.isnan(first) and math.isnan(second)
        return both_nan or math.isclose(first, second, rel_tol=tolerance)
    if first is None or second is None:
        return first is second  # NumPy holds that dtype("float64") == None
    return first is second or (first == second) is True


def _match_each(
    graph: Graph, patterns: Sequence[Any], actual: Sequence[Any], bound: _Bound
) -> Iterator[_Bound]:
    if not patterns:
        return iter((bound,))
    firsts = _match(graph, patterns[0], actual[0], bound)
    if len(patterns) == 1:
        return firsts
    return (last for each in firsts for last in _match_each(graph, patterns[1:], actual[1:], each))


def _match(graph: Graph, pattern: Any, actual: Any, bound: _Bound) -> Iterator[_Bound]:
    if isinstance(pattern, Capture):
        consistent = pattern.name not in bound or _same(bound[pattern.name], actual)
        if consistent and (pattern.where is None or pattern.where(actual)):
            yield {**bound, pattern.name: actual}
    elif isinstance(pattern, OneOf):
        for option in pattern.options:
            yield from _match(graph, option, actual, bound)
    elif isinstance(pattern, Op):
        node = graph.producer(actual) if isinstance(actual, Value) else None
        if node is not None and node.outputs.index(actual) == pattern._output:
            yield from pattern._match_node(graph, node, bound)
    elif isinstance(pattern, (list, tuple)):
        if isinstance(actual, (list, tuple)) and len(actual) == len(pattern):
            yield from _match_each(graph, pattern, actual, bound)
    elif _same(pattern, actual, tolerance=2e-7):  # the source may hold the number as a float32
        yield bound
