"""Sends a large batch through in pieces, where the layers' footprints prove that harmless."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.errors import LayerError
from planer_core._contract.graph import Graph, Node, Value
from planer_core._contract.layer import Layer
from planer_core._contract.shapes import Shape
from planer_core._contract.trees import leaves, map_leaves
from planer_core._plugins.registry import is_basic
from planer_core._run.plan import Plan
from planer_core._run.specializing import specialize

_LARGEST = 1 << 23  # values in one array of a piece, unless a single sample has more


def piece_graphs(general: Graph, whole: Graph) -> list[Graph]:
    """`general` for a piece of `whole`'s batch, and for a shorter last one; or else nothing."""
    shapes: list[Any] = [value.shape for value in whole.inputs]
    batch = shapes[0][0] if shapes and shapes[0] else 0
    if batch < 2:
        return []
    made: list[Any] = [value.shape for node in whole.nodes for value in node.outputs]
    largest = 0 if None in made else max(map(math.prod, made), default=0)
    if largest <= _LARGEST or (axes := _batch_axes(whole, batch)) is None:
        return []
    count = math.ceil(batch / max(batch * _LARGEST // largest, 1))
    size, graphs = math.ceil(batch / count), []
    for length in filter(None, (size, batch % size)):
        try:
            piece = specialize(general, [_cut(value, axes, length) for value in whole.inputs])
        except LayerError:
            return []
        if not _does_the_same(whole, piece, axes, length):
            return []
        graphs.append(piece)
    return graphs


def _batch_axes(graph: Graph, batch: int) -> dict[Value, int] | None:
    """Where the samples lie in each value that has them, or None if a layer may mix them."""
    axes = {v: -len(v.shape) for v in graph.inputs if v.shape and v.shape[0] == batch}
    for node in graph.nodes:
        if not (given := {axes[value] for value in node.inputs if value in axes}):
            continue
        # Another package's footprint may be meant for tiles alone, whichever axis it is asked for.
        if node.layer is None or not is_basic(type(node.layer)):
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


def _does_the_same(whole: Graph, piece: Graph, axes: dict[Value, int], length: int) -> bool:
    """False if the batch's size enters the computation in any other way than as a shape."""
    if len(whole.nodes) != len(piece.nodes):
        return False
    return all(
        _same_layer(ours.layer, theirs.layer)
        and all(
            _cut(big, axes, length) == small.shape and _same(big.constant, small.constant)
            for big, small in zip(
                ours.inputs + ours.outputs, theirs.inputs + theirs.outputs, strict=True
            )
        )
        for ours, theirs in zip(whole.nodes, piece.nodes, strict=True)
    )


def _same(first: Array, second: Array) -> bool:
    return first is second or np.array_equal(first, second)


def _same_layer(first: Any, second: Any) -> bool:
    """Arguments that the net computes give a new layer for each size, which may yet be equal."""
    return first is second or (repr(first) == repr(second) and not first._parameters)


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


def in_pieces(whole: Graph, plans: Sequence[Plan]) -> Plan:
    """The plan for `whole`, from those for the graphs of its pieces."""
    pairs = zip(whole.inputs, plans[0].graph.inputs, strict=True)
    layer = InPieces([big.shape != small.shape for big, small in pairs], plans)
    outputs = [Value(value.name, value.shape, value.dtype) for value in whole.results]
    remaining = iter(outputs)
    results = map_leaves(whole.outputs, Value, lambda _: next(remaining))
    plan = Plan(Graph(whole.inputs, [Node.of(layer, whole.inputs, outputs, "pieces")], results))
    plan._optimizers = {key: author for each in plans for key, author in each._optimizers.items()}
    return plan
