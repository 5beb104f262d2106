"""Folds into each convolution the concatenation before it and the cheap layers after it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from planer_core import Array, Capture, Graph, Layer, Node, Op, Value
from planer_layers_basic._fusion.fused import Weighted
from planer_layers_basic._kernels.conv.convolution import Weights
from planer_layers_basic._kernels.ops.steps import Step
from planer_layers_basic._layers.elementwise import Pointwise
from planer_layers_basic._layers.nn import activations
from planer_layers_basic._layers.nn.conv import CONVOLUTIONS
from planer_layers_basic._layers.nn.dense import Dense
from planer_layers_basic._layers.nn.normalization import BatchNorm
from planer_layers_basic._layers.tensor.arithmetic import Add, Mul
from planer_layers_basic._layers.tensor.slicing import Concatenate


def _is_number(value: Value) -> bool:
    return value.constant is not None and value.shape == ()


_SCALED = Op(Mul, Capture("x"), Capture("factor", _is_number)).either_order()
# These very classes, since another plugin's subclass may compute anything.
_ACTIVATIONS = {
    c for c in vars(activations).values() if isinstance(c, type) and issubclass(c, Pointwise)
}


def fuse_convolutions(graph: Graph) -> Graph:
    replacements: dict[Node, list[Node]] = {}
    # Last first: of two convolutions that meet in an add, the later one takes it.
    candidates = [
        node for node in reversed(graph.nodes) if len(node.inputs) == len(node.outputs) == 1
    ]
    products = [node for node in candidates if type(node.layer) in (*CONVOLUTIONS, Dense)]
    for node in [*products, *filter(_normalizes_images, candidates)]:
        if node not in replacements:
            nodes, fused = _fuse(graph, node, replacements)
            replacements.update({other: [] for other in nodes})
            replacements[nodes[-1]] = [fused]
    nodes = [new for node in graph.nodes for new in replacements.get(node, (node,))]
    return Graph(graph.inputs, nodes, graph.outputs)


def _normalizes_images(node: Node) -> bool:
    shape = node.inputs[0].shape or ()
    return type(node.layer) is BatchNorm and len(shape) > 2 and shape[1] == len(node.layer.weight)


def with_norm(weights: Weights, norm: BatchNorm) -> Weights:
    return weights._replace(norm=(norm.weight, norm.bias, norm.mean, norm.variance), eps=norm.eps)


def _fuse(graph: Graph, node: Node, taken: dict[Node, Any]) -> tuple[list[Node], Node]:
    main: Any = node.layer
    weights, nodes = Weights(main.weight, main.bias), [node]
    if type(main) is BatchNorm:
        weights = with_norm(Weights(None, None), main)
    steps: list[Step] = []
    step_inputs: list[Value] = []
    for follower in _followers(graph, node):
        norm, value = follower.layer, nodes[-1].outputs[0]
        if follower in taken:
            break
        if (
            type(norm) is BatchNorm
            and len(nodes) == 1
            and len(norm.weight) == getattr(main, "out_channels", 0)
        ):
            weights = with_norm(weights, norm)
        elif _scales_features(main, follower, value):
            steps.append(Step("gain"))
            step_inputs += [v for v in follower.inputs if v is not value]
        elif (step := _step(graph, follower, value)) is not None:
            steps.append(step)
            step_inputs += [v for v in follower.inputs if v is not value and step.kind == "add"]
        else:
            break
        nodes.append(follower)
    join = None if type(main) is Dense else _concatenation(graph, node.inputs[0])
    parts = (join or node).inputs
    inputs, result = [*parts, *step_inputs], nodes[-1].outputs[0]
    original = Graph(inputs, nodes if join is None else [join, *nodes], result)
    fused = Weighted(original, main, len(parts), weights, tuple(steps))
    return nodes, Node.of(fused, inputs, [result], node.name)


def _scales_features(main: Layer, node: Node, value: Value) -> bool:
    """Whether the node multiplies a Dense's result by a constant for each feature."""
    if type(main) is not Dense or type(node.layer) is not Mul or len(node.inputs) != 2:
        return False
    gain = next((each for each in node.inputs if each is not value), value)
    per_feature = (*[1] * (len(value.shape or ()) - 1), main.out_features)
    return gain.constant is not None and value.shape is not None and gain.shape == per_feature


def _followers(graph: Graph, node: Node) -> Iterator[Node]:
    """The chain of nodes in which each is the only user of the one before."""
    while len(users := graph.consumers(node.outputs[0])) == 1:
        if users[0] is None or len(users[0].outputs) != 1:
            return
        node = users[0]
        yield node


def _step(graph: Graph, node: Node, value: Value) -> Step | None:
    """What `node` does to `value`, if a kernel can do it in place."""
    layer = node.layer
    if type(layer) is Add and len(node.inputs) == 2:
        first, second = (each.shape for each in node.inputs)
        return Step("add") if first == second else None
    if (match := _SCALED.match(graph, node)) and match["x"] is value:
        return Step("scale", factor=float(match["factor"].constant))
    if layer is None or type(layer) not in _ACTIVATIONS or len(node.inputs) != 1:
        return None
    match layer:
        case activations.ReLU():
            return Step("clip", low=0.0)
        case activations.Clip(low=low, high=high) if not any(
            map(math.isnan, (low or 0, high or 0))
        ):
            return Step("clip", low, high)
        case activations.LeakyReLU(slope=slope) if 0 < slope <= 1:
            return Step("leaky", factor=slope)
        case activations.SiLU():
            return Step("silu")
        case activations.GELU(approximate="none"):
            return Step("gelu")
    arguments = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
    return Step("apply", function=_function(type(layer), **arguments))


@functools.lru_cache(maxsize=256)
def _function(activation: Any, **arguments: Any) -> Callable[[Array], Array]:
    """One function for all equal activations, so that their convolutions can share a kernel."""
    return functools.partial(activation(**arguments)._compute, np)


def _concatenation(graph: Graph, value: Value) -> Node | None:
    """The node that joins `value` along its channels, if its readers can take the parts."""
    node = graph.producer(value)
    if node is None or type(node.layer) is not Concatenate:
        return None
    on_channels = node.layer.axis == 1 or (value.shape and node.layer.axis == 1 - len(value.shape))
    readers = graph.consumers(value)
    all_can = all(
        user and (type(user.layer) in CONVOLUTIONS or _normalizes_images(user)) for user in readers
    )
    return node if on_channels and all_can else None
