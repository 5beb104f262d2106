"""Works out what follows from the input shapes: the other shapes, size arithmetic and checks."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array, is_sequence
from planer_core._contract.deferred import Deferred
from planer_core._contract.errors import LayerError
from planer_core._contract.graph import Graph, Node, Value, inner_graphs
from planer_core._contract.layer import Layer, apply, failure
from planer_core._contract.shapes import Shape
from planer_core._contract.trees import leaves, map_leaves

# A plan keeps what it folds, so large results are left to each call.
_FOLDING_GROWTH = 1 << 20
_SAMPLE_SIDE, _LARGEST_SAMPLE = 32, 1 << 26


def specialize(
    graph: Graph,
    shapes: Sequence[Shape | None],
    *,
    may_run: Callable[[Layer], bool] = lambda layer: False,
) -> Graph:
    """A graph for these input shapes alone. Values keep their names, and get shapes where known.

    Layers whose results follow from the shapes become constants. A layer without `output_shape`
    is run on samples to learn its shapes, if `may_run(layer)` allows that.
    """
    inputs = [
        Value(old.name, None if shape is None else tuple(shape), old.dtype)
        for old, shape in zip(graph.inputs, shapes, strict=True)
    ]
    nodes: list[Node] = []
    results = _add_nodes(graph, inputs, nodes, may_run)
    return Graph(inputs, nodes, results).pruned()


def _add_nodes(
    graph: Graph, given: Sequence[Value], nodes: list[Node], may_run: Callable[[Layer], bool]
) -> Any:
    """Add to `nodes` what still has to run for these inputs, and return the graph's outputs."""
    known = dict(zip(graph.inputs, given, strict=True))
    for node in graph.nodes:
        assert node.layer is not None
        inputs = [known.get(value, value) for value in node.inputs]
        outputs = [Value(value.name, None, value.dtype) for value in node.outputs]
        try:
            if inner := node.layer.inlined(*[value.constant for value in inputs]):
                outputs = list(_add_nodes(inner, inputs, nodes, may_run))[: len(outputs)]
            elif remaining := _fill_outputs(node.layer, inputs, outputs, node.name, may_run):
                nodes.append(remaining)
            known.update(zip(node.outputs, outputs, strict=True))
        except Exception as error:
            raise failure(node.layer, node.name, [v.shape for v in inputs], error) from error
    return map_leaves(graph.outputs, Value, lambda value: known.get(value, value))


def _fill_outputs(
    layer: Layer,
    inputs: list[Value],
    outputs: list[Value],
    name: str,
    may_run: Callable[[Layer], bool],
) -> Node | None:
    """Give the outputs their shapes or constants. Return the node if it still has to run."""
    if isinstance(layer, Deferred) and all(
        value.constant is not None for value in inputs[layer.data_count :]
    ):
        inputs, layer = inputs[: layer.data_count], layer.bind([v.constant for v in inputs])
    node = Node.of(layer, inputs, outputs, name)
    shapes: list[Any] = [value.shape for value in inputs]
    if None in shapes:
        return node
    arrays: list[Any] = [value.constant for value in inputs]
    if layer.reads_shapes_only:
        arrays = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    if all(array is not None for array in arrays):
        folded = evaluate(node, arrays, _FOLDING_GROWTH)
        if folded is not None:
            for value, array in zip(outputs, folded, strict=True):
                array.flags.writeable = False
                value.constant, value.shape, value.dtype = array, array.shape, array.dtype
            return None
    lacks_method = type(layer).output_shape is Layer.output_shape and not isinstance(
        layer, Deferred
    )
    find_shapes = _measured_shapes if lacks_method and may_run(layer) else _stated_shapes
    for value, shape in zip(outputs, find_shapes(layer, shapes), strict=False):
        value.shape = shape
    return node


def _stated_shapes(layer: Layer, shapes: Sequence[Shape]) -> list[Shape]:
    found = layer.output_shape(*shapes)
    if found is None:
        return []
    return [tuple(map(int, shape)) for shape in (found if isinstance(found, list) else [found])]


def _measured_shapes(layer: Layer, shapes: Sequence[Shape]) -> list[Shape]:
    """The shapes that running the layer gives, or an empty list if that does not show them."""
    samples, left_out = _shortened(layer, shapes)
    if sum(map(math.prod, samples)) > _LARGEST_SAMPLE:
        return []
    found = []
    # Two different inputs, since a shape that depends on the data must stay unknown.
    for make in np.zeros, np.random.default_rng(0).standard_normal:
        try:
            with np.errstate(all="ignore"):
                result = apply(layer, [make(sample, dtype=np.float32) for sample in samples], None)
        except Exception:  # it may want other types or values, which says nothing of shapes
            return []
        found.append([array.shape for array in leaves(result, (np.ndarray, np.generic))])
    return [
        tuple(size + left_out.get(axis, 0) for axis, size in enumerate(shape, -len(shape)))
        for shape in (found[0] if found[0] == found[1] else ())
    ]


def _shortened(layer: Layer, shapes: Sequence[Shape]) -> tuple[list[list[int]], dict[int, int]]:
    """The shapes, cut short where the layer has a footprint, and what each output axis loses."""
    samples, left_out = [list(shape) for shape in shapes], {}
    for axis in range(2 - max(map(len, shapes), default=0), 0):
        footprint = layer.footprint(axis, *shapes)
        along = [sample for sample in samples if len(sample) >= -axis and sample[axis] > 1]
        if footprint is None or not along:
            continue
        step = Fraction(footprint.step)
        kept = _SAMPLE_SIDE + abs(footprint.before) + abs(footprint.after)
        periods = max(0, min(sample[axis] for sample in along) - kept) // step.numerator
        for sample in along:
            sample[axis] -= periods * step.numerator
        left_out[footprint.axis or axis] = periods * step.denominator
    return samples, left_out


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
