"""The names, types and shapes of a net's inputs and outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from planer_core import Graph, PlanerError, Shape, Value, leaves
from planer_core.tools import Executor, specialize

# What the free sizes are set to, small ones first: the first axis, and then any other.
_TRIALS = ((1, 32), (2, 64), (1, 224), (2, 256), (1, 3), (2, 1), (1, 512), (2, 416))
# A save does not run a net that computes more values than this, to see what format 1 would lose.
_LARGEST_TRIAL = 1 << 28
# These say who made the model, not what it does.
_INCIDENTAL = {"producer_name", "graph_name"}


def signature(graph: Graph, side: Literal["inputs", "outputs"]) -> list[dict[str, Any]]:
    """The inputs or outputs as `meta` has them, and from the graph itself where it does not."""
    if declared := graph.meta.get(side):
        return list(declared)
    if side == "inputs":
        return [_entry(value.name, value.dtype, value.shape) for value in graph.inputs]
    return _outputs_by_trial(graph, math.inf)


def needs_meta(graph: Graph) -> bool:
    """Whether the model would lose something that matters if it were saved without `meta`."""
    said = {key: item for key, item in graph.meta.items() if item not in (None, {}, [])}
    source, declared = said.pop("source", {}), said.pop("outputs", [])
    if said.keys() - {"inputs"} or not (isinstance(source, dict) and isinstance(declared, list)):
        return True
    if any(item for key, item in source.items() if key not in _INCIDENTAL):
        return True
    if declared and any(node.layer and node.layer.is_random for node in graph.nodes):
        return True  # a trial would use up its numbers
    found = _outputs_by_trial(graph, _LARGEST_TRIAL) if declared else []
    return len(found) != len(declared) or not all(map(_tells_as_much, found, declared))


def _tells_as_much(found: dict[str, Any], declared: Any) -> bool:
    if not isinstance(declared, dict) or found["dtype"] is None:
        return False
    shape = declared.get("shape")
    same_rank = shape is None or len(shape) == len(found["shape"])
    return same_rank and declared.get("dtype") in (None, found["dtype"])


def _entry(name: str, dtype: Any, shape: Sequence[int | None] | None) -> dict[str, Any]:
    return {
        "name": name,
        "dtype": None if dtype is None else "sequence" if dtype.kind == "O" else dtype.name,
        "shape": None if shape is None else list(shape),
    }


def _outputs_by_trial(graph: Graph, largest: float) -> list[dict[str, Any]]:
    """One trial gives types and ranks. A size is fixed if other input sizes leave it as it is."""
    accepted = _accepted(graph, largest)
    for first in accepted:
        with suppress(PlanerError, MemoryError):
            results = _typed_results(graph, [_sizes(value) for value in first.inputs])
            break
    else:
        return [_entry(value.name, None, None) for value in graph.results]
    others = (other for other in accepted if _all_free_sizes_differ(graph.inputs, first, other))
    second = first if _all_free_sizes_differ(graph.inputs, first, first) else next(others, None)
    entries = []
    for position, (value, (dtype, rank)) in enumerate(zip(graph.results, results, strict=True)):
        one, two = first.results[position].shape, second and second.results[position].shape
        sizes: list[int | None] = [None] * rank
        if one and two and len(one) == len(two):
            sizes = [a if a == b else None for a, b in zip(one, two, strict=True)]
        entries.append(_entry(value.name, dtype, sizes))
    return entries


def _typed_results(graph: Graph, shapes: list[Shape]) -> list[tuple[Any, int]]:
    """The type and rank of each result: from the plan if that knows them, or else from a run."""
    plan = Executor(graph).plan(tuple(shapes), None)
    results: Sequence[Any] = plan.graph.results
    if any(value.dtype is None or value.shape is None for value in results):
        dtypes = [value.dtype or np.dtype(np.float32) for value in graph.inputs]
        results = list(leaves(plan.run(list(map(np.ones, shapes, dtypes))), np.ndarray))
    return [(result.dtype, len(result.shape)) for result in results]


def _accepted(graph: Graph, largest: float) -> Iterator[Graph]:
    """The graph, specialized for each trial size that it takes."""
    trials = (
        tuple(_filled(value.shape, rank, *sizes) for value in graph.inputs)
        for rank in (4, 2, 3, 5)
        for sizes in _TRIALS
    )
    for shapes in dict.fromkeys(trials):
        with suppress(PlanerError):
            sized = specialize(graph, shapes)
            values = [*sized.inputs, *(value for node in sized.nodes for value in node.outputs)]
            if sum(math.prod(_sizes(value)) for value in values) <= largest:
                yield sized


def _sizes(value: Value) -> Shape:
    return tuple(size or 0 for size in value.shape or ())


def _filled(shape: Sequence[int | None] | None, rank: int, first: int, other: int) -> Shape:
    sizes = [None] * rank if shape is None else shape
    return tuple((other if axis else first) if n is None else n for axis, n in enumerate(sizes))


def _all_free_sizes_differ(inputs: Sequence[Value], first: Graph, second: Graph) -> bool:
    return all(
        a != b or (value.shape is not None and value.shape[axis] is not None)
        for value, one, two in zip(inputs, first.inputs, second.inputs, strict=True)
        for axis, (a, b) in enumerate(zip(one.shape or (), two.shape or (), strict=False))
    )
