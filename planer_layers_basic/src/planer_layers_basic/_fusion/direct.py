"""Marks the convolutions whose results must be plain sums of products.

Winograd's algorithm mixes the pixels of a tile, so where a result should be exactly zero, or a
whole number, it is off by a little. A trained network does not notice that. A mask, a count or the
argument of a square root does. So does synthesised speech, whose phase adds up the errors of the
encoder that decides its durations.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Graph, Node, Value
from planer_core.tools import Deferred
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import Fused, FusedConv, FusedElementwise, FusedShuffle
from planer_layers_basic._layers.nn.conv import Convolution

_EPSILON = 1e-3  # a bias this small only guards a root or a division
_ROUNDING = "floor", "ceil", "trunc", "round"
# Functions that jump, or have no bounded slope, at zero or at whole numbers.
_ILL_CONDITIONED = {
    *("sqrt", "rsqrt", "reciprocal", "rdiv", "log", "log2", "log10", "asin", "acos", "acosh"),
    *("atanh", "sign", "copysign", "atan2", "frac", "not", "and", "or", "xor", "any", "all"),
    *_ROUNDING,
}
_DISCRETE = (
    *(layers.Compare, layers.Mod, layers.NonZero, layers.ArgMax, layers.ArgMin),
    *(layers.Threshold, layers.Shrink),
)
# After these, nothing is exactly zero just because a region of their input was.
_MIXING = (
    *(layers.GlobalPool, layers.Softmax, layers.LogSoftmax, layers.MatMul, layers.Einsum),
    *(layers.Attention, layers.Size, layers.RNN, layers.GRU, layers.LSTM),
)


def mark_direct(graph: Graph, rest: Graph | None) -> Graph:
    """The graph, with each convolution marked that feeds an ill-conditioned function.

    That may be in `rest`, which takes the graph's results as its inputs.
    """
    sensitive: set[Value] = set()
    if not any(type(node.layer) in (FusedConv, layers.If, layers.Loop) for node in graph.nodes):
        return graph
    if rest is not None:
        later = _sensitive_values(rest)
        sensitive = {ours for ours, v in zip(graph.results, rest.inputs, strict=True) if v in later}
    nodes, rounded = [], set()
    if any(_is_sequence_conv(node.layer) and not node.layer.direct for node in graph.nodes):  # type: ignore[union-attr]
        rounded = _rounded_values(graph, rest)
    for node in reversed(graph.nodes):
        layer, reached = node.layer, not sensitive.isdisjoint(node.outputs)
        if isinstance(layer, Fused):
            reached = _through_steps(layer, node.inputs[layer.parts :], reached, sensitive)
            if reached and _keeps_zeros(layer):
                sensitive.update(node.inputs[: layer.parts])
            reached = reached or (_is_sequence_conv(layer) and node.outputs[0] in rounded)
            if reached and type(layer) is FusedConv and not layer.direct:
                node = Node.of(changed(layer, direct=True), node.inputs, node.outputs, node.name)
        elif type(layer) is layers.If or type(layer) is layers.Loop:
            # Their graphs are planned by themselves, so neither side sees what the other needs.
            if reached or _is_sensitive_within(layer):
                sensitive.update(node.inputs)
            if reached:
                node = Node.of(changed(layer, _direct=True), node.inputs, node.outputs, node.name)
        elif isinstance(layer, Deferred) or (layer is not None and layer.symbolic_sizes):
            sensitive.update(_sensitive_inputs(node, reached))
        elif reached:
            sensitive.update(node.inputs)
        nodes.append(node)
    return Graph(graph.inputs, nodes[::-1], graph.outputs)


def _is_sequence_conv(layer: Any) -> bool:
    return type(layer) is FusedConv and len(layer.layer.kernel) == 1


def _rounded_values(graph: Graph, rest: Graph | None = None) -> set[Value]:
    """Those on whose contents a rounding depends, however distantly."""
    rounded: set[Value] = set()
    if rest is not None:
        later = _rounded_values(rest)
        rounded = {ours for ours, v in zip(graph.results, rest.inputs, strict=True) if v in later}
    for node in reversed(graph.nodes):
        layer: Any = node.layer
        rounds = getattr(layer, "function", None) in _ROUNDING or (
            isinstance(layer, Fused) and any(step.op in _ROUNDING for step in layer.steps)
        )
        if rounds or not (layer.reads_shapes_only or rounded.isdisjoint(node.outputs)):
            rounded.update(node.inputs)
    return rounded


def _is_sensitive_within(layer: Any) -> bool:
    """Whether a graph of this If or Loop applies an ill-conditioned function to an input."""
    graphs = (layer.body,) if type(layer) is layers.Loop else (layer.then, layer.otherwise)
    return any(not _sensitive_values(graph).isdisjoint(graph.inputs) for graph in graphs)


def _sensitive_values(graph: Graph) -> set[Value]:
    """Those that reach an ill-conditioned function, in a graph that is not fused."""
    sensitive: set[Value] = set()
    for node in reversed(graph.nodes):
        layer, reached = node.layer, not sensitive.isdisjoint(node.outputs)
        if type(layer) in (layers.If, layers.Loop):
            reached = reached or _is_sensitive_within(layer)
        if isinstance(layer, Convolution) and layer.symbolic_sizes and layer.bias is not None:
            reached = reached and bool(abs(layer.bias).max() <= _EPSILON)
        if type(layer) is not layers.Dense:
            sensitive.update(_sensitive_inputs(node, reached))
    return sensitive


def _through_steps(
    layer: Fused, operands: Sequence[Value], reached: bool, sensitive: set[Value]
) -> bool:
    """Add the operands that are sensitive, and say whether the steps' input is."""
    remaining = list(operands)
    for step in reversed(layer.steps):
        if step.takes_input:
            operand = remaining.pop()
            # A residual that is added to a biased result is no longer zero anywhere.
            if step.op == "div" or (reached and (step.op != "add" or _keeps_zeros(layer))):
                sensitive.add(operand)
        reached = reached or step.op in _ILL_CONDITIONED
    return reached


def _keeps_zeros(layer: Fused) -> bool:
    if isinstance(layer, (FusedConv, FusedElementwise)):
        return layer.bias is None or bool(abs(layer.bias).max() <= _EPSILON)
    return isinstance(layer, FusedShuffle)


def _sensitive_inputs(node: Node, reached: bool) -> Sequence[Value]:
    layer: Any = node.layer
    kind = type(layer)
    if kind in _DISCRETE or getattr(layer, "function", None) in _ILL_CONDITIONED:
        return node.inputs
    if getattr(layer, "indices", False) is True or (kind is layers.Div and layer.rounding):
        return node.inputs
    if kind is layers.Cast and np.dtype(layer.dtype).kind != "f":
        return node.inputs
    if kind is layers.Pow and not _is_natural(node.inputs[-1].constant):
        return node.inputs
    if reached and kind not in _MIXING:
        return node.inputs
    return (
        node.inputs[:1] if kind is layers.Where else node.inputs[1:] if kind is layers.Div else ()
    )


def _is_natural(power: Array) -> bool:
    return power is not None and bool(np.all((power >= 0) & (power % 1 == 0)))
