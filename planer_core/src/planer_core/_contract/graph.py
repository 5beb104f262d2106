"""The one graph type: importers fill it with source ops, and nets with layers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from planer_core._contract.arithmetic import Arithmetic
from planer_core._contract.cache import cached_property
from planer_core._contract.errors import InputError, printable
from planer_core._contract.layer import Layer
from planer_core._contract.pickling import PickledByPublicName
from planer_core._contract.trees import leaves, map_leaves

_VALUES_SHOWN = 6
CONVERTING: ContextVar[Any] = ContextVar("the builder of the converter that is running")


@dataclass(eq=False)
class Value(Arithmetic, PickledByPublicName):
    """An array that flows through a graph. Values are compared by identity.

    `shape` is None where even the rank is unknown, and holds None for each size that is unknown
    or may change. `constant` is set where the contents are known before the net runs. Inside a
    converter, `+`, `*` and the like add the basic layers that compute them.
    """

    name: str = ""
    shape: tuple[int | None, ...] | None = None
    dtype: np.dtype[Any] | None = None
    constant: np.ndarray[Any, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.constant is not None:
            self.constant = np.asarray(self.constant)
            self.shape, self.dtype = self.constant.shape, self.constant.dtype
        elif self.dtype is not None:
            self.dtype = np.dtype(self.dtype)

    def _apply(self, kind: str, arguments: tuple[Any, ...], operands: list[Any]) -> Any:
        if (builder := CONVERTING.get(None)) is None:
            raise InputError("values take operators only inside a converter: use builder.add here")
        return builder._add_basic(kind, arguments, operands)


@dataclass(eq=False)
class Node(PickledByPublicName):
    """One operation: a source op such as `aten::relu`, or the use of a layer.

    `args` holds every argument by name and in order: values, literals and lists of either.
    `defaults` holds the op's own defaults. `name` says where the node came from, such as a module
    path. A node without outputs is a check, and is never pruned.
    """

    op: str
    args: Mapping[str, Any]
    outputs: tuple[Value, ...]
    name: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict, repr=False)
    layer: Layer | None = None

    @classmethod
    def of(
        cls, layer: Layer, inputs: Sequence[Value], outputs: Sequence[Value], name: str = ""
    ) -> Node:
        """The node that applies `layer`."""
        args = {str(position): value for position, value in enumerate(inputs)}
        node = cls(layer.name, args, tuple(outputs), name, layer=layer)
        vars(node)["inputs"] = tuple(inputs)  # spares each new plan the search below
        return node

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The values among the arguments, in order."""
        return tuple(leaves(dict(self.args), Value))


@dataclass(eq=False, repr=False)
class Graph(PickledByPublicName):
    """Nodes in an order in which they can run. Constants are values without a producer.

    `outputs` is a value, or tuples, lists and dicts of values. Build a new graph to change one.
    `print(graph)` shows one line for each node. `meta` becomes the net's `meta`.
    """

    inputs: Sequence[Value]
    nodes: Sequence[Node]
    outputs: Any
    meta: dict[str, Any] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"meta": {}} | state)  # the pickles of release 0.1.0 have none

    @cached_property
    def results(self) -> tuple[Value, ...]:
        """The returned values, flattened."""
        return tuple(leaves(self.outputs, Value))

    @cached_property
    def _producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def _consumers(self) -> dict[Value, list[Node | None]]:
        found: dict[Value, list[Node | None]] = {}
        for node in self.nodes:
            for value in node.inputs:
                found.setdefault(value, []).append(node)
        for value in self.results:
            found.setdefault(value, []).append(None)
        return found

    def producer(self, value: Value) -> Node | None:
        """The node that computes `value`; None for inputs and constants."""
        return self._producers.get(value)

    def consumers(self, value: Value) -> Sequence[Node | None]:
        """One entry for each use of `value`: the node, or None where it is returned."""
        return self._consumers.get(value, ())

    def pruned(self) -> Graph:
        """This graph without the nodes that no result or check depends on."""
        needed, kept = set(self.results), []
        for node in reversed(self.nodes):
            if not node.outputs or not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        return Graph(self.inputs, kept[::-1], self.outputs)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes>"

    def __str__(self) -> str:
        # A name from a file must not control the terminal.
        return "\n".join(map(printable, _lines(self)))


def inner_graphs(layer: Layer | None) -> list[Graph]:
    """The graphs among a layer's arguments, such as the branches of an `If`."""
    return list(leaves(getattr(layer, "_arguments", ()), Graph))


def nested_nodes(graph: Graph) -> Iterator[Node]:
    """Every node, each after those of the graphs that its layer holds."""
    for node in graph.nodes:
        for inner in inner_graphs(node.layer):
            yield from nested_nodes(inner)
        yield node


class _Label(str):
    """A value's name, which stays without quotes inside a printed list."""

    __repr__ = str.__str__


def _lines(graph: Graph) -> Iterator[str]:
    names = Names()
    labels: dict[Value, str] = {}

    def declared(value: Value) -> str:
        labels[value] = names.claim(value.name or "value")
        return f"{labels[value]}: {_type(value)}".removesuffix(": ")

    def label(value: Value) -> _Label:
        if value in labels or value.constant is None:
            return _Label(labels.get(value, f"<undefined {value.name}>"))
        small = value.constant.size <= _VALUES_SHOWN
        return _Label(value.constant.tolist() if small else f"<constant {_type(value)}>")

    yield f"graph({', '.join(map(declared, graph.inputs))}):"
    for node in graph.nodes:
        shown = {key: repr(map_leaves(item, Value, label)) for key, item in node.args.items()}
        arguments = [text if key.isdigit() else f"{key}={text}" for key, text in shown.items()]
        call = f"{node.op if node.layer is None else repr(node.layer)}({', '.join(arguments)})"
        results = ", ".join(map(declared, node.outputs))
        named = not node.name or any(value.name == node.name for value in node.outputs)
        line = f"{results} = {call}" if results else call
        yield f"    {line}" if named else f"    {line}  # {node.name}"
        held = vars(node.layer) if node.layer is not None else {}
        for inner in leaves([item for key, item in held.items() if key[0] != "_"], Graph):
            yield from (f"        {line}" for line in _lines(inner))
    yield f"    return {map_leaves(graph.outputs, Value, label)!r}"


def _type(value: Value) -> str:
    """Such as `float32[?, 3]`, without the parts that are unknown."""
    sizes = ", ".join("?" if size is None else str(size) for size in value.shape or ())
    return ("" if value.dtype is None else value.dtype.name) + (
        "" if value.shape is None else f"[{sizes}]"
    )


class Names:
    """Hands out each name once, numbering the repeats."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name
