"""Joins consecutive kernels into one layer, which runs them as a single job. It is never saved."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, Layer, Node, Shape, Value
from planer_layers_basic._kernels.ops.interleaving import Interleaving
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.schedule import Operation, Schedule
from planer_layers_basic._support import settings as _settings


class Link(Layer):
    """Stands for the layers of `original`, which one kernel can compute from float32 inputs."""

    on_images = True
    """Whether its arrays have their channels on axis 1, and not last."""

    def __init__(self, original: Graph, main: Layer) -> None:
        vars(self).update(name=main.name, family=main.family)
        self.original, self.main = original, main

    @abstractmethod
    def operation(self, shapes: Sequence[Shape]) -> tuple[Operation, Shape] | None:
        """The kernel and the result's shape, or None if it does not take these shapes."""

    def forward(self, x: Any) -> Array:
        """Through the original layers, for inputs that the kernels do not take."""
        return _interpret(self.original, x if isinstance(x, list) else [x])[0]


def makes_images(layer: Layer | None) -> bool:
    return isinstance(layer, Link) and layer.on_images


def _interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    known = dict(zip(graph.inputs, inputs, strict=True))
    last_user = {value: node for node in graph.nodes for value in node.inputs}
    for node in graph.nodes:
        assert node.layer is not None
        arrays = [known.get(value, value.constant) for value in node.inputs]
        result = node.layer.forward(arrays if len(arrays) > 1 else arrays[0])
        known[node.outputs[0]] = np.asarray(result)
        for value in node.inputs:
            if last_user[value] is node and value not in graph.results:
                known.pop(value, None)
    return [known[value] for value in graph.results]


class Chain(Layer):
    def __init__(self, links: Graph) -> None:
        self.links = links
        first = links.nodes[0].layer
        assert isinstance(first, Link)
        vars(self).update(name=first.name, family=first.family)
        self._on_images = any(makes_images(node.layer) for node in links.nodes)
        self._last: tuple[Any, tuple[Schedule, list[Shape]] | None] = None, None

    def forward(self, x: Any) -> list[Array]:
        inputs = x if isinstance(x, list) else [x]
        planar = [self._on_images and _is_planar(array) for array in inputs]
        key = [(array.shape, array.dtype) for array in inputs], planar, _settings.current
        known, planned = self._last
        if key != known:
            floats = all(array.dtype == memory.FLOAT and array.size for array in inputs)
            planned = self._plan([array.shape for array in inputs], planar) if floats else None
            self._last = key, planned
        if planned is None:
            return _interpret(self.links, inputs)
        schedule, shapes = planned
        if self._on_images:
            pairs = zip(inputs, planar, strict=True)
            results = schedule(
                [x if as_it_is else memory.channels_last(x) for x, as_it_is in pairs]
            )
            return [
                memory.channels_first(y.reshape(batch, *sizes, channels))
                for y, (batch, channels, *sizes) in zip(results, shapes, strict=True)
            ]
        results = schedule([np.require(array, requirements=["C", "A"]) for array in inputs])
        return [y.reshape(shape) for y, shape in zip(results, shapes, strict=True)]

    def _plan(self, shapes: list[Shape], planar: list[bool]) -> tuple[Schedule, list[Shape]] | None:
        numbers = {value: number for number, value in enumerate(self.links.inputs)}
        steps: list[tuple[Operation, list[int]]] = []
        for number, value in enumerate(self.links.inputs):
            if planar[number]:
                steps.append((Interleaving(shapes[number], _settings.current.threads), [number]))
                numbers[value] = len(shapes)
                shapes.append(shapes[number])
        for node in self.links.nodes:
            assert isinstance(node.layer, Link)
            reads = [numbers[value] for value in node.inputs]
            found = node.layer.operation([shapes[number] for number in reads])
            if found is None:
                return None
            steps.append((found[0], reads))
            numbers[node.outputs[0]] = len(shapes)
            shapes.append(found[1])
        results = [numbers[value] for value in self.links.results]
        return Schedule(steps, len(self.links.inputs), results), [shapes[n] for n in results]


def _is_planar(x: Array) -> bool:
    in_order = x.ndim > 2 and x.flags.c_contiguous and x.flags.aligned
    return bool(in_order and not memory.channels_at_end(x).flags.c_contiguous)


def chain_links(graph: Graph, singly: bool) -> Graph:
    def chain_key(node: Node) -> object:
        # A link whose shapes are not known may yet fail, and should do so under its own name.
        if isinstance(node.layer, Link) and node.outputs[0].shape is not None and not singly:
            # With two axes both layouts are the same, so a classifier's head joins its network.
            return node.layer.on_images or all(len(v.shape or ()) == 2 for v in node.inputs)
        return node

    nodes = []
    for _, group in itertools.groupby(graph.nodes, chain_key):
        members = list(group)
        nodes.append(_chain(graph, members) if isinstance(members[0].layer, Link) else members[0])
    return Graph(graph.inputs, nodes, graph.outputs)


def _chain(graph: Graph, members: list[Node]) -> Node:
    inside: set[Node | Value | None] = {*members, *(node.outputs[0] for node in members)}
    inputs = list(dict.fromkeys(v for node in members for v in node.inputs if v not in inside))
    made = [node.outputs[0] for node in members]
    results = [value for value in made if not inside.issuperset(graph.consumers(value))]
    return Node.of(Chain(Graph(inputs, members, results)), inputs, results, members[0].name)
