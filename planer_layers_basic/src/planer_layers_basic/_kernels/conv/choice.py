"""Picks a convolution's algorithm by a model of its cost, never by timing, so results repeat."""

from __future__ import annotations

import math
from typing import Literal

from planer_layers_basic._kernels.conv.base import ConvKernel
from planer_layers_basic._kernels.conv.depthwise import Depthwise, Scaling
from planer_layers_basic._kernels.conv.geometry import DenseBlock, Geometry, undilated
from planer_layers_basic._kernels.conv.im2col import Im2col
from planer_layers_basic._kernels.conv.winograd_matrices import POINTS, TAPS
from planer_layers_basic._kernels.ops.steps import Step

Form = Literal["ordinary", "transposed", "scaling"]

# Costs in multiplications of a large matrix product.
_WEIGHT = 45  # fetching a weight from memory (25), and a charge for making and keeping it
_PATCH = 10  # copying a value into a patch
_TRANSFORM = {2: 30, 3: 30, 4: 30, 6: 38}  # both passes, for each transformed value, by tile size
_TILE = 1500  # the small products for each position of a tile

_FEWEST_FILTERS = 8  # a product with fewer takes just as long
_HEAVY = 1_300_000  # transformed weights that are too many to fetch again for each band
_SMALL_MAP = 1000  # pixels; here, fetching the weights is most of each thread's work
_HEAVY_ON_SMALL_MAP = _HEAVY // 2
_GROWTH = 4  # a dense block's channels, over the filters of one of its layers


def choose(
    geometry: Geometry,
    form: Form,
    steps: tuple[Step, ...],
    may_use_winograd: bool,
    block: DenseBlock | None,
    threads: int,
) -> ConvKernel:
    """The algorithms that many nets do without are imported when they are chosen."""
    common = geometry, steps, threads
    if form == "scaling":
        return Scaling(*common)
    if form == "transposed":
        from planer_layers_basic._kernels.conv.transposed import Transposed

        return Transposed(*common)
    if 1 < geometry.groups == geometry.channels == geometry.filters:
        return Depthwise(*common)
    m = _tile_size(geometry, block) if may_use_winograd else None
    if m is None:
        return Im2col(*common)
    from planer_layers_basic._kernels.conv import winograd

    heavy = _HEAVY if math.prod(geometry.outputs) > _SMALL_MAP else _HEAVY_ON_SMALL_MAP
    if not block and (m + 2) ** 2 * _depth(geometry) * geometry.filters > heavy:
        return winograd.Heavy(*common, m)
    return winograd.Light(*common, m, block)


def _tile_size(geometry: Geometry, block: DenseBlock | None) -> int | None:
    """None where direct convolution is quicker."""
    judged = undilated(geometry)
    if judged is None:
        return None
    if block:  # layers that share their transforms must all choose alike
        judged = judged._replace(parts=(block.total,), filters=block.total // _GROWTH)
    cost, m = min((_winograd_cost(judged, m), m) for m in POINTS)
    return m if cost < _direct_cost(judged) else None


def _depth(geometry: Geometry) -> int:
    return geometry.channels * geometry.taps // TAPS


def _direct_cost(geometry: Geometry) -> float:
    depth, filters = geometry.channels * geometry.taps, geometry.filters
    per_pixel = max(filters, _FEWEST_FILTERS) + _PATCH
    return depth * (math.prod(geometry.outputs) * per_pixel + filters * _WEIGHT)


def _winograd_cost(geometry: Geometry, m: int) -> float:
    *images, height, width = geometry.outputs
    tiles = math.prod(images) * -(-height // m) * -(-width // m)
    depth, filters = _depth(geometry), geometry.filters
    per_tile = depth * max(filters, _FEWEST_FILTERS) + _TRANSFORM[m] * (depth + filters) + _TILE
    return (m + 2) ** 2 * (tiles * per_tile + depth * filters * _WEIGHT)
