"""Joins the layers that have kernels into chains, each of which runs as a single schedule."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, Layer, Node, Plan, Shape, Value
from planer_layers_basic._engine.builder import Builder
from planer_layers_basic._engine.rules import RULES
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import FusedAttention
from planer_layers_basic._kernels.ops.layouts import in_memory_order
from planer_layers_basic._kernels.runtime.memory import FLOAT
from planer_layers_basic._kernels.runtime.places import Place
from planer_layers_basic._kernels.runtime.schedule import Schedule
from planer_layers_basic._support import settings
from planer_layers_basic._support.arrays import listed

_KEPT = 4  # schedules or plans of one chain


class Chain(Layer):
    """Stands for the layers of `graph`, and keeps its schedules for the last few kinds of call.

    A schedule depends on the settings, and on how the inputs are laid out in memory.
    """

    result_count = None

    def __init__(self, graph: Graph) -> None:
        first = graph.nodes[0].layer
        assert first is not None
        self.graph, self.name, self.family = graph, first.name, first.family
        self._made: dict[Hashable, Any] = {}  # replaced whole, so that threads need no lock

    def _keep(self, key: Hashable, made: Any) -> Any:
        self._made = dict([*list(self._made.items())[1 - _KEPT :], (key, made)])
        return made

    def forward(self, x: Any) -> Any:
        inputs = listed(x)
        pairs = zip(inputs, self.graph.inputs, strict=True)
        # Another plugin's layer may give any type, or another shape than it said.
        if any(array.dtype != FLOAT or array.shape != value.shape for array, value in pairs):
            plain = self._made.get(None) or self._keep(None, Plan(self.graph))
            return plain.run(inputs)
        arrays, orders = zip(*map(in_memory_order, inputs), strict=True)
        key = settings.current(), orders
        schedule: Schedule = self._made.get(key) or self._keep(key, self._schedule(*key, arrays))
        return schedule(arrays)

    def _schedule(
        self, now: settings.Settings, orders: Sequence[Shape], arrays: Sequence[Array]
    ) -> Schedule:
        builder = Builder(self.graph.nodes, now)
        for value, order, array in zip(self.graph.inputs, orders, arrays, strict=True):
            builder.places[value] = builder.schedule.input(array.shape).restored(order)
        for node in self.graph.nodes:
            made = RULES[type(node.layer)].add(builder, node.layer, node)
            places = [made] if isinstance(made, Place) else made
            builder.places.update(zip(node.outputs, places, strict=True))
        builder.schedule.finish([builder.places[value] for value in self.graph.results])
        return builder.schedule


class AdditiveMask(Layer):
    """Attention's boolean mask as the floats that its kernel adds to the scores."""

    name, family = "mask", "attention"

    def forward(self, x: Array) -> Array:
        return np.where(x, np.float32(0), np.float32(-np.inf))


def make_chains(graph: Graph, singly: bool) -> Graph:
    """`singly` gives each layer a chain of its own, so that it can be timed."""
    return _joined(graph, _runs(graph, singly))


def _suits(value: Value) -> bool:
    return value.shape is not None and 0 not in value.shape and value.dtype in (None, FLOAT)


def _runs(graph: Graph, singly: bool) -> Iterator[Node | list[Node]]:
    """The nodes of each chain, and the others. One that needs nothing of a chain goes before it."""
    run: list[Node] = []
    made: set[Value] = set()
    for node in _with_additive_masks(graph.nodes):
        rule, follows = RULES.get(type(node.layer)), not made.isdisjoint(node.inputs)
        values: Any = (*node.inputs, *node.outputs)
        has_kernel = (
            rule is not None
            and node.outputs
            and all(map(_suits, values))
            and (follows or math.prod(values[-1].shape) >= rule.fewest)
            and any(value.constant is None for value in node.inputs)
            and rule.fits(node.layer, node)
        )
        if has_kernel:
            run.append(node)
            made.update(node.outputs)
        if run and (singly or (follows and not has_kernel)):
            yield run
            run, made = [], set()
        if not has_kernel:
            yield node
    if run:
        yield run


def _with_additive_masks(nodes: Sequence[Node]) -> Iterator[Node]:
    added: dict[Value, Value] = {}
    for node in nodes:
        mask = node.inputs[-1] if isinstance(node.layer, FusedAttention) else None
        if node.layer is not None and mask is not None and mask.dtype == np.bool_:
            if mask not in added:
                added[mask] = Value(mask.name, mask.shape, FLOAT)
                yield Node.of(AdditiveMask(), [mask], [added[mask]], node.name)
            inputs = [*node.inputs[:-1], added[mask], added[mask]]  # it replaces where it is not 0
            node = Node.of(changed(node.layer, parts=5), inputs, node.outputs, node.name)
        yield node


def _joined(graph: Graph, runs: Iterator[Node | list[Node]]) -> Graph:
    """The graph with one node for each run."""
    items, nodes = list(runs), []
    needed = set(graph.results)
    for item in reversed(items):
        if isinstance(item, list):
            made = dict.fromkeys(value for node in item for value in node.outputs)
            read = dict.fromkeys(value for node in item for value in node.inputs)
            inputs = [value for value in read if value not in made and value.constant is None]
            results = [value for value in made if value in needed]
            item = Node.of(Chain(Graph(inputs, item, results)), inputs, results, item[0].name)
        needed.update(item.inputs)
        nodes.append(item)
    return Graph(graph.inputs, nodes[::-1], graph.outputs)
