"""Finds where a mismatch comes from, and whether it is a fault at all.

Two mismatches are no fault: rounding that tips a decision such as an argmax, and a model that
amplifies rounding past the limit in PyTorch itself. Both need every layer to match first.
"""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from planer_core import Graph, Lowered, Net, Node, PlanerError, Value, leaves, map_leaves
from planer_torch._accuracy import LAYER, difference, error
from planer_torch._compat.torchscript import is_script
from planer_torch._errors import module_label
from planer_torch._model.borrow import attributes_restored
from planer_torch._model.source import Source
from planer_torch._record.recorder import Recording

# Ops with a jump, besides those that turn floats into integers or booleans.
_STEPS = re.compile(
    "aten::(floor|ceil|round|trunc|frac|sign|sgn|floor_divide|remainder|fmod|heaviside|threshold"
    "|hardshrink|grid_sampler|atan2)"
)
_ROUNDING = 1e-6  # about what float32 loses in one convolution


def explain(
    source: Source,
    recording: Recording,
    lowered: Lowered,
    inputs: list[torch.Tensor],
    reference: Any,
    found: float,
    limit: float,
) -> tuple[bool, str]:
    """Whether the mismatch is no fault, and in words where it comes from."""
    graph = recording.graph
    try:
        truth = replay(recording, inputs)
    except Exception as failure:
        return False, f"The recorded ops fail in PyTorch too: {failure}"
    if error(_results(graph, truth), reference) > limit:
        return False, _blame_capture(source, graph, inputs, truth, limit)
    expected = {new: truth[old] for old, new in lowered.values.items() if new.constant is None}
    expected.update((value, truth[value]) for value in graph.inputs)
    if blame := _blame_layer(lowered, truth, expected):
        return False, blame
    if _matches_between_decisions(graph, lowered, expected, reference, limit):
        return True, (
            "Rounding tips a near tie (an argmax, a comparison or the like): every value before "
            "it matches, and so does everything after it given PyTorch's values."
        )
    drift = error(_results(graph, replay(recording, inputs, _ROUNDING)), reference)
    if limit < drift < np.inf and found <= 10 * drift:
        return True, (
            f"The model is ill-conditioned there: PyTorch's own result moves by {drift:.1e} when "
            f"its ops are disturbed by {_ROUNDING:.0e}. Each layer alone is within {LAYER:.0e}."
        )
    return False, _blame_plan(lowered.graph, expected, limit)


def replay(recording: Recording, inputs: list[torch.Tensor], noise: float = 0) -> dict[Value, Any]:
    """Every value of the recorded graph, computed by PyTorch."""
    known: dict[Value, Any] = dict(zip(recording.graph.inputs, inputs, strict=True))
    random = torch.Generator().manual_seed(0)

    def fetch(value: Value) -> Any:
        return known[value] if value in known else torch.from_numpy(np.array(value.constant))

    for node in recording.graph.nodes:
        result = recording.log.steps[node].run(fetch)
        results = result if isinstance(result, (tuple, list)) else [result]
        for value, item in zip(node.outputs, results, strict=False):
            if noise and torch.is_tensor(item) and item.is_floating_point():
                item = item * (1 + noise * torch.randn(item.shape, generator=random)).to(item.dtype)
            # The graph has lost the model's calls of `contiguous`, which a few ops insist on.
            known[value] = (
                item.resolve_conj().resolve_neg().contiguous() if torch.is_tensor(item) else item
            )
    return {value: np.asarray(item) for value, item in known.items()}


def _results(graph: Graph, known: dict[Value, Any]) -> Any:
    return map_leaves(graph.outputs, Value, lambda value: known.get(value, value.constant))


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
        results = result if isinstance(result, (tuple, list)) else [result]
        for value, ours in zip(node.outputs, results, strict=False):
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


def _matches_between_decisions(
    source: Graph, lowered: Lowered, expected: dict[Value, Any], reference: Any, limit: float
) -> bool:
    """Cut the net before each op with a jump, and feed that op PyTorch's values."""
    graph = lowered.graph
    cuts = [lowered.values.get(value) for value in _before_decisions(source)]
    fed = {
        value: Value("cut", dtype=expected[value].dtype)
        for value in cuts
        if value is not None and graph.producer(value) is not None
    }
    if not fed:
        return False
    nodes = [
        Node.of(node.layer, [fed.get(v, v) for v in node.inputs], node.outputs, node.name)
        for node in graph.nodes
        if node.layer is not None
    ]
    net = Net.from_graph(Graph([*graph.inputs, *fed.values()], nodes, (graph.outputs, list(fed))))
    ours = net(*[expected[value] for value in (*graph.inputs, *fed)])
    return error(ours, (reference, [expected[value] for value in fed])) <= limit


def _before_decisions(graph: Graph) -> Iterator[Value]:
    def is_real(value: Value) -> bool:
        return value.dtype is not None and value.dtype.kind == "f"

    for node in graph.nodes:
        jumps = _STEPS.fullmatch(node.op) or node.args.get("rounding_mode")
        if node.op != "aten::size" and (jumps or not all(map(is_real, node.outputs))):
            yield from filter(is_real, node.inputs)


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
