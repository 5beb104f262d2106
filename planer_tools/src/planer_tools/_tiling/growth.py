"""Where the image's axes are in a net's outputs, from how their shapes grow with the input's."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from planer_core import Graph, Net, PlanerError, Shape, UnsupportedError
from planer_layers_basic.graphs import shapes_of
from planer_tools._tiling.exact import measure_locally
from planer_tools._tiling.frame import Frame
from planer_tools._tiling.layout import Track
from planer_tools._tiling.results import flatten, run_on_host

# The input grows by a multiple of every likely stride. Growth is free where shapes are computed,
# and must be small where the net has to run.
_COMPUTED_GROWTH, _RUN_GROWTH = 2**10 * 3**2 * 5 * 7, 64
_LARGEST_STRIDE = 256

Shapes: TypeAlias = tuple[list[Shape], dict[str, Shape]]
"""The shapes of the outputs, and those of the inner values by name."""

Tracks: TypeAlias = dict[int, Track]
"""One output's track for each spatial axis that it keeps."""


class Growth(NamedTuple):
    outputs: list[Tracks]
    strides: dict[int, int]  # the net's total stride along each axis, as far as shapes show it


def growth(net: Net, graph: Graph | None, frame: Frame, least_stride: int = 1) -> Growth:
    """By computed shapes, or else by small runs. Those hide the inner strides, so the stride is
    then the first power of two from `least_stride` that the net can grow by."""
    with contextlib.suppress(PlanerError):
        return _computed_growth(graph, frame)
    sample = frame.resized(
        {
            axis: min(side, 2 * _RUN_GROWTH + side % _RUN_GROWTH)
            for axis, side in zip(frame.spatial, frame.sides, strict=True)
        }
    )
    found = _growth(lambda tried: (_run(net, tried), {}), frame, sample, _RUN_GROWTH)
    for axis, stride in found.strides.items():
        stride = math.lcm(stride, min(least_stride, _RUN_GROWTH))
        while stride < _RUN_GROWTH:
            with contextlib.suppress(PlanerError):
                _run(net, sample.resized({axis: sample.shape[axis] + stride}))
                break
            stride *= 2
        found.strides[axis] = stride
    return found


def known_strides(graph: Graph | None, frame: Frame) -> dict[int, int]:
    """The strides that are known without running the net at another size."""
    with contextlib.suppress(PlanerError):
        return _computed_growth(graph, frame).strides
    return {}


def _computed_growth(graph: Graph | None, frame: Frame) -> Growth:
    return _growth(lambda tried: _computed(graph, tried), frame, frame, _COMPUTED_GROWTH)


def output_shapes(net: Net, graph: Graph | None, frame: Frame) -> list[Shape]:
    with contextlib.suppress(UnsupportedError):
        return _computed(graph, frame)[0]
    return _run(net, frame)


def output_tracks(
    net: Net, graph: Graph | None, frame: Frame, shapes: Sequence[Shape]
) -> list[Tracks]:
    """The tracks in outputs of these shapes. One that does not grow is taken to cover the image."""
    found = [_covering(frame, shape) for shape in shapes]
    is_plain = all(track.scale == 1 for tracks in found for track in tracks.values())
    if is_plain and all(t or len(shape) < 3 for t, shape in zip(found, shapes, strict=True)):
        return found
    with contextlib.suppress(PlanerError):
        grown = growth(net, graph, frame).outputs
        found = [
            a if len(a) == len(frame.spatial) else b for a, b in zip(grown, found, strict=True)
        ]
    return found


def _covering(frame: Frame, shape: Shape) -> Tracks:
    """The output's axes that are the image's, with channels before them, after them or absent."""
    rank, count = len(shape), len(frame.spatial)
    if not count or 0 in shape or rank < min(count + 1, len(frame.shape)):
        return {}
    own = [axis - len(frame.shape) for axis in frame.spatial]
    places = [own] if rank == len(frame.shape) else []
    places += [list(range(-count, 0)), list(range(-count - 1, -1))][: max(1, rank - count)]
    options = [
        {
            axis: Track(place, shape[place], Fraction(frame.shape[axis], shape[place]))
            for axis, place in zip(frame.spatial, each, strict=True)
        }
        for each in places
    ]
    for tracks in options:
        scales = {track.scale for track in tracks.values()}
        if len(scales) == 1 and (scales == {1} or rank == len(frame.shape)):
            return tracks
    return options[0] if rank == len(frame.shape) else {}


def _computed(graph: Graph | None, frame: Frame) -> Shapes:
    found = None if graph is None else shapes_of(graph, frame.shapes, measure_locally)
    if found is None or None in found.results:
        raise UnsupportedError("the net's shapes cannot be computed")
    return list(found.results), {name: shape or () for name, shape in found.inner.items()}


def _run(net: Net, frame: Frame) -> list[Shape]:
    blanks = [np.zeros(shape, np.float32) for shape in frame.shapes]
    return [y.shape for y in flatten(run_on_host(net, blanks))]


def _growth(shapes_for: Callable[[Frame], Shapes], frame: Frame, sample: Frame, by: int) -> Growth:
    outputs, inner = shapes_for(sample)
    found = Growth([{} for _ in outputs], {})
    failure = None
    for axis in frame.spatial:
        step = by * frame.unit(axis)
        try:
            grown, grown_inner = shapes_for(sample.resized({axis: sample.shape[axis] + step}))
        except PlanerError as error:  # the net may be locked along this axis alone
            failure = error
            continue
        rest, strides = frame.shape[axis] - sample.shape[axis], [frame.unit(axis)]
        for tracks, old, new in zip(found.outputs, outputs, grown, strict=True):
            if len(changes := _changes(old, new, step)) == 1:
                tracks[axis] = replace(
                    changes[0], length=changes[0].length + changes[0].pixels(rest)
                )
                strides.append(changes[0].scale.numerator)
        strides += [
            track.scale.numerator
            for name in inner.keys() & grown_inner.keys()
            for track in _changes(inner[name], grown_inner[name], step)
            if track.scale.numerator <= _LARGEST_STRIDE
        ]
        found.strides[axis] = math.lcm(*strides)
    if failure is not None and not found.strides:
        raise failure
    for tracks in found.outputs:
        # An output axis that grows with two input axes holds flattened pixels.
        if max(Counter(track.axis for track in tracks.values()).values(), default=0) > 1:
            tracks.clear()
    return found


def _changes(old: Sequence[int], new: Sequence[int], step: int) -> list[Track]:
    return [
        Track(axis, before, Fraction(step, after - before))
        for axis, (before, after) in enumerate(zip(old, new, strict=False), -len(old))
        if after > before
    ]
