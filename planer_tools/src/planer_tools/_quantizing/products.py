"""Finds the layers that could compute in integers, and watches what they get from examples."""

from __future__ import annotations

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Graph, Layer, Node, Plan, Shape, Value, map_leaves
from planer_core.tools import as_float32, inner_graphs, specialize
from planer_tools._quantizing import costs
from planer_tools._quantizing.rounding import compensated, main_directions

_KINDS = layers.Dense, layers.Conv1d, layers.Conv2d, layers.Conv3d
_SAMPLE_ROWS = 512
_LONGEST_GATE = 8  # layers from a channel's mean to the last product of squeeze and excite
_MOST_LOSS = 1.15  # where there is no VNNI, for a type that gains with it


class Product(Layer):
    """A dense layer or a convolution. In that layer's place, it notes the inputs that pass.

    Attributes:
        label: The layer's name in the net.
        calls: How often it had an input of each shape.
    """

    def __init__(self, layer: Any, label: str, rows_per_call: int) -> None:
        self.layer, self.label, self._rows_per_call = layer, label, rows_per_call
        self.calls: Counter[Shape] = Counter()
        self._rows: list[Array] = []
        self._random = np.random.default_rng(0)
        self._forms: dict[int, Any] = {costs.FLOAT: layer}

    def forward(self, x: Array) -> Array:
        if x.dtype == np.float32 and x.size:
            self.calls[x.shape] += 1
            if sum(map(len, self._rows)) < 2 * _SAMPLE_ROWS:  # a loop makes many calls
                rows = self._sample(x)
                self._rows.append(rows[np.isfinite(rows).all(1)])
        return self._widened().forward(x)

    def _widened(self) -> Any:
        """A twin whose weights are float32, so that the layer does not keep such a copy."""
        twin = copy.copy(self.layer)
        vars(twin)["weight"] = as_float32(vars(twin)["weight"])
        return twin

    def _sample(self, x: Array) -> Array:
        """Some of the rows or windows that the weights are multiplied by."""
        layer = self.layer
        if isinstance(layer, layers.Dense):
            rows = x.reshape(-1, layer.in_features)
            return rows[self._random.permutation(len(rows))[: self._rows_per_call]]
        grid = len(x), *x.shape[2:]
        count = min(self._rows_per_call, math.prod(grid))
        samples, *centres = np.unravel_index(self._random.choice(math.prod(grid), count), grid)
        taps = np.indices(layer.kernel).reshape(len(centres), -1)
        places = [
            np.clip(centre[:, None] + (tap - size // 2) * step, 0, length - 1)
            for centre, tap, size, step, length in zip(
                centres, taps, layer.kernel, layer.dilation, grid[1:], strict=True
            )
        ]
        return x[(samples[:, None], slice(None), *places)].swapaxes(1, 2).reshape(count, -1)

    def cycles(self, bits: int, machine: costs.Machine = costs.VNNI) -> float:
        calls = self.calls.items()
        return sum(count * costs.cycles(self.layer, x, bits, machine) for x, count in calls)

    def gains_from(self, bits: int) -> bool:
        is_quicker = self.cycles(bits) < self.cycles(costs.FLOAT)
        elsewhere = [self.cycles(width, costs.AVX2) for width in (bits, costs.FLOAT)]
        return is_quicker and elsewhere[0] < _MOST_LOSS * elsewhere[1]

    def form(self, bits: int) -> Any:
        """The layer at this width, or None if its weights cannot have it."""
        if bits not in self._forms:
            rounding = functools.partial(compensated, self._directions)
            self._forms[bits] = layers.with_integer_weights(self._widened(), bits, rounding)
        return self._forms[bits]

    @functools.cached_property
    def _directions(self) -> Array:
        rows, self._rows = self._rows, []
        return main_directions(np.concatenate(rows))


def watched_products(
    graph: Graph, examples: Sequence[Sequence[Array]], report: Callable[[float], None]
) -> list[list[Product]]:
    """Those that ran on the examples, in groups that must have one type to run as one product."""
    found: dict[int, Product] = {}
    groups: dict[object, list[Product]] = {}
    for owner, node in _nodes(graph):
        layer: Any = node.layer
        is_plain = type(layer) in _KINDS and getattr(layer, "groups", 1) == 1
        if is_plain and id(layer) not in found and not _is_fused_away(owner, node):
            found[id(layer)] = Product(layer, node.name, -(-_SAMPLE_ROWS // len(examples)))
            siblings = node.inputs[0] if type(layer) is layers.Dense else node
            groups.setdefault(siblings, []).append(found[id(layer)])
    for done, arrays in enumerate(examples):
        report(done / len(examples))
        # Layers that only compute constants are gone from this graph.
        needed = specialize(graph, [x.shape for x in arrays])
        Plan(with_layers(needed, found)).run(arrays)
    return [ran for group in groups.values() if (ran := [each for each in group if each.calls])]


def _nodes(graph: Graph) -> Iterable[tuple[Graph, Node]]:
    for node in graph.nodes:
        yield graph, node
        for inner in inner_graphs(node.layer):
            yield from _nodes(inner)


def _is_fused_away(graph: Graph, product: Node) -> bool:
    """Whether float32 has a quicker form: a look-up for one-hot rows, or a gate."""
    (x,) = product.inputs
    return (type(product.layer) is layers.Dense and _is_one_hot(graph, x)) or _is_in_gate(graph, x)


def _is_one_hot(graph: Graph, x: Value) -> bool:
    cast = graph.producer(x)
    compare = cast and type(cast.layer) is layers.Cast and graph.producer(cast.inputs[0])
    return bool(compare and getattr(compare.layer, "relation", None) == "eq")


def _is_in_gate(graph: Graph, x: Value) -> bool:
    """Whether x follows from the means of a map that is used again."""
    for _ in range(_LONGEST_GATE):
        node = graph.producer(x)
        varying = [v for v in node.inputs if v.constant is None] if node else []
        if node is None or not varying:
            break
        x = varying[0]
        is_mean = getattr(node.layer, "function", None) == "mean" and node.layer.keepdims  # type: ignore[union-attr]
        if type(node.layer) is layers.GlobalPool or is_mean:
            return any(type(n.layer) is layers.Mul for n in graph.consumers(x) if n)
    return False


def with_layers(graph: Graph, new: Mapping[int, Layer]) -> Graph:
    """The graph with other layers, by the `id` of the old ones. That holds within branches too."""
    made = dict(new)

    def changed(graph: Graph) -> Graph:
        nodes = []
        for node in graph.nodes:
            old: Any = node.layer
            if id(old) not in made and any(id(n.layer) in new for n in _inner_nodes(old)):
                made[id(old)] = type(old)(**map_leaves(old.para(), Graph, changed))
            layer = made.get(id(old), old)
            nodes.append(Node.of(layer, node.inputs, node.outputs, node.name))
        return Graph(graph.inputs, nodes, graph.outputs)

    return changed(graph)


def _inner_nodes(layer: Layer) -> Iterable[Node]:
    return (node for graph in inner_graphs(layer) for _, node in _nodes(graph))
