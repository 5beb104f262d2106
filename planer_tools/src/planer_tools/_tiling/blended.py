"""Overlapping tiles and windows for a net that cannot be tiled exactly, and how far they differ."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from planer_core import Array, Graph, InputError, Net, UnsupportedError
from planer_tools._tiling.frame import Frame
from planer_tools._tiling.growth import Tracks, growth, known_strides, output_shapes, output_tracks
from planer_tools._tiling.layout import Cut, Index, Layout, Track, cut_axis, overlap_of
from planer_tools._tiling.weighted import WeightedLayout, profile

_NOT_AN_IMAGE = "the net cannot be tiled, even with a margin: its outputs are not all images"


def blended_layout(
    net: Net,
    graph: Graph | None,
    frame: Frame,
    tiles: Mapping[int, int],
    margins: Mapping[int, int],
) -> Layout:
    """Tiles that overlap by twice the margin."""
    found = growth(net, graph, frame, least_stride=1 << min(tiles.values()).bit_length() - 1)
    cuts = []
    for axis, tile in tiles.items():
        tracks, length = _along(found.outputs, axis), frame.shape[axis]
        overlap = overlap_of(length, tracks) + 2 * margins[axis]
        cuts.append(cut_axis(axis, length, tile, overlap, found.strides[axis], tracks))
    return Layout(frame, cuts, blend=True)


def window_layout(
    net: Net,
    graph: Graph | None,
    frame: Frame,
    windows: Mapping[int, int],
    overlaps: Mapping[int, int],
    blend: bool = True,
    weights: str | None = None,
) -> Layout:
    """Tiles of exactly this size, on a frame that is padded where they need it.

    `weights` names one of MONAI's blends.
    """
    one = frame.resized(windows)
    shapes = output_shapes(net, graph, one)
    longer = {axis: window for axis, window in windows.items() if window < frame.shape[axis]}
    outputs = output_tracks(net, graph, one, shapes) if longer else []
    strides = known_strides(graph, one) if longer and not weights else {}
    cuts, lengths = [], dict(windows)
    for axis, window in longer.items():
        tracks = _along(outputs, axis)
        alignment = math.lcm(frame.unit(axis), *(track.scale.numerator for track in tracks))
        if alignment >= window > 1:
            raise UnsupportedError(f"{_NOT_AN_IMAGE} that scale its input by a whole factor")
        usable = window - overlap_of(window, tracks)
        # Windows that start on the net's stride agree better.
        if (coarser := math.lcm(alignment, strides.get(axis, 1))) <= usable - overlaps[axis]:
            alignment = coarser
        stride = (usable - overlaps[axis]) // alignment * alignment
        if stride < 1:
            raise InputError(
                f"the net gives {usable} pixels at a time along axis {axis}: a margin must be less "
                "than half of that, and an overlap less than all of it"
            )
        rest = frame.shape[axis] - window
        rest += -rest % alignment
        tracks = [replace(track, length=track.length + track.pixels(rest)) for track in tracks]
        cuts.append(Cut(axis, [*range(0, rest, stride), rest], window, tracks))
        lengths[axis] += rest
    if weights and longer:
        profiles = [
            {t.axis: profile(weights, one.shape[axis], t.length) for axis, t in tracks.items()}
            for tracks in outputs
        ]
        return WeightedLayout(frame.resized(lengths), cuts, profiles)
    return Layout(frame.resized(lengths), cuts, blend)


def _along(outputs: Sequence[Tracks], axis: int) -> list[Track]:
    if not all(axis in tracks for tracks in outputs):
        raise UnsupportedError(_NOT_AN_IMAGE)
    return [tracks[axis] for tracks in outputs]


class Disagreement:
    """Compares neighbouring tiles of one output, where they are blended."""

    def __init__(self, layout: Layout, output: int) -> None:
        self._layout, self._output = layout, output
        self._waiting: dict[tuple[int, Index], Array] = {}
        self._largest = self._worst = self._difference = self._magnitude = 0.0
        self._is_labels, self.is_measured = False, False

    def add(self, index: Index, result: Array) -> None:
        self._is_labels = result.dtype.kind != "f"
        if not self._is_labels:
            largest = np.abs(result).max(initial=0, where=np.isfinite(result))
            self._largest = max(self._largest, float(largest))
        for k, (head, tail) in self._layout.blended_parts(self._output, index, result).items():
            if head.size:
                self._compare(self._waiting.pop((k, index)), head)
            if tail.size:
                self._waiting[k, (*index[:k], index[k] + 1, *index[k + 1 :])] = tail.copy()

    def _compare(self, a: Array, b: Array) -> None:
        self.is_measured = True
        if self._is_labels:
            self._difference += np.count_nonzero(a != b)
            self._magnitude += a.size
        else:
            finite = np.isfinite(a) & np.isfinite(b)
            a, b = a[finite].astype(np.float64), b[finite]
            self._worst = max(self._worst, np.abs(a - b).max(initial=0))
            self._difference += np.abs(a - b).sum()
            self._magnitude += np.maximum(np.abs(a), np.abs(b)).sum()

    @property
    def share(self) -> float:
        """The largest difference over the largest value, or the share of labels that differ."""
        return self._mean if self._is_labels else self._worst / (self._largest or 1)

    @property
    def _mean(self) -> float:
        return self._difference / (self._magnitude or 1)

    def __str__(self) -> str:
        if not self.is_measured:
            return "they overlap too little to measure how far they differ"
        if self._is_labels:
            return f"where they overlap, {self.share:.1%} of their labels differ"
        return (
            f"where they overlap, they differ by up to {self.share:.1%} of the largest value, and "
            f"by {self._mean:.1%} on average"
        )
