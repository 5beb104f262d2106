"""The planning pass for devices, where each operation saved is a kernel launch saved."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from planer_core import Graph, Node, WeightCache
from planer_layers_basic._fusion.convolutions import with_norm
from planer_layers_basic._fusion.idle import drop_idle
from planer_layers_basic._kernels.conv.convolution import Weights
from planer_layers_basic._kernels.runtime.schedule import Packed
from planer_layers_basic._layers.nn.conv import ORDINARY
from planer_layers_basic._layers.nn.normalization import BatchNorm

# Shared by the plans for all input shapes, so that the weights move to a device only once.
_folded = WeightCache(weak=True)


def _fold(weights: Weights) -> Packed:
    with np.errstate(all="ignore"):
        scale, shift = weights.scale_and_shift(len(weights.weight))
        return Packed(weights.weight * scale.reshape(-1, *[1] * (weights.weight.ndim - 1)), shift)


def _folded_layer(convolution: Any, norm: BatchNorm) -> Any:
    weights = with_norm(Weights(convolution.weight, convolution.bias), norm)
    folded = _folded.get(weights.arrays, lambda: _fold(weights), weights.eps)
    layer = copy.copy(convolution)
    vars(layer).update(weight=folded.weight, bias=folded.bias, _folded=folded)
    return layer


def optimize_for_device(graph: Graph) -> Graph:
    graph = drop_idle(graph)
    replacements: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        convolution: Any = node.layer
        if type(convolution) not in ORDINARY or len(node.outputs) != 1:
            continue
        user, *others = graph.consumers(node.outputs[0])
        if (
            user is not None
            and not others
            and type(user.layer) is BatchNorm
            and user.layer.channels == convolution.out_channels
        ):
            layer = _folded_layer(convolution, user.layer)
            replacements[node] = []
            replacements[user] = [Node.of(layer, node.inputs, user.outputs, node.name)]
    nodes = [new for node in graph.nodes for new in replacements.get(node, (node,))]
    return Graph(graph.inputs, nodes, graph.outputs)
