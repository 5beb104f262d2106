"""The stages of planning. They run once for all the sizes that pass a plan's guards."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from planer_core._contract.arrays import Backend
from planer_core._contract.deferred import layer_class
from planer_core._contract.errors import PluginError, describe
from planer_core._contract.graph import Graph, Node, Value, inner_graphs, nested_nodes
from planer_core._contract.guards import Binding, Guards
from planer_core._contract.layer import held_sizes
from planer_core._contract.sizes import Size
from planer_core._contract.trees import leaves
from planer_core._plugins.extras import basic_graphs
from planer_core._plugins.optimizers import explain, loads, optional_pass, plan_notes
from planer_core._plugins.registry import BASIC, LAYERS, OPTIMIZERS, Plugin, registry
from planer_core._run.bound import SymbolicPlan
from planer_core._run.plan import Plan, bound_graph
from planer_core._run.segments import Segment, Unread
from planer_core._run.specializing import specialize
from planer_core._run.variants import Template

LARGEST_PIECE = 1 << 23  # values in one array of a batch's piece, unless a single sample has more


class Options(NamedTuple):
    """`off` names the optimizers to do without, and None stands for all."""

    backend: Backend | None
    off: frozenset[str] | None
    profiling: bool = False


class Planner:
    """Plans one graph, whose layers do not change. `is_fused` says that it came from a plan."""

    def __init__(self, graph: Graph, is_fused: bool = False) -> None:
        self._stages = _Stages(graph, is_fused)
        declared = [None if is_fused else value.shape for value in graph.inputs]
        if is_fused or any(all(v.constant is not None for v in n.inputs) for n in graph.nodes):
            graph = basic_graphs().with_blocks_kept(graph) if self._stages._kernels else graph
            graph = specialize(graph, [None] * len(declared))
            for value, shape in zip(graph.inputs, declared, strict=True):
                value.shape = shape
        self._graph, self._first = graph, Segment(graph)
        self._by_names: dict[Any, Segment] = {}

    def plan(self, arrays: Sequence[Any], options: Options) -> Plan:
        """The plan for these arrays, or for `Value`s that have their shapes and types."""
        first = self._fused_by_names(arrays) if self._stages.early_fusers else self._first
        return self._stages.plan(first, options, arrays)

    def _fused_by_names(self, arrays: Sequence[Any]) -> Segment:
        """After the fusion of plugins that take no symbolic sizes, and get a name for each."""
        names = (f"size{number}" for number in itertools.count())
        shapes = tuple(
            tuple(
                next(names) if size > 1 and size not in (value.shape or ())[axis:][:1] else size
                for axis, size in enumerate(array.shape)
            )
            for value, array in zip(self._graph.inputs, arrays, strict=True)
        )
        if shapes not in self._by_names:
            self._by_names[shapes] = Segment(
                _fuse(self._stages.early_fusers, self._graph, shapes, None)
            )
        return self._by_names[shapes]


class _Stages:
    """The plugins that plan a graph. Plans refer to this, so it holds none of them."""

    def __init__(self, graph: Graph, is_fused: bool) -> None:
        classes = {layer_class(node.layer) for node in nested_nodes(graph) if node.layer}
        providers = {registry().provider(cls) for cls in classes}
        used = [
            p for p in registry().group(LAYERS) if p in providers or is_fused & (p.name == BASIC)
        ]
        passes = [plugin for plugin in used if plugin.offers("planer_optimize")]
        fusers = [] if is_fused else [plugin for plugin in used if plugin.offers("planer_fuse")]
        self._own_passes = [plugin for plugin in passes if plugin.name != BASIC]
        self._kernels = [plugin for plugin in passes if plugin.name == BASIC]
        self._fusers = [plugin for plugin in fusers if plugin.symbolic_sizes]
        self.early_fusers = [plugin for plugin in fusers if not plugin.symbolic_sizes]
        self._optimizers = registry().group(OPTIMIZERS)

    def plan(self, segment: Segment, options: Options, arrays: Sequence[Any]) -> Plan:
        while True:
            kinds, numbers = segment.sizes(arrays)
            given = numbers, segment, arrays, kinds[0], options
            try:
                return segment.variants.get((options, kinds), numbers, self._new_template, *given)
            except Unread:
                continue

    def _new_template(self, numbers: Sequence[int], *given: Any) -> Template[Plan]:
        guards = Guards(numbers)
        return guards.record(lambda: self._template(guards, *given))

    def _template(
        self,
        guards: Guards,
        segment: Segment,
        arrays: Sequence[Any],
        read: Sequence[int],
        options: Options,
    ) -> Template[Plan]:
        plan_notes.set(notes := list[str]())
        wanted = [] if options.off is None else self._optimizers
        optimizers = [p for p in wanted if p.name not in (options.off or ()) and loads(p)]
        if plain := [p for p in (*self._own_passes, *optimizers) if not p.symbolic_sizes]:
            explain(f"{plain[0].label} takes no symbolic sizes, so all are pinned")
            for position in range(len(guards.example.numbers)):
                guards.pin(guards.variable(position), notes=False)
        graph, following = segment.specialize(arrays, read, guards, bool(plain))
        rest = following.rest() if following else None
        fused, plan = self._optimized(graph, rest, guards, optimizers, options)
        plan.notes = notes
        if following is not None:
            plan.rest = following.rest
            plan.following = functools.partial(self.plan, following, options)
        elif self._kernels and not (self._own_passes or segment.start):
            return _in_pieces_if_large(plan, fused, options)
        return Template(guards, plan.sizes, plan.bound)

    def _optimized(
        self,
        graph: Graph,
        rest: Graph | None,
        guards: Guards,
        optimizers: Sequence[Plugin],
        options: Options,
    ) -> tuple[Graph, SymbolicPlan]:
        xp = np if options.backend is None else options.backend.module

        def call(graph: Graph) -> dict[str, Any]:
            shapes = tuple(value.shape for value in graph.inputs)
            return {"xp": xp, "profiling": options.profiling, "shapes": shapes}

        guards.cause = "fusion"
        for plugin in self._own_passes:
            graph = _required_pass(plugin, graph, call(graph))
        fused = _fuse(self._fusers, graph, call(graph)["shapes"], rest)
        from_sizes, graph = _apart_from_sizes(fused)
        # The earlier graphs keep alive what fusion derived from the weights, for the next plan.
        stages = [fused, graph]
        authors: dict[int, Plugin] = {}
        for plugin in optimizers:
            known, guards.cause = {id(node.layer) for node in graph.nodes}, plugin.name
            stages.append(graph := optional_pass(plugin, "planer_optimize", graph, **call(graph)))
            authors |= dict.fromkeys({id(node.layer) for node in graph.nodes} - known, plugin)
        guards.cause = "the NumPy kernels"
        for plugin in self._kernels:
            graph = _required_pass(plugin, graph, call(graph))
        for node in graph.nodes:
            vars(node)["_optimizer"] = authors.get(id(node.layer))
        return fused, SymbolicPlan(guards, from_sizes, graph, options.backend, stages)


def _in_pieces_if_large(plan: SymbolicPlan, fused: Graph, options: Options) -> Template[Plan]:
    shapes: list[Any] = [value.shape for node in fused.nodes for value in node.outputs]
    first: Any = fused.inputs[0].shape if fused.inputs else None
    is_batch = first and (type(first[0]) is Size or first[0] > 1)
    if options.backend or options.profiling or None in shapes or not is_batch:
        return Template(plan.guards, plan.sizes, plan.bound)
    counts = list({repr(count): count for count in map(math.prod, shapes)}.values())

    def finish(binding: Binding) -> Plan:
        if (largest := max(binding(counts), default=0)) > LARGEST_PIECE:
            whole = specialize(
                bound_graph(fused, binding), binding([v.shape for v in fused.inputs])
            )
            planner = functools.cache(lambda: Planner(whole, is_fused=True))
            in_pieces, excess = basic_graphs().in_pieces, Fraction(largest, LARGEST_PIECE)
            if found := in_pieces(whole, excess, lambda x: planner().plan(x, options)):
                return found  # type: ignore[no-any-return]
        return plan.bound(binding)

    return Template(plan.guards, [*plan.sizes, *leaves(counts, Size)], finish)


def _apart_from_sizes(graph: Graph) -> tuple[Graph, Graph]:
    """The nodes that need nothing but sizes, and the others, which take their results as inputs."""
    made: dict[Value, None] = {}
    early: list[Node] = []
    others: list[Node] = []
    for node in graph.nodes:
        layer: Any = node.layer
        varying = [value for value in node.inputs if value.constant is None]
        needs_only_sizes = all(value in made for value in varying) and (
            varying or held_sizes(layer)
        )
        if needs_only_sizes and not layer.is_random and not inner_graphs(layer):
            early.append(node)
            made.update(dict.fromkeys(node.outputs))
        else:
            others.append(node)
    needed = {value for node in others for value in node.inputs} | set(graph.results)
    results = [value for value in made if value in needed]
    return Graph([], early, results), Graph([*graph.inputs, *results], others, graph.outputs)


def _fuse(fusers: Sequence[Plugin], graph: Graph, shapes: Any, rest: Graph | None) -> Graph:
    for plugin in fusers:
        graph = optional_pass(plugin, "planer_fuse", graph, shapes=shapes, rest=rest)
    return graph


def _required_pass(plugin: Plugin, graph: Graph, call: dict[str, Any]) -> Graph:
    try:
        changed = plugin.call("planer_optimize", graph=graph, **call)
        return graph if changed is None else changed.pruned()
    except Exception as error:
        raise PluginError(f"{plugin.label} failed to plan: {describe(error)}") from error
