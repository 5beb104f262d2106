"""The planning pass for devices, where each operation saved is a kernel launch saved."""

from __future__ import annotations

import copy
import weakref
from typing import Any

import numpy as np

from planer_core import Graph, Node
from planer_layers_basic._fusion.idle import drop_idle
from planer_layers_basic._layers.nn.conv import ORDINARY
from planer_layers_basic._layers.nn.normalization import BatchNorm


class _Folded:
    """A convolution's weights with a batch norm in them. It keeps its sources, and so their ids."""

    def __init__(self, sources: tuple[Any, ...], eps: float) -> None:
        self.sources = sources
        weight, bias, gain, shift, mean, variance = sources
        with np.errstate(all="ignore"):
            scale = gain / np.sqrt(variance + eps)
            self.weight = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
            self.bias = shift + (-mean if bias is None else bias - mean) * scale


# Shared by the plans for all input shapes, so that the weights move to a device only once.
_folded: weakref.WeakValueDictionary[Any, _Folded] = weakref.WeakValueDictionary()


def _with_norm(convolution: Any, norm: BatchNorm) -> Any:
    sources = convolution.weight, convolution.bias, norm.weight, norm.bias, norm.mean, norm.variance
    key = (*map(id, sources), norm.eps)
    folded = _folded.get(key) or _folded.setdefault(key, _Folded(sources, norm.eps))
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
            layer = _with_norm(convolution, user.layer)
            replacements[node] = []
            replacements[user] = [Node.of(layer, node.inputs, user.outputs, node.name)]
    nodes = [new for node in graph.nodes for new in replacements.get(node, (node,))]
    return Graph(graph.inputs, nodes, graph.outputs)
