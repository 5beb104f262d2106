"""Marks the convolutions whose results must be plain sums of products.

Winograd's algorithm mixes the pixels of a tile, so where a result should be exactly zero, or a
whole number, it is off by a little. A trained network does not notice that. A mask, a count or the
argument of a square root does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Graph, Node, Value
from planer_core.tools import Deferred
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import Fused, FusedConv, FusedElementwise, FusedShuffle
from planer_layers_basic._fusion.shapes import is_standard

_SAMPLE, _FEW = 128, 16
_EPSILON = 1e-3  # a bias this small only guards a root or a division
# Functions that jump, or have no bounded slope, at zero or at whole numbers.
_ABRUPT = {
    *("sqrt", "rsqrt", "reciprocal", "rdiv", "log", "log2", "log10", "asin", "acos", "acosh"),
    *("atanh", "sign", "copysign", "atan2", "floor", "ceil", "trunc", "round", "frac"),
    *("not", "and", "or", "xor", "any", "all"),
}
_DECIDING = (
    *(layers.Compare, layers.Mod, layers.NonZero, layers.ArgMax, layers.ArgMin),
    *(layers.Threshold, layers.Shrink),
)
# After these, nothing is exactly zero just because a region of their input was.
_BLURRING = (
    *(layers.GlobalPool, layers.Softmax, layers.LogSoftmax, layers.MatMul, layers.Einsum),
    *(layers.Attention, layers.Size, layers.RNN, layers.GRU, layers.LSTM),
)


def has_plain_weights(weight: Array) -> bool:
    """Whether a filter looks designed and not learned: of one sign, whole, or of few values."""
    taps = math.prod(weight.shape[2:])
    if taps == 1:
        return False
    flat = weight.reshape(-1)
    sample = flat[:: flat.size // (_SAMPLE * taps) * taps + 1]  # this step visits every tap
    if not sample.any():
        return bool(weight.any())
    whole = np.array_equal(sample, np.rint(sample))
    return bool(whole or sample.min() >= 0 or sample.max() <= 0 or len({*sample.tolist()}) <= _FEW)


def mark_direct(graph: Graph) -> Graph:
    """The graph, with each convolution marked whose result reaches an abrupt function."""
    delicate: set[Value] = set()
    nodes = []
    for node in reversed(graph.nodes):
        layer, reached = node.layer, not delicate.isdisjoint(node.outputs)
        if isinstance(layer, Fused):
            reached = _through_steps(layer, node.inputs[layer.parts :], reached, delicate)
            if reached and _keeps_zeros(layer):
                delicate.update(node.inputs[: layer.parts])
            if reached and type(layer) is FusedConv and not layer.direct:
                node = Node.of(changed(layer, direct=True), node.inputs, node.outputs, node.name)
        elif isinstance(layer, Deferred) or (layer is not None and is_standard(layer)):
            delicate.update(_delicate_inputs(node, reached))
        nodes.append(node)
    return Graph(graph.inputs, nodes[::-1], graph.outputs)


def _through_steps(
    layer: Fused, operands: Sequence[Value], reached: bool, delicate: set[Value]
) -> bool:
    """Add the operands that are delicate, and say whether the steps' input is."""
    remaining = list(operands)
    for step in reversed(layer.steps):
        if step.takes_input:
            operand = remaining.pop()
            # A residual that is added to a biased result is no longer zero anywhere.
            if step.op == "div" or (reached and (step.op != "add" or _keeps_zeros(layer))):
                delicate.add(operand)
        reached = reached or step.op in _ABRUPT
    return reached


def _keeps_zeros(layer: Fused) -> bool:
    if isinstance(layer, (FusedConv, FusedElementwise)):
        return layer.bias is None or bool(abs(layer.bias).max() <= _EPSILON)
    return isinstance(layer, FusedShuffle)


def _delicate_inputs(node: Node, reached: bool) -> Sequence[Value]:
    layer: Any = node.layer
    kind = type(layer)
    if kind in _DECIDING or getattr(layer, "function", None) in _ABRUPT:
        return node.inputs
    if getattr(layer, "indices", False) is True or (kind is layers.Div and layer.rounding):
        return node.inputs
    if kind is layers.Cast and np.dtype(layer.dtype).kind != "f":
        return node.inputs
    if kind is layers.Pow and not _is_natural(node.inputs[-1].constant):
        return node.inputs
    if reached and kind not in _BLURRING:
        return node.inputs
    return (
        node.inputs[:1] if kind is layers.Where else node.inputs[1:] if kind is layers.Div else ()
    )


def _is_natural(power: Array) -> bool:
    return power is not None and bool(np.all((power >= 0) & (power % 1 == 0)))
