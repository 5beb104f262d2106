"""Runs the layers of a graph in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from planer_core._contract.arrays import BY_ARRAY_TYPE, Array, Backend, owner, unshared
from planer_core._contract.deferred import Deferred
from planer_core._contract.graph import Graph, Node, Value
from planer_core._contract.guards import Binding
from planer_core._contract.layer import Layer, failure, on_device
from planer_core._contract.trees import map_leaves
from planer_core._run.specializing import unpack

_After = Callable[[Node], None] | None


class Plan:
    """Runs a graph of layers as it is, without checks on its inputs and without optimizing it.

    Each call keeps its values in a table of its own, and frees each after its last use.
    """

    _following: Callable[[Sequence[Array]], Plan] | None = None  # gives the next segment's plan
    _fixed: frozenset[Value] = frozenset()  # as good as constant, since they follow from sizes

    def __init__(self, graph: Graph, backend: Backend | None = None) -> None:
        self.graph, self.backend, self._outputs = graph, backend, graph.outputs
        self._returned = graph.results
        owned = {y for n in graph.nodes if getattr(n.layer, "owns_results", 0) for y in n.outputs}
        self._loose = [n for n, value in enumerate(graph.results) if value not in owned]
        touched = [value for node in graph.nodes for value in (*node.inputs, *node.outputs)]
        values = dict.fromkeys([*graph.inputs, *touched, *graph.results])
        self._positions = {value: position for position, value in enumerate(values)}
        place = self._positions.__getitem__
        self._inputs, self._results = (
            list(map(place, graph.inputs)),
            list(map(place, graph.results)),
        )
        self._table = [value.constant for value in values]
        # A node, its forward, and the positions that it reads, writes and is the last to use.
        self._steps: list[Any] = []
        needed_later = set(graph.results)
        for node in reversed(graph.nodes):
            assert node.layer is not None
            last = {*node.inputs, *node.outputs} - needed_later
            needed_later |= last
            places = [tuple(map(place, vs)) for vs in (node.inputs, node.outputs, last)]
            self._steps.append((node, self._forward(node, node.layer), *places))
        self._steps.reverse()

    def __str__(self) -> str:
        return str(self.graph)

    @property
    def _nodes(self) -> Sequence[Node]:
        """Those of its own steps, with plain sizes."""
        return self.graph.nodes

    def engine(self, node: Node) -> str:
        """What runs a node: the optimizer that brought its layer in, or else the array library."""
        if optimizer := vars(node).get("_optimizer"):
            return str(optimizer.name)
        return str((np if self.backend is None else self.backend.module).__name__)

    def _forward(self, node: Node, layer: Layer) -> Callable[[Any], Any]:
        backend = self.backend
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
        if value.constant is not None or value in self._fixed:
            return self.backend._resident(array)
        return self.backend._adopt(array)

    def run(self, inputs: Sequence[Array], after: _After = None) -> Any:
        """The graph's outputs. `after` is called with each node when it has run."""
        plan, arrays = self, inputs
        with np.errstate(all="ignore"):
            while True:
                table = plan._table.copy()
                _store(table, plan._inputs, arrays)
                del arrays  # so that each is freed after its last use
                plan._computed(table, after)
                arrays = [table[position] for position in plan._results]
                if plan._following is None:
                    break
                plan = plan._following(arrays)
        # The caller may keep and change the results. A layer that owns its results sees to that.
        if plan.backend is None:
            loose = [_row_major(plan._returned[n], arrays[n]) for n in plan._loose]
            _store(results := arrays, plan._loose, unshared(loose, inputs))
        else:
            results = [x.copy() for x in map(plan._on_device, plan._returned, arrays)]
        if type(plan._outputs) is tuple and plan._outputs == plan._returned:
            return tuple(results)
        remaining = iter(results)
        return map_leaves(plan._outputs, Value, lambda _: next(remaining))

    def _computed(self, table: list[Any], after: _After) -> list[Any]:
        nodes = iter(self._nodes if after else ())
        for node, forward, reads, writes, frees in self._steps:
            try:
                result = forward(table[reads[0]] if len(reads) == 1 else [table[i] for i in reads])
                if len(writes) == 1 and type(result) is np.ndarray:
                    table[writes[0]] = result
                else:
                    _store(table, writes, unpack(result, node))
            except Exception as error:
                blamed = error
                if not getattr(error, "_layer_name", ""):  # or else from a plan within this layer
                    shapes = [np.shape(table[i]) for i in reads]
                    blamed = failure(node.layer, node.name, shapes, error)
                    blamed.__cause__ = error
                if optimizer := vars(node).get("_optimizer") or vars(error).get("_optimizer"):
                    vars(blamed)["_optimizer"] = optimizer
                raise blamed from blamed.__cause__
            del result
            for position in frees:
                table[position] = None
            if after is not None:
                after(next(nodes))
        return table


def _row_major(value: Value, array: Array) -> Array:
    return np.asarray(array, order="C") if value.constant is None else np.array(array, order="C")


def bound_graph(graph: Graph, binding: Binding, given: Mapping[Value, Value] = {}) -> Graph:
    """A copy with plain integers for all symbolic sizes. `given` has the copies of some values."""
    known = dict(given)

    def plain(value: Value) -> Value:
        if value not in known and value.constant is None:
            known[value] = Value(value.name, binding(value.shape), value.dtype)
        return known.get(value, value)

    nodes = []
    for old in graph.nodes:
        layer: Any = old.layer
        inputs, outputs = list(map(plain, old.inputs)), list(map(plain, old.outputs))
        layer = layer.bound(binding) if layer.symbolic_sizes else layer
        nodes.append(Node.of(layer, inputs, outputs, old.name))
        vars(nodes[-1])["_optimizer"] = vars(old).get("_optimizer")
    return Graph(list(map(plain, graph.inputs)), nodes, map_leaves(graph.outputs, Value, plain))


def _store(table: list[Any], positions: Sequence[int], results: Sequence[Array]) -> None:
    for position, array in zip(positions, results, strict=True):
        # NumPy turns 0-d results into scalars, which layers should not have to expect.
        table[position] = np.asarray(array) if isinstance(array, np.generic) else array
