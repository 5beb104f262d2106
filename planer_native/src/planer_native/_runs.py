"""Finds the longest runs of layers that C can do, and replaces each with one layer."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any

from planer_core import Graph, Node, Value
from planer_core.sizes import is_symbolic
from planer_core.tools import explain
from planer_layers_basic.engines import join_runs
from planer_layers_basic.fused import Fused, FusedDense
from planer_native._caches import with_growing_caches
from planer_native._lowering import RULES, Work
from planer_native._lowering.axes import MOST_AXES
from planer_native._lowering.builder import FLOAT32, dtype_of, shape_of
from planer_native._lowering.projections import is_heavy
from planer_native._lowering.steps import knows
from planer_native._program import NativeRun

_LARGEST = 1 << 40  # values in an array, so that no offset or count of cycles can overflow
_FEWEST_VALUES = 1024  # in a layer without weights that is worth a call of its own


def _obstacle(node: Node, made: Container[Value]) -> str | None:
    """Why the node stays with NumPy; None if it need not."""
    layer, inputs = node.layer, node.inputs
    rule = RULES.get(type(layer))
    if rule is None or not node.outputs:
        return "it has no kernel for that"
    given = [value for value in inputs if value not in made]
    for position, value in enumerate(inputs):
        types = rule.types[min(position, len(rule.types) - 1)]
        # A value of unknown type is checked when it arrives, which is a fair bet for arithmetic.
        is_unsure = value.dtype is None and value not in made and rule.work is not Work.ARITHMETIC
        if is_unsure or dtype_of(value) not in types:
            names = " or ".join(map(str, types))
            return f"it takes {names}, and the input's type is {value.dtype or 'unknown'}"
    if any(y.dtype is None for y in node.outputs) and any(dtype_of(x) != FLOAT32 for x in inputs):
        return "the result's type is unknown"
    if not all(map(_has_fair_size, (*given, *node.outputs))):
        return "an array is empty, or its shape is unknown"
    if rule.work is Work.ARITHMETIC:
        if not 0 < len(shape_of(inputs[0])) <= MOST_AXES:
            return f"it takes 1 to {MOST_AXES} axes"
        if isinstance(layer, Fused) and not all(map(knows, layer.steps)):
            return "it lacks one of the steps"
    suits = rule.accepts is None or rule.accepts(node, layer)
    return None if suits else "its kernel does not suit these arguments or sizes"


def _is_view(node: Node) -> bool:
    return type(node.layer) in RULES and RULES[type(node.layer)].work is Work.VIEW


def _adopts(node: Node) -> bool:
    return _is_view(node) and _obstacle(node, ()) is None


def _takes(node: Node, made: Container[Value]) -> bool:
    if _is_view(node) and node.inputs[0] not in made:
        return False  # as a result of a run, it would be a copy
    if (obstacle := _obstacle(node, made)) and node.outputs:
        explain(f"native leaves {type(node.layer).__name__} to NumPy, since {obstacle}")
    return obstacle is None


def _has_fair_size(value: Value) -> bool:
    shape: Any = value.shape
    return shape is not None and 0 not in shape and math.prod(shape) < _LARGEST


def _is_worth_a_call(nodes: Sequence[Node]) -> bool:
    costly = [node for node in nodes if not _is_view(node)]
    counts = [math.prod(shape_of(node.inputs[0])) for node in costly]
    return (
        len(costly) > 2
        or any(is_symbolic(count) or count >= _FEWEST_VALUES for count in counts)
        or any(type(node.layer) is FusedDense for node in costly)  # whose `arrays` would widen
        or any(each is not None for node in costly for each in getattr(node.layer, "arrays", ()))
    )


def with_native_runs(graph: Graph, each_alone: bool = False) -> Graph:
    """The graph with one layer for each run of those that C can do."""
    graph, heavy = with_growing_caches(graph), is_heavy(graph)

    def wrap(run: Graph) -> NativeRun | None:
        if _is_worth_a_call(run.nodes):
            return NativeRun(run, graph.results, heavy)
        explain("native leaves a few small layers to NumPy, since they are not worth a call")
        return None

    return join_runs(graph, _takes, wrap, each_alone, _adopts)
