"""Finds the shapes of a net's values, at the input size that was asked for or at a usual one."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core._contract.deferred import Deferred
from planer_core._contract.errors import InputError, PlanerError
from planer_core._contract.graph import Graph, Node, Value, leaves
from planer_core._contract.layer import Layer, Shape, apply
from planer_core._run.inputs import shape_problem
from planer_core._run.specializing import specialize

_USUAL_SIZES = (224, 256, 64, 512, 416, 32)
_USUAL_VOLUME_SIZES = (64, 32, 96, 128, 16)


class Sized(NamedTuple):
    """A graph with shapes where they are known. `assumed` if nobody chose the input size."""

    graph: Graph
    assumed: bool


def sized(graph: Graph, shapes: Sequence[Sequence[int]] | None) -> Sized:
    """The graph as it runs at these input shapes; the graph itself if none can be found."""
    if shapes is not None:
        return Sized(_specialized(graph, checked_shapes(graph, shapes)), False)
    guesses = [list(_guesses(graph, value)) for value in graph.inputs]
    for attempt in range(max(map(len, guesses), default=1)):
        chosen = [options[attempt % len(options)] for options in guesses]
        try:
            return Sized(_specialized(graph, chosen), chosen != [v.shape for v in graph.inputs])
        except PlanerError:
            continue
    return Sized(graph, False)


def checked_shapes(graph: Graph, shapes: Sequence[Sequence[int]]) -> list[Shape]:
    if len(shapes) != len(graph.inputs):
        names = ", ".join(repr(value.name) for value in graph.inputs)
        raise InputError(f"give one shape for each input ({names}), not {len(shapes)}")
    checked = []
    for value, given in zip(graph.inputs, shapes, strict=True):
        try:
            shape = tuple(map(operator.index, getattr(given, "shape", given)))
        except TypeError:
            raise InputError(f"a shape is a tuple such as (1, 3, 64, 64), not {given!r}") from None
        if min(shape, default=0) < 0:
            raise InputError(f"the shape {shape} has a negative size")
        if value.shape is not None and (problem := shape_problem(value.shape, shape)):
            raise InputError(f"input {value.name!r}: {problem}")
        checked.append(shape)
    return checked


def _guesses(graph: Graph, value: Value) -> Iterator[Shape]:
    # A net built by hand declares nothing, but its first layers' arguments hold the channel count.
    readers = [node.layer for node in graph.nodes[:8] if node.layer is not None]
    counts = [n for layer in readers for n in leaves(layer.para(), int) if type(n) is int and n > 0]
    ranks = (4, 2, 3, 5) if value.shape is None else (len(value.shape),)
    for rank in ranks:
        declared = (None,) * rank if value.shape is None else value.shape
        channels_free = rank > 1 and declared[1] is None
        for channels in list(dict.fromkeys([*counts[:4], 3, 1])) if channels_free else [1]:
            for size in _USUAL_SIZES if rank < 5 else _USUAL_VOLUME_SIZES:
                usual = (1, channels, *[size] * rank)
                yield tuple(usual[axis] if n is None else n for axis, n in enumerate(declared))


def _specialized(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    def swapped(source: Graph, change: Any) -> Graph:
        nodes = [Node.of(change(n.layer), n.inputs, n.outputs, n.name) for n in source.nodes]
        return Graph(source.inputs, nodes, source.outputs)

    def probed(layer: Layer) -> Layer:
        silent = type(layer).output_shape is Layer.output_shape
        special = isinstance(layer, Deferred) or layer.reads_shapes_only
        return _Probed(layer) if silent and not special else layer

    result = specialize(swapped(graph, probed), shapes)
    return swapped(result, lambda layer: layer.inner if isinstance(layer, _Probed) else layer)


class _Probed(Layer):
    """Learns the output shape of a layer that does not state it, by running it."""

    def __init__(self, inner: Layer) -> None:
        self.inner = inner
        vars(self).update(name=inner.name)

    def forward(self, x: Any) -> Any:
        return self.inner.forward(x)

    def output_shape(self, *shapes: Shape) -> list[Shape] | None:
        random = np.random.default_rng(0)
        found = []
        # Two different inputs, since a shape that depends on the data must stay unknown.
        for make in (np.zeros, random.standard_normal):
            try:
                with np.errstate(all="ignore"):
                    result = apply(self.inner, [make(s, dtype=np.float32) for s in shapes], None)
            except Exception:  # it may want other types or values, which says nothing of shapes
                return None
            found.append([array.shape for array in leaves(result, (np.ndarray, np.generic))])
        return found[0] if found[0] == found[1] else None
