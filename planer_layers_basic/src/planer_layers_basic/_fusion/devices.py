"""The last planning pass for devices, where each operation saved is a kernel launch saved."""

from __future__ import annotations

from typing import Any

import numpy as np

from planer_core import Array, Graph, Node, WeightCache
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import FusedConv, FusedDense, FusedGate
from planer_layers_basic._support.arrays import on_axis

# Shared by the plans for all input shapes, so that the weights move to a device only once.
_weights = WeightCache(weak=True)


def optimize_for_device(graph: Graph) -> Graph:
    """Fold each scale into its weights, and join those of merged products."""
    nodes = [Node.of(_folded(n.layer), n.inputs, n.outputs, n.name) for n in graph.nodes]
    return Graph(graph.inputs, nodes, graph.outputs)


def _folded(layer: Any) -> Any:
    kind = type(layer)
    if kind is FusedGate:
        return changed(layer, squeeze=_folded(layer.squeeze), excite=_folded(layer.excite))
    if kind is FusedConv and layer.scale is not None:
        weight = _weights.get(layer.arrays[:-1], lambda: _filters(layer), layer.layer.groups)
        return changed(layer, layer=changed(layer.layer, weight=weight), scale=None)
    if kind is FusedDense and (layer.scale is not None or len(layer.weights) > 1):
        weight = _weights.get(layer.arrays[:-1], lambda: _rows(layer))
        return changed(layer, weights=(weight,), scale=None)
    return layer


@np.errstate(all="ignore")
def _filters(fused: FusedConv) -> Array:
    weight, groups = fused.layer.weight, fused.layer.groups
    if not fused.layer._transposed:
        return weight * on_axis(fused.scale, 0, weight.ndim)
    by_group = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return (by_group * fused.scale.reshape(groups, 1, -1, 1)).reshape(weight.shape)


@np.errstate(all="ignore")
def _rows(fused: FusedDense) -> Array:
    weight = np.concatenate(fused.weights)
    return weight if fused.scale is None else weight * fused.scale[:, None]
