"""Picks a convolution's algorithm by a model of its cost, never by timing, so results repeat."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from planer_layers_basic._kernels import winograd
from planer_layers_basic._kernels.depthwise import Depthwise
from planer_layers_basic._kernels.epilogue import Step
from planer_layers_basic._kernels.geometry import Geometry
from planer_layers_basic._kernels.im2col import Im2col, Unpacked
from planer_layers_basic._kernels.kernel import Kernel
from planer_layers_basic._kernels.transposed import Transposed
from planer_layers_basic._kernels.winograd_matrices import POINTS
from planer_layers_basic._settings import Settings

# Costs in multiplications of a large matrix product.
_WEIGHT = 40  # fetching a weight from memory, and a charge for making and keeping it
_PATCH = 10  # copying a value into a patch
_TRANSFORM = 32  # both passes of a transform, for each transformed value
_TILE = 1500  # the calls for each position of a tile


def choose(geometry: Geometry, form: str, steps: Sequence[Step], settings: Settings) -> Kernel:
    """`form` is "ordinary", "transposed" or "dense"."""
    common = geometry, steps, settings.threads
    if form != "ordinary":
        return Transposed(*common) if form == "transposed" else Unpacked(*common)
    if 1 < geometry.groups == geometry.channels == geometry.filters:
        return Depthwise(*common)
    if settings.winograd and winograd.applies(geometry):
        if "WM" in os.environ:
            m = int(os.environ["WM"])
            return winograd.Winograd(*common, m) if m else Im2col(*common)
        m = min(POINTS, key=lambda m: _winograd_cost(geometry, m))
        if _winograd_cost(geometry, m) < _direct_cost(geometry):
            return winograd.Winograd(*common, m)
    return Im2col(*common)


def _direct_cost(geometry: Geometry) -> float:
    depth, pixels = geometry.channels * geometry.taps, math.prod(geometry.outputs)
    return depth * (pixels * (max(geometry.filters, 8) + _PATCH) + geometry.filters * _WEIGHT)


def _winograd_cost(geometry: Geometry, m: int) -> float:
    *images, height, width = geometry.outputs
    tiles = math.prod(images) * -(-height // m) * -(-width // m)
    depth, filters = geometry.channels * geometry.taps // 9, geometry.filters
    per_tile = depth * max(filters, 8) + _TRANSFORM * (depth + filters) + _TILE
    return (m + 2) ** 2 * (tiles * per_tile + depth * filters * _WEIGHT)
