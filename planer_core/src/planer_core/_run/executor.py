"""Finds the plan for the inputs of each call, and runs it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer_core._contract.arrays import BY_ARRAY_TYPE, Array, Backend, owner, to_host
from planer_core._contract.collector import with_collector_paused
from planer_core._contract.errors import LayerError
from planer_core._contract.graph import Graph, Value, nested_nodes
from planer_core._contract.layer import LAST_EDIT, Layer
from planer_core._contract.pickling import by_public_name
from planer_core._contract.shapes import Shape
from planer_core._contract.trees import map_leaves
from planer_core._plugins.backends import current
from planer_core._plugins.optimizers import give_up_on, switched_off
from planer_core._plugins.registry import Plugin, registry
from planer_core._run.inputs import prepare
from planer_core._run.plan import Plan
from planer_core._run.planning import Options, Planner

_options = functools.lru_cache(maxsize=16)(Options)


class Executor:
    """Runs a graph, and plans it again when its layers or the plugins have changed."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._layers: list[Layer] = [node.layer for node in nested_nodes(graph) if node.layer]
        for layer in self._layers:
            vars(layer)["_is_in_net"] = True
        self._planned: tuple[object, object, int, Planner] | None = None
        self._failed: frozenset[str] = frozenset()  # optimizers whose layers raised

    def __reduce__(self) -> tuple[Any, ...]:
        return by_public_name(Executor), (self.graph,)

    def _planner(self) -> Planner:
        edit, plugins, planned = LAST_EDIT[0], registry().plugins, self._planned
        if planned is None or planned[0] is not edit or planned[1] is not plugins:
            revision = sum([layer._revision for layer in self._layers])
            kept = planned and planned[1] is plugins and planned[2] == revision and planned[3]
            planner = kept or with_collector_paused(Planner, self.graph)
            self._planned = planned = edit, plugins, revision, planner
        return planned[3]

    def plan(
        self, shapes: Sequence[Shape], backend: Backend | None, profiling: bool = False
    ) -> Plan:
        inputs = [
            Value(spec.name, tuple(shape), spec.dtype or np.dtype(np.float32))
            for spec, shape in zip(self.graph.inputs, shapes, strict=True)
        ]
        return self.plan_for(inputs, backend, profiling)

    def plan_for(self, arrays: Sequence[Any], backend: Backend | None, profiling: bool) -> Plan:
        options = _options(backend, switched_off(self._failed), profiling)
        return self._planner().plan(arrays, options)

    def run(self, inputs: Sequence[Any]) -> Any:
        return run_on_backend(self.compute, self.graph.inputs, inputs)

    def compute(self, arrays: Sequence[Array], backend: Backend | None) -> Any:
        """The results for arrays that are on the backend, and that need no check."""
        try:
            return self.plan_for(arrays, backend, False).run(arrays)
        except LayerError as error:
            if (optimizer := _optimizer_at_fault(error)) is None:
                raise
            failure = str(error)
        # If this fails too, the input is at fault, and the optimizer stays in use.
        result = self._planner().plan(arrays, Options(backend, None)).run(arrays)
        give_up_on(optimizer, f"{optimizer.label} failed: {failure}")
        self._failed |= {optimizer.name}
        return result


def _optimizer_at_fault(error: BaseException) -> Plugin | None:
    """The one whose layer raised, also within another layer. Lack of memory is nobody's fault."""
    found: Plugin | None = vars(error).get("_optimizer")
    while isinstance(error, LayerError) and error.__cause__ is not None:
        error = error.__cause__
    return None if isinstance(error, MemoryError) else found


def run_on_backend(
    compute: Callable[[list[Array], Backend | None], Any],
    specs: Sequence[Value],
    inputs: Sequence[Any],
) -> Any:
    """Compute where device inputs are, or else on the current backend and back."""
    arrays = [prepare(given, spec) for given, spec in zip(inputs, specs, strict=True)]
    device = owner(arrays)
    backend = device or current()
    if backend is None:
        return compute(arrays, None)
    result = compute([backend._adopt(array) for array in arrays], backend)
    return result if device else map_leaves(result, tuple(BY_ARRAY_TYPE), to_host)
