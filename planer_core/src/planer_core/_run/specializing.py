"""Works out what follows from the input shapes: the other shapes, size arithmetic and checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array, is_sequence
from planer_core._contract.deferred import WEIGHTS, Deferred, Slot, layer_class
from planer_core._contract.errors import LayerError
from planer_core._contract.graph import Graph, Node, Value, inner_graphs
from planer_core._contract.guards import Guards
from planer_core._contract.layer import Layer, apply, failure, held_sizes, with_sizes
from planer_core._contract.shapes import Shape
from planer_core._contract.sizes import Size, is_symbolic, planning
from planer_core._contract.trees import leaves, map_leaves
from planer_core._run.contents import Contents

# A plan keeps what it folds, so large results are left to each call.
_FOLDING_GROWTH = 1 << 20
_Measure = Callable[[Layer, Sequence[Shape]], Sequence[Shape]] | None
_COSTLY = {
    *("convolution", "dense", "attention", "normalization", "pooling", "resampling"),
    *("recurrent", "control"),
}


def specialize(graph: Graph, shapes: Sequence[Shape | None], *, measure: _Measure = None) -> Graph:
    """A graph for these input shapes alone. Values keep their names, and get shapes where known.

    Layers whose results follow from the shapes become constants. A layer without `output_shape`
    gets those that `measure(layer, shapes)` finds.
    """
    inputs = [
        Value(old.name, None if shape is None else tuple(shape), old.dtype)
        for old, shape in zip(graph.inputs, shapes, strict=True)
    ]
    specializer = Specializer(measure)
    return specializer.graph(inputs, specializer.add_graph(graph, inputs))


def last_costly(nodes: Sequence[Node]) -> int:
    """The position of the last node that is worth a plan of its own, or -1."""
    costly = (n for n, node in enumerate(nodes) if node.layer and node.layer.family in _COSTLY)
    return max(costly, default=-1)


class Specializer:
    """Copies nodes, with plain shapes where they are known, and without those that are constant."""

    def __init__(self, measure: _Measure = None) -> None:
        self._measure = measure
        self.nodes: list[Node] = []

    def graph(self, inputs: Sequence[Value], outputs: Any) -> Graph:
        return Graph(inputs, self.nodes, outputs).pruned()

    def add_graph(self, graph: Graph, given: Sequence[Value]) -> Any:
        """Add what still has to run for these inputs, and return the graph's outputs."""
        known = dict(zip(graph.inputs, given, strict=True))
        for node in graph.nodes:
            self.add(node, known)
        return map_leaves(graph.outputs, Value, lambda value: known.get(value, value))

    def add(self, node: Node, known: dict[Value, Value]) -> None:
        """`known` has the copy of each earlier value, and gains those of this node's results."""
        assert node.layer is not None
        inputs = [known.get(value, value) for value in node.inputs]
        try:
            inner = self._inlined(node.layer, inputs)
            if inner is not None and (results := self.add_graph(inner, inputs)) is not None:
                outputs = list(leaves(results, Value))[: len(node.outputs)]
            else:
                outputs = self._add_layer(node, inputs)
            known.update(zip(node.outputs, outputs, strict=True))
        except Exception as error:
            shapes = [value.shape for value in inputs]
            plain = guards.example(shapes) if (guards := planning.get()) else shapes
            raise failure(node.layer, node.name, plain, error) from error

    def _inlined(self, layer: Layer, inputs: list[Value]) -> Graph | None:
        return layer.inlined(*[value.constant for value in inputs])  # type: ignore[no-any-return]

    def _arguments(self, layer: Deferred, inputs: list[Value]) -> list[Array] | None:
        """What `layer.bind` takes, if that is known."""
        arrays = [value.constant for value in inputs]
        return None if any(array is None for array in arrays[layer.data_count :]) else arrays

    def _add_layer(self, old: Node, inputs: list[Value]) -> list[Value]:
        layer: Any = old.layer
        if isinstance(layer, Deferred) and (arrays := self._arguments(layer, inputs)):
            inputs, layer = inputs[: layer.data_count], layer.bind(arrays)
        outputs = [Value(value.name, None, value.dtype) for value in old.outputs]
        node = Node.of(layer, inputs, outputs, old.name)
        if not _is_folded(node):
            self._describe(node)
        return outputs

    def _describe(self, node: Node) -> None:
        layer: Any = node.layer
        describe_results(layer, node.inputs, node.outputs)
        shapes: list[Any] = [value.shape for value in node.inputs]
        lacks_method = layer_class(layer).output_shape is Layer.output_shape
        if self._measure and lacks_method and type(layer) is not Deferred and None not in shapes:
            for value, shape in zip(node.outputs, self._measure(layer, shapes), strict=False):
                value.shape = shape
        self.nodes.append(node)


