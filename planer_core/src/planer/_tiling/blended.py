"""Tiles for a net that cannot be tiled exactly, from how its shapes grow with the input's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from planer._tiling.exact import graph_for
from planer._tiling.layout import Cut, Layout, Track, cut_axis, overlap_of
from planer._tiling.results import flatten, run_on_host
from planer_core import Graph, InputError, Net, PlanerError, Shape, UnsupportedError

# The input grows by a multiple of every likely stride. Growth is free where shapes are computed,
# and must be small where the net has to run.
_COMPUTED_GROWTH, _RUN_GROWTH = 2**10 * 3**2 * 5 * 7, 64
_LARGEST_STRIDE = 256
_NOT_AN_IMAGE = "the net cannot be tiled, even with a margin: its outputs are not all images"

Shapes: TypeAlias = tuple[list[Shape], dict[str, Shape]]
"""The shapes of the outputs, and those of the inner values by name."""


def blended_layout(
    net: Net,
    graph: Graph | None,
    shape: Shape,
    tiles: Mapping[int, int],
    margins: Mapping[int, int],
) -> Layout:
    """Tiles that overlap by twice the margin."""
    try:
        found = _growth(lambda s: _computed(graph, s), shape, shape, tiles, _COMPUTED_GROWTH)
    except PlanerError:
        sample = tuple(
            min(size, 2 * _RUN_GROWTH + size % _RUN_GROWTH) if axis in tiles else size
            for axis, size in enumerate(shape)
        )
        found = _growth(lambda s: (_run(net, s), {}), shape, sample, tiles, _RUN_GROWTH)
        found = {axis: (tracks, _RUN_GROWTH) for axis, (tracks, _) in found.items()}
    cuts = []
    for axis, (tracks, alignment) in found.items():
        overlap = overlap_of(shape[axis], tracks) + 2 * margins[axis]
        cuts.append(cut_axis(axis, shape[axis], tiles[axis], overlap, alignment, tracks))
    return Layout(shape, cuts, blend=True)


def fixed_layout(net: Net, shape: Shape, fixed: Shape, margins: Mapping[int, int]) -> Layout:
    """Tiles of the one size that the net takes. Its outputs must scale that by a whole factor."""
    results, cuts = _run(net, fixed), []
    if any(len(result) != len(shape) for result in results):
        raise UnsupportedError(_NOT_AN_IMAGE)
    for axis, (length, window) in enumerate(zip(shape, fixed, strict=True)):
        if length == window:
            continue
        scales = [Fraction(window, result[axis]) for result in results]
        alignment = math.lcm(*(scale.numerator for scale in scales))
        if alignment == window or any(1 not in scale.as_integer_ratio() for scale in scales):
            raise UnsupportedError(f"{_NOT_AN_IMAGE} that scale its input by a whole factor")
        stride = (window - 2 * margins[axis]) // alignment * alignment
        if stride < 1 or length % alignment:
            raise InputError(
                f"the net takes {window} pixels along axis {axis}: the margin must be less than "
                f"half of that, and the image's size a multiple of {alignment}"
            )
        tracks = [Track(axis - len(shape), int(length / scale), scale) for scale in scales]
        cuts.append(
            Cut(axis, [*range(0, length - window, stride), length - window], window, tracks)
        )
    return Layout(shape, cuts, blend=True)


def _computed(graph: Graph | None, shape: Shape) -> Shapes:
    special = None if graph is None else graph_for(graph, shape)
    if special is None or any(value.shape is None for value in special.results):
        raise UnsupportedError("the net's shapes cannot be computed")
    values = [*special.results, *(value for node in special.nodes for value in node.outputs)]
    shapes = {value.name: tuple(size or 0 for size in value.shape or ()) for value in values}
    return [shapes[value.name] for value in special.results], shapes


def _run(net: Net, shape: Shape) -> list[Shape]:
    return [y.shape for y in flatten(run_on_host(net, np.zeros(shape, np.float32)))]


def _growth(
    shapes_for: Callable[[Shape], Shapes],
    shape: Shape,
    sample: Shape,
    tiles: Mapping[int, int],
    growth: int,
) -> dict[int, tuple[list[Track], int]]:
    """The tracks and the alignment of each tiled axis."""
    outputs, inner = shapes_for(sample)
    found = {}
    taken: set[tuple[int, int]] = set()
    for axis in range(2, len(shape)):
        try:
            grown, grown_inner = shapes_for(
                (*sample[:axis], sample[axis] + growth, *sample[axis + 1 :])
            )
        except PlanerError:
            if axis in tiles:
                raise
            continue
        changes = [_changes(old, new, growth) for old, new in zip(outputs, grown, strict=True)]
        places = {(output, track.axis) for output, each in enumerate(changes) for track in each}
        # An output axis that grows with two input axes holds flattened pixels.
        if places & taken or (axis in tiles and any(len(each) != 1 for each in changes)):
            raise UnsupportedError(_NOT_AN_IMAGE)
        taken |= places
        if axis in tiles:
            rest = shape[axis] - sample[axis]
            tracks = [replace(t, length=t.length + t.pixels(rest)) for (t,) in changes]
            strides = [
                track.scale.numerator
                for name in inner.keys() & grown_inner.keys()
                for track in _changes(inner[name], grown_inner[name], growth)
                if track.scale.numerator <= _LARGEST_STRIDE
            ]
            found[axis] = tracks, math.lcm(*strides, *(t.scale.numerator for t in tracks))
    return found


def _changes(old: Sequence[int], new: Sequence[int], growth: int) -> list[Track]:
    return [
        Track(axis, before, Fraction(growth, after - before))
        for axis, (before, after) in enumerate(zip(old, new, strict=False), -len(old))
        if after > before
    ]
