"""Counts the cycles of a product in each type. No timing enters, so every machine chooses alike."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from planer_core import Shape
from planer_layers_basic import Dense

FLOAT = 32


class Machine(NamedTuple):
    """A core's floats in a vector, and for each width the cycles for one term of a vector."""

    lanes: int
    cycles: dict[int, float]


VNNI = Machine(16, {FLOAT: 0.5, 16: 0.27, 8: 0.145})
AVX2 = Machine(8, {FLOAT: 0.5, 16: 0.29, 8: 0.29})

_BYTES_PER_CYCLE = 16  # of weights, which come from beyond the core's caches
# Cycles for each vector of the result, of an input that is rounded, and of Winograd's transforms.
_RESULT, _INTEGER_RESULT, _ROUNDING, _TRANSFORM = 4, 5, 3, 5
_GRID = 10  # to find the grid of one row or pixel
_TAP = 1.5  # for each vector of sums: each tap has its own grid, so they become floats after it
_OWN_PASS = 1.5  # on the rounding, where windows overlap and so it cannot happen in the cache


def _vectors(count: int, machine: Machine) -> int:
    return -(-count // machine.lanes)


def cycles(layer: Any, shape: Shape, bits: int, machine: Machine) -> float:
    """For a dense layer or an ungrouped convolution, on an input of this shape."""
    filters, channels, *kernel = vars(layer)["weight"].shape
    sizes, taps = layer.output_shape(shape), math.prod(kernel)
    rows, vectors = math.prod(sizes) // filters, _vectors(filters, machine)
    stored = min(bits // 8, vars(layer)["weight"].itemsize)
    reading: float = filters * channels * taps * stored / _BYTES_PER_CYCLE
    if bits == FLOAT:
        direct = rows * vectors * (taps * channels * machine.cycles[bits] + _RESULT)
        return reading + min(direct, _winograd(layer, sizes, machine))
    depth = taps * (channels + -channels % (32 // bits))  # a lane holds whole words
    rounding = math.prod(shape) / channels * (_vectors(channels, machine) * _ROUNDING + _GRID)
    each = depth * machine.cycles[bits] + _INTEGER_RESULT + taps * _TAP
    return float(reading + rounding * (_OWN_PASS if taps > 1 else 1) + rows * vectors * each)


def _winograd(layer: Any, sizes: Shape, machine: Machine) -> float:
    """The float32 convolution by Winograd's method, with the best size of tile."""
    if isinstance(layer, Dense) or layer.in_channels < 8:
        return math.inf
    fits = [k in (3, 5) and step == 1 for k, step in zip(layer.kernel, layer.stride, strict=True)]
    rank, taps = sum(fits[-2:]), layer.kernel[-1] if fits[-1] else max(layer.kernel)
    if not rank:
        return math.inf
    outer_taps = math.prod(layer.kernel) / taps**rank
    depth, vectors = outer_taps * layer.in_channels, _vectors(layer.out_channels, machine)
    transforms = (outer_taps * _vectors(layer.in_channels, machine) + vectors) * _TRANSFORM
    found = []
    for points in range(taps + 1, 9, 2):
        tiles = math.prod(sizes) // layer.out_channels
        for size in itertools.compress(reversed(sizes), reversed(fits[-2:])):
            tiles = tiles // size * -(-size // (points - taps + 1))
        products = (max(tiles, 4) * machine.cycles[FLOAT] + 2) * depth * vectors  # 2 for weights
        found.append(points**rank * (products + tiles * (transforms + vectors * _RESULT)))
    return float(min(found))
