"""Picks a convolution's algorithm by a model of its cost, never by timing, so results repeat."""

from __future__ import annotations

import math
from collections.abc import Sequence

from planer_layers_basic._kernels.conv import winograd
from planer_layers_basic._kernels.conv.depthwise import Depthwise
from planer_layers_basic._kernels.conv.im2col import Im2col, Rows, UnpackedRows
from planer_layers_basic._kernels.conv.kernel import Kernel
from planer_layers_basic._kernels.conv.scaling import Scaling
from planer_layers_basic._kernels.conv.transposed import Transposed
from planer_layers_basic._kernels.conv.winograd_matrices import POINTS
from planer_layers_basic._kernels.conv.winograd_tiles import undilated
from planer_layers_basic._kernels.ops.epilogue import Step
from planer_layers_basic._kernels.runtime import blas
from planer_layers_basic._kernels.runtime.geometry import Geometry
from planer_layers_basic._support.settings import Settings

# Costs in multiplications of a large matrix product.
_WEIGHT = 45  # fetching a weight from memory (25), and a charge for making and keeping it
_PATCH = 10  # copying a value into a patch
_TRANSFORM = {2: 30, 3: 30, 4: 30, 6: 38}  # both passes, for each transformed value, by tile size
_TILE = 1500  # the small products for each position of a tile

_HEAVY = 1_300_000  # transformed weights that are too many to fetch again for each band
_MANY_ROWS = 16
_FORMS: dict[str, type[Kernel]] = {"transposed": Transposed, "scaling": Scaling}


def choose(
    geometry: Geometry,
    form: str,
    steps: Sequence[Step],
    settings: Settings,
    shared: winograd.Shared | None,
) -> Kernel:
    """`form` is "ordinary", or names a kernel of its own."""
    common = geometry, steps, settings.threads
    if form == "dense":
        worth_packing = blas.favours_small_products() and geometry.axes[0].out >= _MANY_ROWS
        return Rows(*common) if worth_packing else UnpackedRows(*common)
    if form in _FORMS:
        return _FORMS[form](*common)
    if 1 < geometry.groups == geometry.channels == geometry.filters:
        return Depthwise(*common)
    judged = undilated(geometry) if settings.winograd else None
    if judged is None:
        return Im2col(*common)
    if shared:  # layers that share their transforms must all choose alike
        judged = judged._replace(parts=(shared.total,), filters=shared.total // 4)
    cost, m = min((_winograd_cost(judged, m), m) for m in POINTS)
    if cost >= _direct_cost(judged):
        return Im2col(*common)
    # On a small map, the fetch by each thread is most of the work.
    heavy = _HEAVY if math.prod(geometry.outputs) > 1000 else _HEAVY // 2
    if not shared and (m + 2) ** 2 * _depth(geometry) * geometry.filters > heavy:
        return winograd.Staged(*common, m)
    return winograd.Banded(*common, m, shared)


def _depth(geometry: Geometry) -> int:
    return geometry.channels * geometry.taps // 9


def _direct_cost(geometry: Geometry) -> float:
    depth, pixels = geometry.channels * geometry.taps, math.prod(geometry.outputs)
    return depth * (pixels * (max(geometry.filters, 8) + _PATCH) + geometry.filters * _WEIGHT)


def _winograd_cost(geometry: Geometry, m: int) -> float:
    *images, height, width = geometry.outputs
    tiles = math.prod(images) * -(-height // m) * -(-width // m)
    depth, filters = _depth(geometry), geometry.filters
    per_tile = depth * max(filters, 8) + _TRANSFORM[m] * (depth + filters) + _TILE
    return (m + 2) ** 2 * (tiles * per_tile + depth * filters * _WEIGHT)
