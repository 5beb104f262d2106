"""Plans the layers whose shapes depend on the data, as after a selection, when they are reached."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.deferred import Deferred
from planer_core._contract.errors import LayerError
from planer_core._contract.graph import Graph, Node, Value, inner_graphs
from planer_core._contract.layer import Layer
from planer_core._plugins.registry import Plugin, is_basic
from planer_core._run.plan import Plan
from planer_core._run.specializing import specialize

_KEPT = 4  # plans of one run
_WORTH_A_PLAN = ("convolution", "dense", "attention", "normalization", "pooling", "resampling")


class Late(Layer):
    """Runs `graph` by the plan that `make_plan` gives, once the graph has its shapes and types."""

    name = "late"
    result_count = None

    def __init__(
        self, graph: Graph, make_plan: Callable[[Graph], Plan], authors: dict[int, Plugin]
    ) -> None:
        self.graph, self._make_plan, self._authors = graph, make_plan, authors
        self._plans: dict[Hashable, Plan] = {}  # replaced whole, so that threads need no lock
        if len(graph.nodes) == 1 and (only := graph.nodes[0].layer):
            self.name, self.family = only.name, only.family

    def para(self) -> dict[str, Any]:
        return {}

    def forward(self, x: Any) -> list[Array]:
        inputs = list(map(np.asarray, x if isinstance(x, list) else [x]))
        key = tuple([(array.shape, array.dtype) for array in inputs])
        plan = self._plans.get(key)
        if plan is None:
            graph = specialize(self.graph, [array.shape for array in inputs])
            for value, array in zip(graph.inputs, inputs, strict=True):
                value.dtype = array.dtype
            plan = self._make_plan(graph)
            self._plans = dict([*self._plans.items(), (key, plan)][-_KEPT:])
        try:
            table = plan._computed(inputs, None)
        except LayerError:
            self._authors.update(plan._optimizers)  # so that the net can drop one that is at fault
            raise
        return [table[plan._positions[value]] for value in plan.graph.results]


def with_late_runs(graph: Graph, wrap: Callable[[Graph], Layer], singly: bool) -> Graph:
    """The graph with one layer for each run that is worth planning late, or for each such layer."""
    if all(value.shape is not None for node in graph.nodes for value in node.outputs):
        return graph
    nodes: list[Node] = []
    needed = set(graph.results)
    for run in reversed(list(_runs(graph, singly))):
        if any(_is_late(node) and _gains(node.layer) for node in run):
            made = dict.fromkeys(value for node in run for value in node.outputs)
            read = dict.fromkeys(value for node in run for value in node.inputs)
            inputs = [value for value in read if value not in made and value.constant is None]
            results = [value for value in made if value in needed]
            run = [Node.of(wrap(Graph(inputs, run, results)), inputs, results, run[0].name)]
        nodes += reversed(run)
        needed.update(itertools.chain(*(node.inputs for node in run)))
    return Graph(graph.inputs, nodes[::-1], graph.outputs)


def _is_late(node: Node) -> bool:
    return any(value.shape is None for value in node.inputs)


def _gains(layer: Any) -> bool:
    return layer.family in _WORTH_A_PLAN and _states_shapes(layer)


def _states_shapes(layer: Layer) -> bool:
    """Not for another project's layer, whose `output_shape` may be that of its base class."""
    kind, holds_graphs = type(layer), layer.family == "control" and inner_graphs(layer)
    states = kind.output_shape is not Layer.output_shape
    return states and is_basic(kind) and not holds_graphs


def _runs(graph: Graph, singly: bool) -> Iterator[list[Node]]:
    """Runs that begin with a late node, and whose shapes follow from those of their inputs.

    Each other node comes alone.
    """
    run: list[Node] = []
    from_sizes: set[Value] = set()  # which planning the run will turn into constants
    for node in graph.nodes:
        layer = node.layer
        assert layer is not None
        known = [value.constant is not None or value in from_sizes for value in node.inputs]
        follows = (
            all(known[layer.data_count :]) and is_basic(layer.cls)
            if isinstance(layer, Deferred)
            else _states_shapes(layer)
        )
        if follows and not singly and (run or _is_late(node)):
            run.append(node)
            if layer.reads_shapes_only or all(known):
                from_sizes.update(node.outputs)
        else:
            yield from filter(None, (run, [node]))
            run, from_sizes = [], set()
    if run:
        yield run
