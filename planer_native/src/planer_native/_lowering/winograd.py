"""Chooses whether and how a convolution uses Winograd's method, as in operations/winograd.c.

The choice comes from a count of cycles and never from a timing, so results repeat.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from planer_layers_basic.geometry import Axis
from planer_native._lowering.binding import Operations
from planer_native._runtime import records
from planer_native._runtime.library import library


class Form(NamedTuple):
    """Tiles of `points` inputs along the last `rank` axes, for a kernel of `taps` along each."""

    rank: int
    points: int
    taps: int


FORMS = Form(2, 4, 3), Form(2, 6, 3), Form(2, 8, 3), Form(2, 8, 5), Form(1, 8, 3), Form(1, 8, 5)

_LINE = 16  # floats in a cache line
_MOST_SHARED_WEIGHTS = 1 << 21  # floats, which each block of tiles reads again
_MOST_SHARED_INPUTS = 1 << 21  # floats. A larger image is done in slabs.
_OWN_TILES = 24  # that a task transforms at once, and keeps in its cache
_OWN_WEIGHTS = 40_000  # floats, likewise
_MOST_BLOCK_TILES = 72
# Cycles for each vector that a transform writes or reads.
_INPUT_CYCLES, _OUTPUT_CYCLES, _WEIGHT_CYCLES = 5.0, 5.0, 2.0
_LEAST_GAIN = 1.1


class Tiling(NamedTuple):
    """One way to run a convolution. The tiles of a slab share a buffer of `shared_size` floats."""

    cycles: float
    form: int
    shares_weights: bool
    tiles: int
    slab_tiles: int
    block_tiles: int
    slice_depth: int
    shared_size: int


def _up(count: int, unit: int) -> int:
    return -(-count // unit)


def _plane(floats: int) -> int:
    """`plane_stride` in C."""
    return (_up(floats, _LINE) | 1) * _LINE


def _tiling(
    index: int, batch: int, windows: tuple[Axis, ...], channels: int, filters: int
) -> Tiling:
    rank, points, taps = FORMS[index]
    lanes, panel, tile_rows = library().lanes, library().panel, library().tile_rows
    cache = 2 if lanes == 16 else 1  # processors with AVX-512 have at least twice the cache
    outer, side, planes = windows[:-rank], points - taps + 1, points**rank
    tiles = batch * math.prod(w.out for w in outer)
    tiles *= math.prod(_up(w.out, side * w.dilation) * w.dilation for w in windows[-rank:])
    outer_taps = math.prod(w.kernel for w in outer)
    depth, vectors = outer_taps * channels, _up(filters, lanes)

    slice_depth = _up(depth, _LINE) * _LINE
    shared_size = _up(filters, panel) * planes * _plane(slice_depth * min(panel, vectors * lanes))
    shares_weights = shared_size <= _MOST_SHARED_WEIGHTS and tiles >= 3 * filters
    if shares_weights:
        block_tiles, slab_tiles, transforms = _OWN_TILES, tiles, 2
    else:
        transforms = _up(tiles, _MOST_BLOCK_TILES)
        block_tiles = _up(tiles, transforms)
        if transforms > 1:
            block_tiles += -block_tiles % tile_rows
        slices = _up(depth, max(cache * _OWN_WEIGHTS // (planes * panel * _LINE), 2) * _LINE)
        slice_depth = _up(depth, slices * _LINE) * _LINE
        input_size = (planes + 1) * _plane(block_tiles * slice_depth)  # as in C
        block_size = _up(depth, slice_depth) * input_size
        blocks = min(max(_MOST_SHARED_INPUTS // block_size, 1), transforms)
        slab_tiles, shared_size = blocks * block_tiles, blocks * block_size

    products = max(tiles, 4) * vectors * (depth + 8 * _up(depth, slice_depth)) / 2
    inputs = tiles * outer_taps * _up(channels, lanes) * _INPUT_CYCLES
    weights = transforms * depth * vectors * _WEIGHT_CYCLES
    cycles = planes * (products + inputs + weights + tiles * vectors * _OUTPUT_CYCLES)
    return Tiling(
        cycles, index, shares_weights, tiles, slab_tiles, block_tiles, slice_depth, shared_size
    )


def _forms(windows: Sequence[Axis]) -> list[int]:
    return [
        index
        for index, form in enumerate(FORMS)
        if all(w.kernel == form.taps and w.stride == 1 for w in windows[-form.rank :])
    ]


def has_form(windows: Sequence[Axis]) -> bool:
    return bool(_forms(windows))


def shared_size(*problem: int) -> int:
    """The floats of the buffer that `operations` needs."""
    return tiling.shared_size if (tiling := choose(*problem)) else 0


def operations(binding: object, problem: list[int], *fields: list[int]) -> Operations:
    """A convolution by the quickest method for its sizes, which `choose` takes."""
    (_, depth, columns, *geometry), (weights, bias, shared, x, y) = problem, fields
    common: dict[str, Any] = {
        "x": x,
        "windows": geometry,
        "weights": weights,
        "bias": bias,
        "out": y,
    }
    if (tiling := choose(*problem)) is None:
        return [
            records.product(
                depth=depth, columns=columns, groups=1, x_group_stride=0, y_group_stride=0, **common
            )
        ]
    sharing = records.winograd_weights if tiling.shares_weights else records.winograd_inputs
    return [
        operation(
            channels=depth,
            form=tiling.form,
            shares_weights=tiling.shares_weights,
            tiles=(first, min(first + tiling.slab_tiles, tiling.tiles)),
            block_tiles=tiling.block_tiles,
            slice_depth=tiling.slice_depth,
            shared=shared,
            **common,
        )
        for first in range(0, tiling.tiles, tiling.slab_tiles)
        for operation in (sharing, records.winograd)
    ]


@functools.lru_cache(maxsize=256)
def choose(batch: int, channels: int, filters: int, *geometry: int) -> Tiling | None:
    """The quickest tiling, or None if direct convolution is about as quick.

    `geometry` is the fields of three windows.
    """
    windows = tuple(Axis(*geometry[start : start + 6]) for start in (0, 6, 12))
    tilings = [_tiling(index, batch, windows, channels, filters) for index in _forms(windows)]
    depth = channels * math.prod(w.kernel for w in windows)
    pixels = batch * math.prod(w.out for w in windows)
    direct = pixels * _up(filters, library().lanes) * (depth + 8) / 2
    best = min(tilings, default=None)
    return best if best and best.cycles * _LEAST_GAIN < direct else None
