"""Finds the longest runs of layers that C can do, and replaces each with one layer."""

from __future__ import annotations

import math

import numpy as np

from planer_core import Graph, Node, Value
from planer_layers_basic.fused import Fused, FusedAttention
from planer_native._lowering import RULES, Work
from planer_native._lowering.builder import shape_of
from planer_native._lowering.steps import knows
from planer_native._lowering.tensors import MOST_AXES
from planer_native._program import NativeRun

_FLOAT32 = np.dtype(np.float32)
_LARGEST = 1 << 40  # values in an array, so that no offset or count of cycles can overflow
_FEWEST_VALUES = 1024  # in a layer without weights that is worth a call of its own


def _work(node: Node, computed: dict[Value, int]) -> Work | None:
    """What the node would do in C, or None if it stays with NumPy."""
    layer, inputs = node.layer, node.inputs
    rule = RULES.get(type(layer))
    if rule is None or not node.outputs or (rule.work is Work.VIEW and inputs[0] not in computed):
        return None
    # A value of unknown type is checked when it arrives, which is a fair bet for arithmetic only.
    unknown_type = _FLOAT32 if rule.work is Work.ARITHMETIC else None
    mask = inputs[3] if isinstance(layer, FusedAttention) and layer.parts == 4 else None
    for value in inputs:
        if value not in computed:
            dtype = unknown_type if value.dtype is None else value.dtype
            allowed = dtype is not None and (
                dtype == _FLOAT32 or (value is mask and dtype.kind == "b")
            )
            if not allowed or not _has_fair_size(value):
                return None
    if not all(map(_has_fair_size, node.outputs)):
        return None
    if rule.work is Work.ARITHMETIC:
        if not 0 < len(shape_of(inputs[0])) <= MOST_AXES:
            return None
        if isinstance(layer, Fused) and not all(map(knows, layer.steps)):
            return None
    return rule.work if rule.accepts is None or rule.accepts(node, layer) else None


def _has_fair_size(value: Value) -> bool:
    shape = value.shape
    return shape is not None and None not in shape and 0 < math.prod(shape) < _LARGEST  # type: ignore[arg-type]


def _rounds(graph: Graph, each_alone: bool) -> list[tuple[list[Node], list[Node]]]:
    """The nodes in rounds: some for NumPy, then some for C. Each is in the earliest round that
    its inputs allow, and none passes a check."""
    rounds: list[tuple[list[Node], list[Node]]] = []
    computed: dict[Value, int] = {}  # by C, and in which round
    others: dict[Value, int] = {}
    barrier = 0
    for node in graph.nodes:
        in_c = _work(node, computed) is not None
        index = len(rounds) if each_alone else barrier
        for value in node.inputs:
            ready = computed[value] + (not in_c) if value in computed else others.get(value, 0)
            if ready > index:
                index = ready
        if not node.outputs:
            barrier = index
        if index == len(rounds):
            rounds.append(([], []))
        rounds[index][in_c].append(node)
        for value in node.outputs:
            (computed if in_c else others)[value] = index
    return rounds


def _is_worth_a_call(nodes: list[Node]) -> bool:
    costly = [node for node in nodes if RULES[type(node.layer)].work is not Work.VIEW]
    return len(costly) > 2 or any(
        math.prod(shape_of(node.inputs[0])) >= _FEWEST_VALUES
        or any(array is not None for array in getattr(node.layer, "arrays", ()))
        for node in costly
    )


def with_native_runs(graph: Graph, each_alone: bool = False) -> Graph | None:
    """The graph with its runs replaced, or None if it has none."""
    rounds = _rounds(graph, each_alone)
    nodes: list[Node] = []
    needed, returned = set(graph.results), set(graph.results)
    for for_numpy, for_c in reversed(rounds):
        if _is_worth_a_call(for_c):
            for_c = [_joined(for_c, needed, returned)]
        for node in reversed(for_numpy + for_c):
            nodes.append(node)
            needed.update(node.inputs)
    if not any(isinstance(node.layer, NativeRun) for node in nodes):
        return None
    return Graph(graph.inputs, nodes[::-1], graph.outputs)


def _joined(nodes: list[Node], needed: set[Value], returned: set[Value]) -> Node:
    made = dict.fromkeys([value for node in nodes for value in node.outputs])
    read = dict.fromkeys([value for node in nodes for value in node.inputs if value not in made])
    inputs = [value for value in read if value.constant is None]
    outputs = [value for value in made if value in needed]
    layer = NativeRun(Graph(inputs, nodes, outputs), returned)
    return Node.of(layer, inputs, outputs, nodes[-1].name)
