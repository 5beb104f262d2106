"""Works out, from the layers' footprints, the tiles that give the whole image's result."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from planer_core import (
    Footprint,
    Graph,
    Layer,
    Node,
    PlanerError,
    Shape,
    UnsupportedError,
    Value,
    leaves,
)
from planer_core.tools import specialize
from planer_layers_basic.graphs import measured_shapes
from planer_tools._tiling.frame import Follower, Frame
from planer_tools._tiling.layout import Layout, Track, cut_axis, overlap_of

# A net that pads its own input to a multiple needs tiles with the image's remainder by that.
_OWN_PADDINGS = (8, 16, 32, 64, 128, 256, 48, 56, 224)


def measure_locally(layer: Layer, shapes: Sequence[Shape]) -> list[Shape]:
    """For inputs that may be too large to run. Only a footprint allows a small run."""
    return [] if type(layer).footprint is Layer.footprint else measured_shapes(layer, shapes)


def exact_layout(graph: Graph, frame: Frame, tiles: Mapping[int, int]) -> Layout:
    """Exact tiles along these axes, or an UnsupportedError that says why there are none."""
    whole = specialize(graph, frame.shapes, measure=measure_locally)
    followed = {axis: _follow(whole, frame.followers[axis]) for axis in tiles}
    if not all(value in tracks for tracks, _ in followed.values() for value in whole.results):
        raise UnsupportedError("one of its outputs does not come from the image")

    def aligned(multiple: int) -> Layout:
        cuts = []
        for axis, (tracks, alignment) in followed.items():
            ends, length = [tracks[value] for value in whole.results], frame.shape[axis]
            overlap, alignment = overlap_of(length, ends), math.lcm(alignment, multiple)
            cuts.append(cut_axis(axis, length, tiles[axis], overlap, alignment, ends))
        return Layout(frame, cuts)

    def checked(layout: Layout) -> Layout:
        if layout.cuts:
            try:
                part = specialize(graph, layout.tile.shapes, measure=measure_locally)
            except PlanerError as error:
                raise UnsupportedError(f"on a tile, {error}") from error
            _compare(whole, part, [(followed[c.axis][0], c.starts[-1]) for c in layout.cuts])
        return layout

    finest = aligned(1)
    try:
        return checked(finest)
    except UnsupportedError:
        for layout in map(aligned, _OWN_PADDINGS if 0 not in tiles else ()):
            if len(layout.cuts) == len(finest.cuts) and layout.tile != finest.tile:
                with contextlib.suppress(UnsupportedError):
                    return checked(layout)
        raise


def _label(node: Node) -> str:
    return f"layer {node.name!r} ({node.op})"


def _footprint(node: Node, axis: int) -> Footprint | None:
    shapes: list[Any] = [value.shape for value in node.inputs]
    assert node.layer is not None
    return None if None in shapes else node.layer.footprint(axis, *shapes)


def _follow(graph: Graph, starts: Sequence[Follower]) -> tuple[dict[Value, Track], int]:
    """An input axis in each value, and the smallest shift that every layer passes on whole."""
    tracks = {
        graph.inputs[k]: Track(axis, _length(graph.inputs[k], axis), Fraction(factor))
        for k, axis, factor in starts
    }
    alignment = math.lcm(*(start.factor for start in starts))
    for node in graph.nodes:
        sources = [tracks[value] for value in node.inputs if value in tracks]
        if not sources:
            continue
        first = sources[0]
        if any((each.axis, each.scale) != (first.axis, first.scale) for each in sources):
            raise UnsupportedError(
                f"{_label(node)} joins values whose pixels drift apart across an image of this "
                "size (sizes that the net's strides divide may work)"
            )
        footprint = _footprint(node, first.axis)
        if footprint is None:
            raise UnsupportedError(
                f"{_label(node)} has no footprint: its result may depend on the whole image, or "
                "on its size"
            )
        step = Fraction(footprint.step)
        alignment = math.lcm(alignment, (first.scale * step.numerator).numerator)
        start = max(each.before for each in sources) + footprint.before
        stop = min(each.length - each.after for each in sources) - footprint.after
        moved = first.axis if footprint.axis is None else footprint.axis
        for value in node.outputs:
            if value.shape is None:
                raise UnsupportedError(f"the output shape of {_label(node)} is unknown")
            length = _length(value, moved)
            spoilt = max(0, math.ceil(start / step)), max(0, length - math.ceil(stop / step))
            tracks[value] = Track(moved, length, first.scale * step, *spoilt)
    return tracks, alignment


def _length(value: Value, axis: int) -> int:
    shape: Any = value.shape
    return int(shape[axis])


def _compare(whole: Graph, part: Graph, cuts: Sequence[tuple[dict[Value, Track], int]]) -> None:
    """Raise unless size arithmetic leaves a tile with the same computation as the whole image.

    Each cut comes with how much shorter a tile is than the image.
    """
    if [node.name for node in whole.nodes] != [node.name for node in part.nodes]:
        raise UnsupportedError("it computes values from the image's size")
    for ours, theirs in zip(whole.nodes, part.nodes, strict=True):
        pairs = list(zip(ours.inputs + ours.outputs, theirs.inputs + theirs.outputs, strict=False))
        axes = {tracks[v].axis for tracks, _ in cuts for v in ours.inputs if v in tracks}
        if not (
            len(ours.inputs) == len(theirs.inputs)
            and all(_shortened(big, cuts) == small.shape for big, small in pairs)
            and all(_same(big.constant, small.constant) for big, small in pairs)
            and all(_footprint(ours, axis) == _footprint(theirs, axis) for axis in axes)
            and (_same_layer(ours, theirs) or (axes and _only_moves_values(theirs)))
        ):
            raise UnsupportedError(f"what {_label(ours)} computes depends on the image's size")


def _shortened(value: Value, cuts: Sequence[tuple[dict[Value, Track], int]]) -> Any:
    if value.shape is None:
        return None
    shape = list(value.shape)
    for tracks, removed in cuts:
        if track := tracks.get(value):
            shape[track.axis] = track.length - track.pixels(removed)
    return tuple(shape)


def _same(a: Any, b: Any) -> bool:
    return a is b or (a is not None and b is not None and np.array_equal(a, b, equal_nan=True))


def _same_layer(ours: Node, theirs: Node) -> bool:
    a, b = ours.layer, theirs.layer
    assert a is not None and b is not None
    arrays = (leaves(vars(layer), np.ndarray) for layer in (a, b))
    return a is b or (a.para() == b.para() and all(map(_same, *arrays)))


def _only_moves_values(node: Node) -> bool:
    """Tells a crop or a resize to the image's size from arithmetic with that size.

    Both have arguments that differ on a tile, but only the first leaves a flat image as it is.
    """
    shapes: list[Any] = [value.shape for value in node.inputs]
    assert node.layer is not None
    for level in np.array([-1e12, 0.37, 1e12], np.float32):
        results = node.layer([np.broadcast_to(level, shape) for shape in shapes])
        if not all(np.allclose(result, level, atol=0) for result in leaves(results, np.ndarray)):
            return False
    return True
