"""The two mismatches that are no fault, each with all the evidence that it needs.

Rounding may tip a decision such as an argmax, and a model may amplify rounding past the limit in
PyTorch itself. Both need every layer to match first.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from planer_core import Graph, Net, Node, Value
from planer_layers_basic.graphs import Lowered
from planer_torch._accuracy import LAYER, error, pairs
from planer_torch._record.recorder import Recording
from planer_torch._verify.replay import replay, results, run_op

# Ops with a jump, besides those that turn floats into integers or booleans.
_STEPS = re.compile(
    "aten::(floor|ceil|round|trunc|frac|sign|sgn|floor_divide|remainder|fmod|heaviside|threshold"
    "|hardshrink|grid_sampler|atan2)"
)
# Chance puts few values at a threshold. Exact arithmetic, as on masks, puts many there, and most
# often at 0. These are the shares of an elementwise op's results that rounding may tip.
_TIPPED, _TIPPED_FROM_ZERO = 1e-2, 1e-5
_ROUNDING = 1e-6  # about what float32 loses in one convolution
_DISTURBED_RUNS, _DRIFT_FACTOR = 8, 10
_LARGEST_DRIFT = 0.05  # beyond this, a fault could hide in the drift


@dataclass(frozen=True)
class Case:
    """One input, with PyTorch's result, and its `truth` for each value of the recording."""

    recording: Recording
    lowered: Lowered
    inputs: list[torch.Tensor]
    reference: Any
    truth: dict[Value, Any]


def rounding_cause(case: Case, ours: Any, limit: float) -> str:
    """Why it is no fault that the net gave `ours`. Empty if it may be one."""
    if _is_near_tie(case, ours, limit):
        return (
            "Rounding tips a near tie (an argmax, a comparison or the like): every value before "
            "it matches, and so does everything after it given PyTorch's values."
        )
    if drift := _drift(case, ours, limit):
        return (
            f"The model is ill-conditioned there: PyTorch's own result moves by {drift:.1e} when "
            f"its ops are disturbed by {_ROUNDING:.0e}. Each layer alone is within {LAYER:.0e}."
        )
    return ""


