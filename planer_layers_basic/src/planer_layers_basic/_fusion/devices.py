"""The planning pass for devices, where each operation saved is a kernel launch saved."""

from __future__ import annotations

import copy

import numpy as np

from planer_core import Capture, Graph, Match, Node, OneOf, Op, WeightCache, rewrite
from planer_layers_basic._fusion.convolutions import with_norm
from planer_layers_basic._fusion.idle import drop_idle
from planer_layers_basic._kernels.conv.convolution import Weights
from planer_layers_basic._kernels.runtime.kernel import Packed
from planer_layers_basic._layers.nn.conv import ORDINARY
from planer_layers_basic._layers.nn.normalization import BatchNorm

_CONVOLVED = OneOf(*(Op(kind, Capture("x")).named("convolution") for kind in ORDINARY))
_NORMALIZED = Op(BatchNorm, _CONVOLVED).named("norm")
# Shared by the plans for all input shapes, so that the weights move to a device only once.
_folded = WeightCache(weak=True)


def _fold(weights: Weights) -> Packed:
    with np.errstate(all="ignore"):
        scale, shift = weights.scale_and_shift(len(weights.weight))
        return Packed(weights.weight * scale.reshape(-1, *[1] * (weights.weight.ndim - 1)), shift)


def _without_norm(match: Match) -> list[Node] | None:
    convolution, norm = match["convolution"], match["norm"]
    if norm.layer.channels != convolution.layer.out_channels:
        return None
    layer = copy.copy(convolution.layer)
    weights = with_norm(Weights(layer.weight, layer.bias), norm.layer)
    folded = _folded.get(weights.arrays, lambda: _fold(weights), weights.eps)
    vars(layer).update(weight=folded.weight, bias=folded.bias, _folded=folded)
    return [Node.of(layer, convolution.inputs, norm.outputs, convolution.name)]


def optimize_for_device(graph: Graph) -> Graph:
    return rewrite(drop_idle(graph), _NORMALIZED, _without_norm)
