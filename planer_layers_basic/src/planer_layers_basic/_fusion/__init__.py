"""The planning pass for NumPy: replaces groups of layers by ones that touch memory less."""

from __future__ import annotations

from planer_core import Graph
from planer_layers_basic._fusion.banded import band_images
from planer_layers_basic._fusion.convolutions import fuse_convolutions
from planer_layers_basic._fusion.idle import drop_idle


def optimize(graph: Graph) -> Graph:
    return band_images(fuse_convolutions(drop_idle(graph)))
