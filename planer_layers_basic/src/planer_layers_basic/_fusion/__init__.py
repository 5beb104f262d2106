"""The planning pass for NumPy: replaces groups of layers by ones that touch memory less."""

from __future__ import annotations

from planer_core import Graph
from planer_layers_basic._fusion.chains import chain_links
from planer_layers_basic._fusion.convolutions import fuse_convolutions
from planer_layers_basic._fusion.dense_blocks import share_transforms
from planer_layers_basic._fusion.idle import drop_idle
from planer_layers_basic._fusion.links import link_single_layers
from planer_layers_basic._fusion.permutes import hoist_arithmetic


def optimize(graph: Graph, profiling: bool) -> Graph:
    fused = fuse_convolutions(hoist_arithmetic(drop_idle(graph))).pruned()
    if not profiling:
        share_transforms(fused)
    return chain_links(link_single_layers(fused), singly=profiling)