class EndOfSegment(BaseException):
    """A node needs shapes or contents that only the call can give."""


class SymbolicSpecializer(Specializer):
    """Does the same for symbolic sizes, and raises EndOfSegment where `may_end` allows that.

    If `is_plain`, no size is symbolic, and other people's layers are asked for their shapes too.
    """

    def __init__(self, guards: Guards, contents: Contents, is_plain: bool) -> None:
        super().__init__()
        self._guards, self._contents, self._is_plain = guards, contents, is_plain
        self._foreign_results: set[Value] = set()
        self.may_end = False

    def graph(self, inputs: Sequence[Value], outputs: Any) -> Graph:
        # Contents that a later node demanded may have turned out to be constant.
        self.nodes = [
            node
            for node in self.nodes
            if not node.outputs or any(value.constant is None for value in node.outputs)
        ]
        graph = super().graph(inputs, outputs)
        self._simplify([*inputs, *(value for node in graph.nodes for value in node.outputs)])
        return graph

    def _simplify(self, values: Sequence[Value]) -> None:
        for value in values:
            if value.shape and is_symbolic(*value.shape):
                value.shape = tuple(map(self._guards.simplified, value.shape))

    def add_graph(self, graph: Graph, given: Sequence[Value]) -> Any:
        """None if it needs several segments, which its layer then has to run by itself."""
        outer, count, last = self.may_end, len(self.nodes), last_costly(graph.nodes)
        known = dict(zip(graph.inputs, given, strict=True))
        try:
            for position, node in enumerate(graph.nodes):
                self.may_end = position <= last
                self.add(node, known)
        except EndOfSegment:
            del self.nodes[count:]
            return None
        finally:
            self.may_end = outer
        return map_leaves(graph.outputs, Value, lambda value: known.get(value, value))

    def add(self, node: Node, known: dict[Value, Value]) -> None:
        layer: Any = node.layer
        inputs = [known.get(value, value) for value in node.inputs]
        self._simplify(inputs)
        if unknown := [value for value in inputs if value.shape is None]:
            is_worth_it = self.may_end or not self._foreign_results.isdisjoint(unknown)
            if is_worth_it and (layer_class(layer).symbolic_sizes or _inlines(layer)):
                raise EndOfSegment
        self._guards.cause = node.name or layer.name
        super().add(node, known)

    def _inlined(self, layer: Layer, inputs: list[Value]) -> Graph | None:
        if not _inlines(layer):
            return None
        arrays = [value.constant for value in inputs]
        # A standard layer decides by its first input. Any other gets all that follows from sizes.
        for position, value in enumerate(inputs[:1] if layer.symbolic_sizes else inputs):
            if self._contents.demand(value, reads_inputs=layer.symbolic_sizes) is not None:
                arrays[position] = self._contents.pinned(value)
            elif layer.symbolic_sizes and self.may_end:
                raise EndOfSegment
        return layer.inlined(*arrays)  # type: ignore[no-any-return]

    def _arguments(self, layer: Deferred, inputs: list[Value]) -> list[Array] | None:
        """An argument that cannot be symbolic pins its sizes, if the layer is worth that."""
        cls, arrays = layer.cls, [value.constant for value in inputs]
        for name, given in layer.arguments.items():
            for position in (s.position for s in leaves(given, Slot) if arrays[s.position] is None):
                value = inputs[position]
                is_float = value.dtype is not None and value.dtype.kind == "f"
                takes_sizes = name in cls.size_arguments and not is_float
                may_pin = cls.family in _COSTLY and name != WEIGHTS
                if not (cls.symbolic_sizes and (takes_sizes or may_pin)):
                    return None
                if (found := self._contents.demand(value, reads_inputs=takes_sizes)) is None:
                    if takes_sizes and self.may_end:
                        raise EndOfSegment
                    return None
                is_integers = takes_sizes and value.dtype is not None and value.dtype.kind != "f"
                arrays[position] = found if is_integers else self._contents.pinned(value)
        return arrays

    def _describe(self, node: Node) -> None:
        layer: Any = node.layer
        for value in node.outputs:
            value.dtype = None  # what a converter noted need not hold for this call's types
        if layer.symbolic_sizes or self._is_plain:
            describe_results(layer, node.inputs, node.outputs)
        elif type(layer).output_shape is not Layer.output_shape:
            self._foreign_results.update(node.outputs)
        self.nodes += self._contents.follow(node)


