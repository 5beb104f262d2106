"""Runs the layers of a graph in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core._contract.arrays import BY_ARRAY_TYPE, Array, Backend, owner, unshared
from planer_core._contract.deferred import Deferred
from planer_core._contract.graph import Graph, Node, Value
from planer_core._contract.layer import failure, on_device
from planer_core._contract.trees import map_leaves
from planer_core._plugins.registry import Plugin
from planer_core._run.specializing import unpack


class Step(NamedTuple):
    """A node with its values as positions in a call's table, and those it is the last to use."""

    node: Node
    forward: Callable[[Any], Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    frees: tuple[int, ...]


class Plan:
    """Runs a graph of layers as it is, without checks on its inputs and without optimizing it.

    Each call keeps its values in a table of its own, and frees each after its last use.
    """

    def __init__(self, graph: Graph, backend: Backend | None = None) -> None:
        self.graph, self.backend = graph, backend
        self._optimizers: dict[int, Plugin] = {}  # by the id of each layer that one brought in
        self._stages: Sequence[Graph] = ()
        touched = [value for node in graph.nodes for value in (*node.inputs, *node.outputs)]
        values = dict.fromkeys([*graph.inputs, *touched, *graph.results])
        self._positions = {value: position for position, value in enumerate(values)}
        self._inputs = [self._positions[value] for value in graph.inputs]
        self._table = [value.constant for value in values]
        self._steps: list[Step] = []
        needed_later, place = set(graph.results), self._positions.__getitem__
        for node in reversed(graph.nodes):
            last = {*node.inputs, *node.outputs} - needed_later
            needed_later |= last
            places = [tuple(map(place, vs)) for vs in (node.inputs, node.outputs, last)]
            self._steps.append(Step(node, self._forward(node), *places))
        self._steps.reverse()

    def __str__(self) -> str:
        return str(self.graph)

    def engine(self, node: Node) -> str:
        """What runs a node: the optimizer that brought its layer in, or else the array library."""
        if optimizer := self._optimizers.get(id(node.layer)):
            return optimizer.name
        return str((np if self.backend is None else self.backend.module).__name__)

    def _forward(self, node: Node) -> Callable[[Any], Any]:
        layer, backend = node.layer, self.backend
        assert layer is not None
        if backend is None or layer.reads_shapes_only:
            return layer.forward
        twin = on_device(layer, backend)
        data = node.inputs[: layer.data_count] if isinstance(layer, Deferred) else node.inputs
        host_arrays_are_sizes = backend in BY_ARRAY_TYPE.values()

        def forward(x: Any) -> Any:
            arrays = x if isinstance(x, list) else [x]
            if host_arrays_are_sizes and owner(arrays) is None:
                return layer.forward(x)
            moved = [self._on_device(v, array) for v, array in zip(data, arrays, strict=False)]
            moved += arrays[len(data) :]
            return twin.forward(moved if isinstance(x, list) else moved[0])

        return forward

    def _on_device(self, value: Value, array: Array) -> Array:
        assert self.backend is not None
        if value.constant is not None:
            return self.backend._resident(value.constant)
        return self.backend._adopt(array)

    def run(self, inputs: Sequence[Array], after: Callable[[Node], None] | None = None) -> Any:
        """The graph's outputs. `after` is called with each node when it has run."""
        table, handed_out = self._computed(inputs, after), list(inputs)
        return map_leaves(
            self.graph.outputs, Value, lambda v: self._own(v, table[self._positions[v]], handed_out)
        )

    def _computed(self, inputs: Sequence[Array], after: Callable[[Node], None] | None) -> list[Any]:
        table: list[Any] = self._table.copy()
        _store(table, self._inputs, inputs)
        with np.errstate(all="ignore"):
            for node, forward, reads, writes, frees in self._steps:
                try:
                    result = forward(
                        table[reads[0]] if len(reads) == 1 else [table[i] for i in reads]
                    )
                    if len(writes) == 1 and type(result) is np.ndarray:
                        table[writes[0]] = result
                    else:
                        _store(table, writes, unpack(result, node))
                except Exception as error:
                    if getattr(error, "_layer_name", ""):  # from a plan within this layer
                        raise
                    assert node.layer is not None
                    shapes = [np.shape(table[i]) for i in reads]
                    raise failure(node.layer, node.name, shapes, error) from error
                del result
                for position in frees:
                    table[position] = None
                if after is not None:
                    after(node)
        return table

    def _own(self, value: Value, array: Array, others: list[Array]) -> Array:
        """A result that the caller may keep and change."""
        if self.backend is not None:
            return self._on_device(value, array).copy()
        if value.constant is not None:
            return np.array(array, order="C")
        others.append(unshared(np.asarray(array, order="C"), others))
        return others[-1]


def _store(table: list[Any], positions: Sequence[int], results: Sequence[Array]) -> None:
    for position, array in zip(positions, results, strict=True):
        # NumPy turns 0-d results into scalars, which layers should not have to expect.
        table[position] = np.asarray(array) if isinstance(array, np.generic) else array
