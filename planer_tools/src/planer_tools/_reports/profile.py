"""Where a call's time goes, by layer and by kind."""

from __future__ import annotations

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array, Backend, Graph, InputError, Node, Plan
from planer_core.tools import Executor, run_on_backend
from planer_tools._drawing import Report, shapes_text, table


class LayerTime(NamedTuple):
    name: str
    kind: str
    seconds: float


class Profile(Report):
    """The tables as text, with their figures, in seconds, as attributes."""

    layers: list[LayerTime]
    engines: list[str]
    """For each of `layers`, the optimizer or the array library that ran it."""
    kinds: dict[str, float]
    total: float


def profile(graph: Graph, inputs: Sequence[Any], repeat: int) -> Profile:
    if not isinstance(repeat, int) or repeat < 1:
        raise InputError(f"repeat must be a whole number of at least 1, not {repeat!r}")

    def measure(arrays: list[Array], backend: Backend | None) -> Profile:
        plan = Executor(graph).plan_for(arrays, backend, profiling=True)
        # The first two calls prepare weights, threads and kernels.
        *calls, last = [_time_steps(plan, arrays) for _ in range(2 + repeat)][2:]
        # Data that differs from call to call, such as noise, may take another way.
        same = [list(call.values()) for call in (*calls, last) if len(call) == len(last)]
        return _report(plan, list(last), list(map(statistics.median, zip(*same, strict=True))))

    report: Profile = run_on_backend(measure, graph.inputs, inputs)
    return report


def _time_steps(plan: Plan, arrays: list[Array]) -> dict[Node, float]:
    backend = plan.backend
    probe = None if backend is None else backend.to_device(np.zeros(1, np.float32))
    nodes, moments = [], [time.perf_counter()]

    def note(node: Node) -> None:
        if backend is not None:
            backend.to_host(probe + probe)  # type: ignore[operator]  # waits for queued work
        moments.append(time.perf_counter())
        nodes.append(node)

    plan.run(arrays, after=note)
    return dict(zip(nodes, np.diff(moments).tolist(), strict=True))


def _report(plan: Plan, nodes: list[Node], times: list[float]) -> Profile:
    engines = [plan.engine(node) for node in nodes]
    layers = [LayerTime(n.name, n.op, seconds) for n, seconds in zip(nodes, times, strict=True)]
    total = sum(times)
    kinds: dict[str, float] = defaultdict(float)
    for layer in layers:
        kinds[layer.kind] += layer.seconds
    kinds = dict(sorted(kinds.items(), key=lambda item: -item[1]))
    counts = Counter(layer.kind for layer in layers)

    def figures(seconds: float) -> tuple[str, str]:
        return f"{seconds * 1e3:.3f}", f"{seconds / (total or 1):.1%}"

    by_layer = [
        (n.name, n.op, engine, shapes_text([v.shape for v in n.outputs]), *figures(seconds))
        for n, engine, seconds in zip(nodes, engines, times, strict=True)
    ]
    by_kind = [(kind, str(counts[kind]), *figures(seconds)) for kind, seconds in kinds.items()]
    by_kind.append(("total", str(len(layers)), *figures(total)))
    report = Profile(
        table(("Layer", "Kind", "Engine", "Output", "ms", "Share"), by_layer, 2)
        + "\n\n"
        + table(("Kind", "Steps", "ms", "Share"), by_kind, 3)
    )
    report.layers, report.engines, report.kinds, report.total = layers, engines, kinds, total
    return report