def _inlines(layer: Layer) -> bool:
    return type(layer).inlined is not Layer.inlined


def _is_folded(node: Node) -> bool:
    """Make the node's results constants, if they follow from constants and plain shapes."""
    layer: Any = node.layer
    arrays: list[Any] = [value.constant for value in node.inputs]
    if layer.reads_shapes_only:
        shapes: list[Any] = [value.shape for value in node.inputs]
        if any(shape is None or is_symbolic(*shape) for shape in shapes):
            return False
        arrays = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    if any(array is None for array in arrays) or held_sizes(layer):
        return False
    if (folded := evaluate(node, arrays, _FOLDING_GROWTH)) is None:
        return False
    for value, array in zip(node.outputs, folded, strict=True):
        array.flags.writeable = False
        value.constant, value.shape, value.dtype = array, array.shape, array.dtype
    return True


def describe_results(layer: Layer, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Give the outputs the shapes and the types that the layer states for these inputs."""
    shapes: list[Any] = [value.shape for value in inputs]
    if None not in shapes:
        try:
            found = _stated_shapes(layer, shapes)
        except Exception:
            if planning.get() is None:
                raise
            # With real numbers, the layer says what is wrong, or finds that nothing is.
            found = _stated_shapes(with_sizes(layer, int), map_leaves(shapes, Size, int))
        for value, shape in zip(outputs, found, strict=False):
            value.shape = shape
    if layer.symbolic_sizes and outputs:
        layer.infer(inputs, outputs)


def _stated_shapes(layer: Layer, shapes: Sequence[Shape]) -> list[Shape]:
    found = layer.output_shape(*shapes)
    if found is None:
        return []
    length = guards.length if (guards := planning.get()) else int
    return [tuple(map(length, shape)) for shape in (found if isinstance(found, list) else [found])]


def evaluate(node: Node, arrays: list[Array], growth: int) -> list[Array] | None:
    """The node's results for constant inputs; None if they exceed the inputs by `growth` values."""
    assert node.layer is not None
    if node.layer.is_random or inner_graphs(node.layer):  # a loop may never end
        return None
    limit = math.inf if node.layer.unpacks_weights else growth + sum(a.size for a in arrays)
    if sum(map(math.prod, _stated_shapes(node.layer, [array.shape for array in arrays]))) > limit:
        return None
    with np.errstate(all="ignore"):
        result = apply(node.layer, arrays, None)
    results = [np.asarray(item).view() for item in unpack(result, node)]
    fits = sum(array.size for array in results) <= limit
    return results if fits and not any(map(is_sequence, results)) else None


def unpack(result: Any, node: Node) -> Sequence[Array]:
    """As many of a layer's results as the node has outputs."""
    results = result if isinstance(result, (tuple, list)) else (result,)
    count = len(node.outputs)
    if count == 1 < len(results) and node.layer is not None and node.layer.result_count == 1:
        # Captured as one array, `layer(x)[0]` would index the first result instead of picking it.
        raise LayerError(f"forward returned {len(results)} arrays: set the layer's result_count")
    if len(results) < count or (count and results[0] is None):
        given = 0 if result is None else len(results)
        raise LayerError(f"forward returned {given} arrays, and the net expects {count}")
    return results[:count]
