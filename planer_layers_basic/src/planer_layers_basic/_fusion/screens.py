"""Watches for values that Winograd's algorithm would spread beyond a convolution's reach.

They come from outside, or from a few kinds of layer. Looking there costs much less than looking
before every convolution, and the values still stand out from the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Footprint, Graph, Layer, Node, Shape, Value
from planer_core.tools import Deferred
from planer_layers_basic._fusion.layers import Fused, FusedAttention, FusedConv
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._support import settings
from planer_layers_basic._support.wild import is_wild

_MODEST = 50  # a layer's number from here on may be a mark for no data, or lead to one
_UNBOUNDED_STEPS = {"rdiv", "exp", "log", "sqrt", "rsqrt"}
_BOUNDED_ARITHMETIC = layers.Add, layers.Sub, layers.Mul, layers.Neg
_BRING_VALUES = layers.Cast, layers.Full, layers.Threshold, layers.LogSoftmax


class Screen(Layer):
    """A check that makes convolutions direct for the rest of the call if its input is wild."""

    family = "control"
    result_count = 0
    is_random = True  # so that it runs within each call, even on a constant

    def forward(self, x: Array) -> tuple[()]:
        if x.dtype.kind == "f" and x.ndim > 1 and settings.current().winograd and is_wild(x):
            settings.forbid_winograd()
        return ()

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        return []

    def footprint(self, axis: int, *shapes: Shape) -> Footprint:
        return Footprint()


def with_screens(graph: Graph) -> Graph:
    """The graph, with a `Screen` on each value that may be wild and may reach Winograd's method."""
    exposed: set[Value] = set()
    screened = {node.inputs[0] for node in graph.nodes if type(node.layer) is Screen}

    def screens(values: Sequence[Value]) -> list[Node]:
        wanted = (value for value in values if value in exposed and value not in screened)
        return [Node.of(Screen(), [value], [], value.name) for value in wanted]

    nodes = []
    for node in reversed(graph.nodes):
        reached = not exposed.isdisjoint(node.outputs)
        # A mask is meant to hold infinities, and they never reach attention's result.
        data = node.inputs[:3] if type(node.layer) is FusedAttention else node.inputs
        if reached and not _is_tame(node.layer, data):
            nodes += screens(node.outputs)
        if reached or _may_use_winograd(node.layer):
            exposed.update(filter(_may_be_image, data))
        nodes.append(node)
    return Graph(graph.inputs, [*screens(graph.inputs), *reversed(nodes)], graph.outputs)


def _may_be_image(value: Value) -> bool:
    floats = value.dtype is None or value.dtype.kind == "f"
    return floats and (value.shape is None or len(value.shape) > 1)


def _may_use_winograd(layer: Any) -> bool:
    if type(layer) is not FusedConv or layer.direct or layer.layer._transposed:
        return False
    conv = layer.layer
    along = zip(conv.kernel[-2:], conv.stride[-2:], strict=True)
    # Optimizers may use it along one axis, and for kernels of 5.
    return conv.groups == 1 and any(size in (3, 5) and stride == 1 for size, stride in along)


def _is_tame(layer: Any, inputs: Sequence[Value]) -> bool:
    """Whether its results are wild only if its inputs are."""
    constants = (value.constant for value in inputs if value.constant is not None)
    if not all(_modest(array) for array in constants if array.dtype.kind == "f"):
        return False
    if isinstance(layer, Fused):
        return all(map(_is_tame_step, layer.steps))
    kind = layer.cls if isinstance(layer, Deferred) else type(layer)
    if vars(layers).get(kind.__name__) is not kind or kind in _BRING_VALUES:
        return False
    if kind is layers.Pad:
        return _modest(getattr(layer, "value", 0))
    return kind in _BOUNDED_ARITHMETIC or kind.family not in ("arithmetic", "control")


def _is_tame_step(step: Step) -> bool:
    if step.op == "div":
        return bool(step.args) and abs(step.args[0]) * _MODEST > 1
    return step.op not in _UNBOUNDED_STEPS and (step.op == "clip" or _modest(step.args))


def _modest(numbers: Any) -> bool:
    return bool((np.abs(numbers) < _MODEST).all())
