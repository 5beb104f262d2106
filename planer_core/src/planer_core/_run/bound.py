"""A plan for a range of sizes, and what it is for the sizes of one call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from planer_core._contract.arrays import Backend
from planer_core._contract.cache import cached_property
from planer_core._contract.errors import printable
from planer_core._contract.graph import Graph, Node, Value
from planer_core._contract.guards import Binding, Guards
from planer_core._contract.layer import Layer, held_sizes, sized_attributes, with_sizes
from planer_core._contract.sizes import Size, is_symbolic
from planer_core._run.plan import Plan, bound_graph
from planer_core._run.specializing import specialize


class SymbolicPlan:
    """`from_sizes` runs once for each binding. Its results are the last inputs of `graph`."""

    notes: Sequence[str] = ()
    following: Callable[[Sequence[Any]], Plan] | None = None
    """Plans the next segment, given the results of this one."""
    rest: Callable[[], Graph]
    """With `following`, gives all the layers after this segment."""

    def __init__(
        self, guards: Guards, from_sizes: Graph, graph: Graph, backend: Backend | None, kept: Any
    ) -> None:
        self.guards, self._kept = guards, kept
        self.early, self.main = _Steps(from_sizes, None), _Steps(graph, backend)
        self.sizes = [*self.early.sizes, *self.main.sizes]
        self.fixed = list(graph.inputs[len(graph.inputs) - len(from_sizes.results) :])
        self.main._inputs = self.main._inputs[: len(graph.inputs) - len(self.fixed)]
        self.main._fixed = frozenset(self.fixed)

    def bound(self, binding: Binding) -> Plan:
        plan = self.main.bound(binding)
        plan._symbolic, plan._following = self, self.following
        if self.early._steps:
            early = self.early.bound(binding)
            with np.errstate(all="ignore"):
                table, plan._table = early._computed(early._table.copy(), None), plan._table.copy()
            for value, position in zip(self.fixed, early._results, strict=True):
                array = plan._table[plan._positions[value]] = np.asarray(table[position]).view()
                array.flags.writeable = False
                plan.nbytes += array.nbytes
        return plan

    def lines(self, binding: Binding) -> Iterator[str]:
        guards, graph = self.guards, self.main.graph
        for value in graph.inputs[: len(self.main._inputs)]:
            for axis, each in enumerate(value.shape or ()):
                if is_symbolic(each):
                    yield f"size: {value.name}.shape[{axis}] is {each}, now {binding(each)}"
        if conditions := list(guards.conditions()):
            yield f"guards: {', '.join(conditions)}"
        for size, number, cause in guards.pins:
            yield f"pinned: {size} to {number}, by {cause}"
        yield from (f"note: {note}" for note in dict.fromkeys(self.notes))


class _Steps(Plan):
    """A plan whose layers may hold symbolic sizes."""

    def __init__(self, graph: Graph, backend: Backend | None) -> None:
        super().__init__(graph, backend)
        self.sizes: list[Size] = []
        self._unbound: dict[int, dict[str, Any]] = {}  # no attributes, if the layer binds itself
        for index, node in enumerate(graph.nodes):
            assert node.layer is not None
            if node.layer.symbolic_sizes and type(node.layer).bound is not Layer.bound:
                self._unbound[index] = {}
            elif sizes := held_sizes(node.layer):
                self.sizes += sizes
                self._unbound[index] = sized_attributes(node.layer)
                self._unbound[index].pop("_arguments", None)  # which `forward` does not read

    def bound(self, binding: Binding) -> BoundPlan:
        plan = object.__new__(BoundPlan)
        vars(plan).update(vars(self), _steps=self._steps.copy(), _binding=binding)
        del plan.graph
        for index, sized in self._unbound.items():
            node, _, *places = self._steps[index]
            twin = with_sizes(node.layer, binding.value, sized) if sized else None
            forward = self._forward(node, twin or node.layer.bound(binding))
            plan._steps[index] = node, forward, *places
        return plan


class BoundPlan(Plan):
    """Its graph has plain sizes. In print it has symbolic ones, under its guards."""

    _symbolic: SymbolicPlan
    _binding: Binding
    nbytes = 0
    """Of the arrays that follow from its sizes."""

    def _bound_graph(self, inputs: Sequence[Value] = ()) -> Graph:
        graph, fixed = self._symbolic.main.graph, self._symbolic.fixed
        own = Graph(graph.inputs[: len(self._inputs)], graph.nodes, graph.outputs)
        given = {v: Value(v.name, constant=self._table[self._positions[v]]) for v in fixed}
        return bound_graph(own, self._binding, given | dict(zip(own.inputs, inputs, strict=False)))

    @cached_property
    def _nodes(self) -> Sequence[Node]:
        return self._bound_graph().nodes

    @cached_property
    def _segments(self) -> list[tuple[Plan | None, Graph]]:
        """This and the later segments, as far as layers state their shapes. The last may be the
        layers that are left, without a plan."""
        plan: Any = self
        segments: list[tuple[Plan | None, Graph]] = [(plan, plan._bound_graph())]
        while plan._following is not None:
            graph = segments[-1][1]
            stated = specialize(graph, [value.shape for value in graph.inputs]).results  # type: ignore[misc]
            for value, known in zip(graph.results, stated, strict=True):
                value.shape, value.dtype = known.shape, known.dtype or np.dtype(np.float32)
            if any(value.shape is None for value in graph.results):
                rest = plan._symbolic.rest()
                rest = specialize(rest, [None] * len(rest.inputs))
                given = dict(zip(rest.inputs, graph.results, strict=True))
                return [*segments, (None, bound_graph(rest, self._binding, given))]
            plan = plan._following(graph.results)
            segments.append((plan, plan._bound_graph(graph.results)))
        return segments

    @cached_property
    def graph(self) -> Graph:
        graphs = [graph for _, graph in self._segments]
        nodes = [node for graph in graphs for node in graph.nodes]
        return Graph(graphs[0].inputs, nodes, graphs[-1].outputs)

    def __str__(self) -> str:
        lines = []
        for number, (plan, graph) in enumerate(self._segments, 1):
            if len(self._segments) > 1:
                when = "" if plan else ", which is planned once the call has given its shapes"
                lines.append(f"segment {number}{when}")
            if isinstance(plan, BoundPlan):
                symbolic = plan._symbolic
                lines += map(printable, symbolic.lines(plan._binding))
                if symbolic.early._steps:
                    lines += "once for each size:", str(symbolic.early.graph), "in each call:"
                graph = symbolic.main.graph
            lines.append(str(graph))
        return "\n".join(lines)
