"""The planning pass for NumPy: replaces groups of layers by ones that touch memory less.

A fused layer stands for the layers that one kernel computes. A chain is a series of fused layers,
which runs as one schedule. Both exist only in plans, and are never saved.
"""

from __future__ import annotations

from planer_core import Graph
from planer_layers_basic._fusion.chains import make_chains
from planer_layers_basic._fusion.convolutions import fuse_convolutions
from planer_layers_basic._fusion.dense_blocks import share_transforms
from planer_layers_basic._fusion.fused import fuse_single_layers
from planer_layers_basic._fusion.idle import drop_idle
from planer_layers_basic._fusion.permutes import hoist_arithmetic


def optimize(graph: Graph, profiling: bool) -> Graph:
    fused = fuse_convolutions(hoist_arithmetic(drop_idle(graph))).pruned()
    if not profiling:
        share_transforms(fused)
    return make_chains(fuse_single_layers(fused), singly=profiling)
