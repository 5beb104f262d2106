"""The last stage of planning, which gives NumPy kernels to the layers that no optimizer took.

A chain is a series of such layers that runs as one schedule. It exists only in a plan.
"""

from __future__ import annotations

from planer_core import Graph
from planer_layers_basic._fusion.layers import Fused
from planer_layers_basic._layers.nn.activations import Softmax
from planer_layers_basic._layers.nn.pooling import Avgpool, Maxpool
from planer_layers_basic._layers.nn.resize import UpSample

_START_CHAINS = Fused, Softmax, Maxpool, Avgpool, UpSample


def optimize(graph: Graph, profiling: bool) -> Graph:
    """The kernels take long to import, and an optimizer may have left them nothing to do."""
    if not any(isinstance(node.layer, _START_CHAINS) for node in graph.nodes):
        return graph
    from planer_layers_basic._engine.chains import make_chains

    return make_chains(graph, singly=profiling)
