"""Finds where a mismatch comes from, and whether it is a fault at all."""

from __future__ import annotations

import bisect
import functools
from typing import Any

import torch
from torch import nn

from planer_core import Graph, Net, Node, PlanerError, Value, leaves
from planer_layers_basic.graphs import Lowered
from planer_torch._accuracy import LAYER, difference, error
from planer_torch._compat.torchscript import is_script
from planer_torch._errors import module_label
from planer_torch._model.holdings import attributes_restored
from planer_torch._model.source import Source
from planer_torch._record.recorder import Recording
from planer_torch._verify.replay import replay, results
from planer_torch._verify.rounding import Case, rounding_cause


def explain(
    source: Source,
    recording: Recording,
    lowered: Lowered,
    inputs: list[torch.Tensor],
    ours: Any,
    reference: Any,
    limit: float,
) -> tuple[bool, str]:
    """Whether the mismatch is no fault, and in words where it comes from."""
    graph = recording.graph
    try:
        truth = replay(recording, inputs)
    except Exception as failure:
        return False, f"The recorded ops fail in PyTorch too: {failure}"
    if error(results(graph, truth), reference) > limit:
        return False, _blame_capture(source, graph, inputs, truth, limit)
    expected = {new: truth[old] for old, new in lowered.values.items() if new.constant is None}
    expected.update((value, truth[value]) for value in graph.inputs)
    if blame := _blame_layer(lowered, truth, expected):
        return False, blame
    if why := rounding_cause(Case(recording, lowered, inputs, reference, truth), ours, limit):
        return True, why
    return False, _blame_plan(lowered.graph, expected, limit)


def _named(node: Node) -> str:
    return f"{node.layer!r:.120} in {module_label(node.name)}"


def _blame_layer(lowered: Lowered, truth: dict[Value, Any], expected: dict[Value, Any]) -> str:
    """Give each layer PyTorch's inputs, so that errors do not add up or spread."""
    graph = lowered.graph
    stands_for: dict[Value, list[Value]] = {}
    for old, new in lowered.values.items():
        stands_for.setdefault(new, []).append(old)
    known = {value: expected[value] for value in graph.inputs}
    for node in graph.nodes:
        if node.layer is None or not node.outputs:
            continue
        result = node.layer(*[known.get(value, value.constant) for value in node.inputs])
        made = result if isinstance(result, (tuple, list)) else [result]
        for value, ours in zip(node.outputs, made, strict=False):
            known[value] = expected.get(value, ours)
            for old in stands_for.get(value, ()):
                if error(ours, truth[old]) > LAYER:
                    rules = [rule for rule, _, where in lowered.report if where == node.name]
                    return (
                        f"The first layer that differs is {_named(node)}: "
                        f"{difference(ours, truth[old])}. Rules used in that module: "
                        f"{', '.join(dict.fromkeys(rules))}."
                    )
    return ""


def _blame_plan(graph: Graph, expected: dict[Value, Any], limit: float) -> str:
    """Bisect the net as it really runs, with its fused layers and tuned kernels."""
    points = [(node, v) for node in graph.nodes for v in node.outputs if v in expected]

    def differs(point: tuple[Node, Value]) -> bool:
        net = Net.from_graph(Graph(graph.inputs, graph.nodes, point[1]).pruned())
        try:
            return error(net(*[expected[v] for v in graph.inputs]), expected[point[1]]) > limit
        except PlanerError:
            return True

    position = bisect.bisect_left(points, True, key=differs)
    if position == len(points):
        return "Each layer matches: a converter folded a wrong constant, or saving changed the net."
    return (
        f"The first layer that differs is {_named(points[position][0])}. It matches on its own, "
        "so the error either builds up over the layers before it or comes from fusing them."
    )


def _blame_capture(
    source: Source, graph: Graph, inputs: list[torch.Tensor], truth: dict[Value, Any], limit: float
) -> str:
    """The recorded ops are not what the model does. Find the first module that shows it."""
    suspects: list[str] = []

    def compare(path: str, module: nn.Module, args: Any, result: Any) -> None:
        inside = [
            node for node in graph.nodes if f"{node.name}.".startswith(f"{path}." * bool(path))
        ]
        recorded = [truth[value] for node in inside for value in node.outputs]
        for tensor in leaves(result, torch.Tensor):
            if recorded and not any(error(array, tensor) <= limit for array in recorded):
                suspects.append(path)

    if isinstance(source.module, nn.Module):
        with attributes_restored(source.module):
            for path, module in source.module.named_modules():
                if not is_script(module):
                    module.register_forward_hook(functools.partial(compare, path))
            source.run(inputs)
    place = module_label(suspects[0] if suspects else "")
    return (
        f"The first layer that differs is in {place}, whose recorded ops are not what it does on "
        "this input. Does it keep state between calls, draw random numbers, or act differently "
        "while it is traced?"
    )
