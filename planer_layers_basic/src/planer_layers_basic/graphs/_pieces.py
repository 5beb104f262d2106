"""Sends a large batch through in pieces, where the layers' footprints prove that harmless."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from planer_core import (
    Array,
    Graph,
    Layer,
    LayerError,
    Node,
    Plan,
    Shape,
    Value,
    leaves,
    map_leaves,
)
from planer_core.tools import specialize


def in_pieces(
    whole: Graph, excess: Fraction, plan_for: Callable[[Sequence[Any]], Plan]
) -> Plan | None:
    """A plan that runs `whole` on pieces of its batch, whose arrays are `excess` times smaller."""
    shape: Any = whole.inputs[0].shape
    batch = shape[0]
    if (axes := _batch_axes(whole, batch)) is None:
        return None
    size = math.ceil(batch / math.ceil(batch / max(batch // excess, 1)))
    plans = []
    for length in filter(None, (size, batch % size)):
        try:
            piece = specialize(whole, [_cut(value, axes, length) for value in whole.inputs])
        except LayerError:
            return None
        cut = [_cut(value, axes, length) for node in whole.nodes for value in node.outputs]
        if cut != [value.shape for node in piece.nodes for value in node.outputs]:
            return None
        plans.append(plan_for(piece.inputs))
    layer = InPieces([value in axes for value in whole.inputs], plans)
    outputs = [Value(value.name, value.shape, value.dtype) for value in whole.results]
    remaining = iter(outputs)
    results = map_leaves(whole.outputs, Value, lambda _: next(remaining))
    return Plan(Graph(whole.inputs, [Node.of(layer, whole.inputs, outputs, "pieces")], results))


def _batch_axes(graph: Graph, batch: int) -> dict[Value, int] | None:
    """Where the samples lie in each value that has them, or None if a layer may mix them."""
    axes = {v: -len(v.shape) for v in graph.inputs if v.shape and v.shape[0] == batch}
    for node in graph.nodes:
        if not (given := {axes[value] for value in node.inputs if value in axes}):
            continue
        # Another package's footprint may be meant for tiles alone, whichever axis it is asked for.
        if node.layer is None or not node.layer.symbolic_sizes:
            return None
        shapes: list[Any] = [value.shape for value in node.inputs]
        reach = node.layer.footprint(axis := given.pop(), *shapes)
        if given or reach is None or (reach.step, reach.before, reach.after) != (1, 0, 0):
            return None
        axes.update(dict.fromkeys(node.outputs, axis if reach.axis is None else reach.axis))
        if any((value.shape or ())[axes[value] :][:1] != (batch,) for value in node.outputs):
            return None
    in_front = all(axes.get(value) == -len(value.shape or ()) for value in graph.results)
    return axes if in_front else None


def _cut(value: Value, axes: dict[Value, int], length: int) -> Shape:
    shape: list[Any] = list(value.shape or ())
    if value in axes:
        shape[axes[value]] = length
    return tuple(shape)


class InPieces(Layer):
    """Runs `graph` on each piece of the inputs that are `batched`, and joins the results."""

    name = "pieces"
    result_count = None

    def __init__(self, batched: Sequence[bool], plans: Sequence[Plan]) -> None:
        self.graph, self._batched, self._plans = plans[0].graph, batched, plans
        shape: Any = self.graph.inputs[0].shape
        self._size: int = shape[0]

    def para(self) -> dict[str, Any]:
        return {"size": self._size}

    def forward(self, x: Any) -> list[Array]:
        inputs = x if isinstance(x, list) else [x]
        batch, results = len(inputs[0]), list[Array]()
        for start in range(0, batch, self._size):
            rows = slice(start, start + self._size)
            piece = [x[rows] if cut else x for x, cut in zip(inputs, self._batched, strict=True)]
            parts = list(leaves(self._plans[rows.stop > batch].run(piece), np.ndarray))
            results = results or [np.empty((batch, *y.shape[1:]), y.dtype) for y in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows] = part
        return results