def _is_real(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind == "f"


def _decisions(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        jumps = _STEPS.fullmatch(node.op) or node.args.get("rounding_mode")
        decides = node.op != "aten::size" and (jumps or not all(map(_is_real, node.outputs)))
        if decides and any(map(_is_real, node.inputs)):
            yield node


def between_decisions(case: Case, stored: Callable[[Net], Net]) -> tuple[Any, dict[Value, Any]]:
    """Cut the net before each op with a jump, and feed that op PyTorch's values.

    Gives the result of the net as `stored` returns it, and what it had for each value that was fed.
    """
    graph, values = case.lowered.graph, case.lowered.values
    cuts = [
        old
        for node in _decisions(case.recording.graph)
        for old in node.inputs
        if _is_real(old) and old in values and graph.producer(values[old]) is not None
    ]
    given = {values[old]: case.truth[old] for old in cuts}
    fed = {new: Value(f"cut{at}", dtype=given[new].dtype) for at, new in enumerate(given)}
    nodes = [
        Node.of(node.layer, [fed.get(v, v) for v in node.inputs], node.outputs, node.name)
        for node in graph.nodes
        if node.layer is not None
    ]
    net = Net.from_graph(Graph([*graph.inputs, *fed.values()], nodes, (graph.outputs, list(fed))))
    result, before = stored(net)(*case.inputs, *given.values())
    found = dict(zip(fed, before, strict=True))
    return result, {old: found[values[old]] for old in cuts}


def _is_near_tie(case: Case, ours: Any, limit: float) -> bool:
    result, before = between_decisions(case, lambda net: net)
    expected = [case.truth[value] for value in before]
    if not before or error((result, list(before.values())), (case.reference, expected)) > limit:
        return False
    tips = [_tips(case, node, before, limit) for node in _decisions(case.recording.graph)]
    if None in tips or not any(tips):
        return False
    # A cut also keeps layers from being fused across it, and the fault could be in that fusion.
    graph = case.lowered.graph
    exposed = graph.outputs, [case.lowered.values[value] for value in before]
    unfused = Net.from_graph(Graph(graph.inputs, graph.nodes, exposed))(*case.inputs)[0]
    return error(ours, unfused) <= limit


def _tips(case: Case, node: Node, before: dict[Value, Any], limit: float) -> bool | None:
    """Whether rounding in the net's values changes a decision. None if more than rounding does."""
    truth = case.truth

    def changed(taken: Callable[[Any, Any], Any]) -> list[Any]:
        """Which results move when PyTorch's op gets the net's values at the `taken` places."""
        known = {v: _as_given(case, v, truth[v]) for v in node.inputs if v in truth}
        for value in known.keys() & before.keys():
            mixed = np.where(taken(before[value], truth[value]), before[value], truth[value])
            known[value] = _as_given(case, value, mixed)
        made = zip(run_op(case.recording, node, known), node.outputs, strict=False)
        return [_moved(np.asarray(item), truth[value], limit) for item, value in made]

    tipped = changed(lambda ours, theirs: True)
    if not any(map(np.any, tipped)):
        return False
    if any(map(np.any, changed(lambda ours, theirs: ~_is_rounding(ours, theirs, limit)))):
        return None
    if node.outputs[0] in case.recording.log.pointwise or node.op == "aten::to":
        [from_zero], size = changed(lambda ours, theirs: theirs == 0), tipped[0].size
        if tipped[0].sum() > max(1, _TIPPED * size) or from_zero.sum() > _TIPPED_FROM_ZERO * size:
            return None
    return True


def _as_given(case: Case, value: Value, array: Any) -> Any:
    """A value as PyTorch's ops take it."""
    is_tensor = value in case.recording.log.sizes
    return torch.from_numpy(np.array(array)) if is_tensor else array.item()


def _moved(ours: Any, theirs: Any, limit: float) -> Any:
    if ours.shape != theirs.shape:
        return np.True_
    if theirs.dtype.kind != "f":
        return ours != theirs
    return ~np.isclose(ours, theirs, rtol=0, atol=limit * _largest(theirs), equal_nan=True)


def _largest(array: Any) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _is_rounding(ours: Any, theirs: Any, limit: float) -> Any:
    """Against a typical value, since the largest may be a mask's huge fill."""
    sizes = np.abs(theirs[np.isfinite(theirs) & (theirs != 0)])
    typical = np.quantile(sizes, 0.25) if sizes.size else 0
    return np.isclose(ours, theirs, rtol=limit, atol=limit * typical, equal_nan=True)


def _drift(case: Case, ours: Any, limit: float) -> float:
    """How far rounding moves PyTorch's own result, if it does so wherever the net differs, or 0."""
    if error(ours, case.reference) > _LARGEST_DRIFT:
        return 0
    graph, random = case.recording.graph, torch.Generator().manual_seed(0)
    decided = {value for node in _decisions(graph) for value in node.outputs}

    def disturb(value: Value, item: torch.Tensor) -> Any:
        truth = torch.from_numpy(case.truth[value].copy())
        if item.is_floating_point():
            item = item * (1 + _ROUNDING * torch.randn(item.shape, generator=random)).to(item.dtype)
        is_tipped = value in decided and error(item, truth) > _LARGEST_DRIFT
        return truth if is_tipped else item  # a tipped decision would hide any error

    runs = [
        results(graph, replay(case.recording, case.inputs, disturb)) for _ in range(_DISTURBED_RUNS)
    ]
    drift = max(error(run, case.reference) for run in runs)
    if not limit < drift < np.inf:
        return 0
    others = zip(*[[array for array, _ in pairs(run, case.reference)] for run in runs], strict=True)
    for (mine, theirs), moved in zip(pairs(ours, case.reference), others, strict=True):
        if theirs.dtype.kind in "fc":
            finite = np.isfinite(theirs)
            local = np.abs(np.stack(moved)[:, finite] - theirs[finite]).max(0)
            allowed = limit * _largest(theirs) + _DRIFT_FACTOR * local
            if np.any(np.abs(mine[finite] - theirs[finite]) > allowed):
                return 0
    return drift
