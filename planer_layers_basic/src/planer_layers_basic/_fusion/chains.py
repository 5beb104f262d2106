"""Joins consecutive fused layers into one, which runs their kernels as a single schedule."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array, Graph, Layer, Node, Plan, Shape, Value
from planer_layers_basic._kernels.ops.pixelwise import Interleaving, channels_last
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.kernel import NO_WEIGHTS, Kernel, Packed
from planer_layers_basic._kernels.runtime.schedule import Launch, Schedule
from planer_layers_basic._layers.nn.dense import Dense
from planer_layers_basic._layers.nn.normalization import LayerNorm
from planer_layers_basic._support import settings


class Prepared(NamedTuple):
    """A fused layer's kernel for some input shapes, and the shape of the layer's result."""

    kernel: Kernel
    shape: Shape
    weights: Packed = NO_WEIGHTS


class Fused(Layer):
    """Stands for the layers of `original`, which one kernel can compute from float32 inputs."""

    def __init__(self, original: Graph, main: Layer) -> None:
        self.name, self.family = main.name, main.family
        self.original, self.main = original, main
        self.on_images = not isinstance(main, (Dense, LayerNorm))  # channels on axis 1, not last

    @abstractmethod
    def prepare(self, shapes: Sequence[Shape]) -> Prepared | None:
        """None if no kernel takes these shapes."""

    def forward(self, x: Any) -> Array:
        """Through the original layers, for inputs that the kernels do not take."""
        graph = self.original  # it may read one value several times
        given = dict(zip(graph.inputs, x if isinstance(x, list) else [x], strict=True))
        return Plan(Graph(list(given), graph.nodes, graph.outputs)).run(list(given.values()))


def makes_images(layer: Layer | None) -> bool:
    return isinstance(layer, Fused) and layer.on_images


class Chain(Layer):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        first = graph.nodes[0].layer
        assert isinstance(first, Fused)
        self.name, self.family = first.name, first.family
        self._on_images = any(makes_images(node.layer) for node in graph.nodes)
        self._last: tuple[Any, tuple[Schedule, list[Shape]] | None] = None, None

    def forward(self, x: Any) -> list[Array]:
        inputs = x if isinstance(x, list) else [x]
        planar = [self._on_images and _is_planar(array) for array in inputs]
        key = [(array.shape, array.dtype) for array in inputs], planar, settings.current()
        known, planned = self._last
        if key != known:
            floats = all(array.dtype == memory.FLOAT and array.size for array in inputs)
            planned = self._schedule([array.shape for array in inputs], planar) if floats else None
            self._last = key, planned
        if planned is None:
            return list(Plan(self.graph).run(inputs))
        schedule, shapes = planned
        if self._on_images:
            pairs = zip(inputs, planar, strict=True)
            results = schedule([x if as_it_is else channels_last(x) for x, as_it_is in pairs])
            return [
                memory.channels_first(y.reshape(batch, *sizes, channels))
                for y, (batch, channels, *sizes) in zip(results, shapes, strict=True)
            ]
        results = schedule([np.require(array, requirements=["C", "A"]) for array in inputs])
        return [y.reshape(shape) for y, shape in zip(results, shapes, strict=True)]

    def _schedule(
        self, shapes: list[Shape], planar: list[bool]
    ) -> tuple[Schedule, list[Shape]] | None:
        numbers = {value: number for number, value in enumerate(self.graph.inputs)}
        launches = []
        for number, value in enumerate(self.graph.inputs):
            if planar[number]:
                interleaving = Interleaving(shapes[number], settings.current().threads)
                launches.append(Launch(interleaving, [number]))
                numbers[value] = len(shapes)
                shapes.append(shapes[number])
        for node in self.graph.nodes:
            assert isinstance(node.layer, Fused)
            reads = [numbers[value] for value in node.inputs]
            found = node.layer.prepare([shapes[number] for number in reads])
            if found is None:
                return None
            launches.append(Launch(found.kernel, reads, found.weights))
            numbers[node.outputs[0]] = len(shapes)
            shapes.append(found.shape)
        results = [numbers[value] for value in self.graph.results]
        return Schedule(launches, len(self.graph.inputs), results), [shapes[n] for n in results]


def _is_planar(x: Array) -> bool:
    in_order = x.ndim > 2 and x.flags.c_contiguous and x.flags.aligned
    return bool(in_order and not memory.channels_at_end(x).flags.c_contiguous)


def make_chains(graph: Graph, singly: bool) -> Graph:
    """`singly` gives each fused layer a chain of its own, so that it can be timed."""

    def chain_key(node: Node) -> object:
        # A layer whose shapes are not known may yet fail, and should do so under its own name.
        if isinstance(node.layer, Fused) and node.outputs[0].shape is not None and not singly:
            # With two axes both layouts are the same, so a classifier's head joins its network.
            return node.layer.on_images or all(len(v.shape or ()) == 2 for v in node.inputs)
        return node

    nodes = []
    for _, group in itertools.groupby(graph.nodes, chain_key):
        members = list(group)
        nodes.append(_chain(graph, members) if isinstance(members[0].layer, Fused) else members[0])
    return Graph(graph.inputs, nodes, graph.outputs)


def _chain(graph: Graph, members: list[Node]) -> Node:
    inside: set[Node | Value | None] = {*members, *(node.outputs[0] for node in members)}
    inputs = list(dict.fromkeys(v for node in members for v in node.inputs if v not in inside))
    made = [node.outputs[0] for node in members]
    results = [value for value in made if not inside.issuperset(graph.consumers(value))]
    return Node.of(Chain(Graph(inputs, members, results)), inputs, results, members[0].name)
