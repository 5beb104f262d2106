"""The one graph type: importers fill it with source ops, and nets with layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from planer_core._contract.layer import Layer
from planer_core._contract.trees import leaves, map_leaves  # noqa: F401


@dataclass(eq=False)
class Value:
    """An array that flows through a graph. Values are compared by identity.

    `shape` is None where even the rank is unknown, and holds None for each size that is unknown
    or may change. `constant` is set where the contents are known before the net runs.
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


@dataclass(eq=False)
class Node:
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
        return cls(layer.name, args, tuple(outputs), name, layer=layer)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The values among the arguments, in order."""
        return tuple(leaves(dict(self.args), Value))


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run. Constants are values without a producer.

    `outputs` is a value, or tuples, lists and dicts of values. Build a new graph to change one.
    """

    inputs: Sequence[Value]
    nodes: Sequence[Node]
    outputs: Any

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
