"""The stages of planning, and what each of them keeps for the next input size."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from planer_core._contract.arrays import Backend
from planer_core._contract.deferred import layer_class
from planer_core._contract.errors import LayerError, PluginError, describe
from planer_core._contract.graph import Graph, nested_nodes
from planer_core._contract.shapes import Shape
from planer_core._plugins.optimizers import optional_pass
from planer_core._plugins.registry import BASIC, LAYERS, OPTIMIZERS, Plugin, registry
from planer_core._run.late import Late, with_late_runs
from planer_core._run.pieces import in_pieces, piece_graphs
from planer_core._run.plan import Plan
from planer_core._run.specializing import specialize

_T = TypeVar("_T")
_KEPT = 8  # plans, and fused graphs
_Sizes = tuple[tuple[int | str, ...], ...]


class Planner:
    """Plans one graph, whose layers do not change.

    Its caches are replaced whole and never edited, so that threads, forks and interrupts need no
    lock. A race only repeats some work.
    """

    def __init__(self, graph: Graph) -> None:
        classes = {layer_class(node.layer) for node in nested_nodes(graph) if node.layer}
        providers = {registry().provider(cls) for cls in classes}
        used = [plugin for plugin in registry().group(LAYERS) if plugin in providers]
        passes = [plugin for plugin in used if plugin.offers("planer_optimize")]
        self._own_passes = [plugin for plugin in passes if plugin.name != BASIC]
        self._kernels = [plugin for plugin in passes if plugin.name == BASIC]
        self._fusers = [plugin for plugin in used if plugin.offers("planer_fuse")]
        self._declared = [value.shape or () for value in graph.inputs]
        self._optimizers = registry().group(OPTIMIZERS)
        if any(all(value.constant is not None for value in node.inputs) for node in graph.nodes):
            graph = specialize(graph, [None] * len(graph.inputs))
        self._graph = graph
        self._fused: dict[Hashable, Graph] = {}
        self._plans: dict[Hashable, Plan] = {}

    def plan(
        self,
        shapes: tuple[Shape, ...],
        backend: Backend | None,
        off: frozenset[str] | None,
        profiling: bool = False,
    ) -> Plan:
        """The plan without the optimizers named in `off`, or with None without any."""
        key = shapes, backend, off, profiling
        plan = self._plans.get(key) or self._new_plan(*key)
        self._plans = _with_latest(self._plans, key, plan)
        return plan

    def _new_plan(
        self,
        shapes: tuple[Shape, ...],
        backend: Backend | None,
        off: frozenset[str] | None,
        profiling: bool,
    ) -> Plan:
        optimizers = [each for each in self._optimizers if off is not None and each.name not in off]
        stages = _Stages(self._fusers, optimizers, self._kernels, backend, profiling)
        general, graph = self._specialized(shapes)
        pieces = [] if backend or profiling or self._own_passes else piece_graphs(general, graph)
        look_again = general is self._graph or _has_news(general, graph)
        plans = [stages.plan(each, look_again, self._own_passes) for each in pieces or [graph]]
        return in_pieces(graph, plans) if pieces else plans[0]

    def _specialized(self, shapes: tuple[Shape, ...]) -> tuple[Graph, Graph]:
        """A graph that serves many sizes, fused if it may be, and what it is for these shapes."""
        if self._fusers and not self._own_passes:
            sizes = _with_names(self._declared, shapes)
            fused = self._fused.get(sizes) or _fuse(self._fusers, self._graph, sizes)
            self._fused = _with_latest(self._fused, sizes, fused)
            # A fused layer may not take every input that its parts take. And if the input is at
            # fault, the error should name a layer that the user knows.
            with suppress(LayerError):
                return fused, specialize(fused, shapes)
        return self._graph, specialize(self._graph, shapes)


class _Stages(NamedTuple):
    """What remains to be done to a specialized graph."""

    fusers: Sequence[Plugin]
    optimizers: Sequence[Plugin]
    kernels: Sequence[Plugin]
    backend: Backend | None
    profiling: bool

    def plan(self, graph: Graph, look_again: bool = True, first: Sequence[Plugin] = ()) -> Plan:
        shapes: tuple[Any, ...] = tuple(value.shape for value in graph.inputs)
        xp = np if self.backend is None else self.backend.module
        call = {"xp": xp, "profiling": self.profiling, "shapes": shapes}
        for plugin in first:
            graph = _required_pass(plugin, graph, call)
        stages = [_fuse(self.fusers, graph, shapes) if look_again else graph]
        authors: dict[int, Plugin] = {}
        for plugin in self.optimizers:
            known = {id(node.layer) for node in stages[-1].nodes}
            stages.append(optional_pass(plugin, "planer_optimize", stages[-1], **call))
            layers = {id(node.layer) for node in stages[-1].nodes}
            authors |= dict.fromkeys(layers - known, plugin)
        graph = stages[-1]
        if self.backend is None:
            graph = with_late_runs(graph, lambda run: Late(run, self.plan, authors), self.profiling)
        for plugin in self.kernels:
            graph = _required_pass(plugin, graph, call)
        plan = Plan(graph, self.backend)
        # The earlier graphs keep alive what fusion derived from the weights, for the next size.
        plan._optimizers, plan._stages = authors, stages
        return plan


def _fuse(fusers: Sequence[Plugin], graph: Graph, shapes: Sequence[Sequence[int | str]]) -> Graph:
    for plugin in fusers:
        graph = optional_pass(plugin, "planer_fuse", graph, shapes=shapes)
    return graph


def _required_pass(plugin: Plugin, graph: Graph, call: dict[str, Any]) -> Graph:
    try:
        changed = plugin.call("planer_optimize", graph=graph, **call)
        return graph if changed is None else changed.pruned()
    except Exception as error:
        raise PluginError(f"{plugin.label} failed to plan: {describe(error)}") from error


def _has_news(general: Graph, special: Graph) -> bool:
    """Whether specializing did more than to put numbers in place of free sizes."""
    return len(general.nodes) != len(special.nodes) or any(
        old.layer is not new.layer or (old.outputs and old.outputs[0].shape is None)
        for old, new in zip(general.nodes, special.nodes, strict=True)
    )


def _with_names(declared: Sequence[Sequence[int | None]], shapes: tuple[Shape, ...]) -> _Sizes:
    """The shapes with a name for each free size above 1. Inputs that agree on an axis share it."""
    names: dict[tuple[int, int], str] = {}
    return tuple(
        tuple(
            names.setdefault((axis, size), f"size{len(names)}")
            if size > 1 and size not in fixed[axis : axis + 1]
            else size
            for axis, size in enumerate(shape)
        )
        for fixed, shape in zip(declared, shapes, strict=True)
    )


def _with_latest(cache: dict[Hashable, _T], key: Hashable, item: _T) -> dict[Hashable, _T]:
    others = [pair for pair in cache.items() if pair[0] != key]
    return dict([*others[1 - _KEPT :], (key, item)])
