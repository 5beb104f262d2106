"""Where the tiles are, and how their results join into blocks of the output.

All tiles have one shape, so the net plans once. Tile `k` owns block `k` of each output. Where
tiles are blended, it also adds a fading tail to the start of block `k + 1`.
"""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from planer_core import Array, Shape, UnsupportedError
from planer_tools._tiling.frame import Frame

Index: TypeAlias = tuple[int, ...]
Pieces: TypeAlias = dict[Index, Array]


@dataclass(frozen=True)
class Track:
    """What became of one input axis in a later value."""

    axis: int  # counted from the end, or 0 for the first
    length: int  # for the whole image
    scale: Fraction = Fraction(1)  # input pixels to each of its own
    before: int = 0  # how many of its pixels a cut spoils at the start of a tile
    after: int = 0  # and at the end

    def pixels(self, input_pixels: int) -> int:
        return int(input_pixels / self.scale)


@dataclass(frozen=True)
class Cut:
    """The tiles along one input axis, and its track in each output."""

    axis: int
    starts: Sequence[int]
    window: int
    tracks: Sequence[Track]

    def length_in_tile(self, track: Track) -> int:
        return track.length - track.pixels(self.starts[-1])

    def seams(self, track: Track, blend: bool) -> list[tuple[int, int]]:
        """Where each block starts, and over how many pixels it fades in; then the axis's end."""
        offsets = [track.pixels(start) for start in self.starts]
        usable = self.length_in_tile(track) - track.after
        shared = [(b + track.before, a + usable) for a, b in itertools.pairwise(offsets)]
        middles = [0, *((low + high) // 2 for low, high in shared), track.length]
        seams = [(0, 0)]
        for k, (low, high) in enumerate(shared, 1):
            # Only the middle half of an overlap is used: a tile is at its worst next to its cut.
            room = min(middles[k] - middles[k - 1], middles[k + 1] - middles[k]) // 2
            half = min((high - low) // 4, room) if blend else 0
            seams.append((middles[k] - half, 2 * half))
        return [*seams, (track.length, 0)]


def overlap_of(length: int, tracks: Sequence[Track]) -> int:
    """How many input pixels two tiles must share for their unspoilt results to meet."""
    return max(0, *(math.ceil(length - t.scale * (t.length - t.before - t.after)) for t in tracks))


def cut_axis(
    axis: int, length: int, tile: int, overlap: int, alignment: int, tracks: Sequence[Track]
) -> Cut:
    """Tiles that start on multiples of `alignment`, at most `tile` apart where that allows."""
    span = max(1, length - overlap)
    count = -(-span // max(alignment, tile - tile % alignment))
    stride = -(-span // (count * alignment)) * alignment
    # With the image's own remainder, a tile rounds and pads at every stride as the image does.
    window = stride + overlap + (length - stride - overlap) % alignment
    window = min(window, length)
    return Cut(axis, [*range(0, length - window, stride), length - window], window, tracks)


class Layout:
    """The tiles of a frame. `tile` is the frame of each one."""

    def __init__(self, frame: Frame, cuts: Sequence[Cut], blend: bool = False) -> None:
        self.blend = blend
        self._arrange(frame, cuts)

    def _arrange(self, frame: Frame, cuts: Sequence[Cut]) -> None:
        self.frame = frame
        self.cuts = [cut for cut in cuts if len(cut.starts) > 1]
        self.tile = frame.resized({cut.axis: cut.window for cut in self.cuts})
        self.count = math.prod(len(cut.starts) for cut in self.cuts)
        self._seams = [[self._seams_of(cut, track) for track in cut.tracks] for cut in self.cuts]

    def _seams_of(self, cut: Cut, track: Track) -> list[tuple[int, int]]:
        return cut.seams(track, self.blend and cut.axis != 0)

    def for_batch(self, length: int, cuts: Sequence[Cut]) -> "Layout":
        """The same tiles for each piece of a batch."""
        layout = copy.copy(self)
        layout._arrange(self.frame.resized({0: length}), [*cuts, *self.cuts])
        return layout

    def indices(self) -> Iterator[Index]:
        """Every tile, each after all those that add to its block."""
        return itertools.product(*(range(len(cut.starts)) for cut in self.cuts))

    def window(self, index: Index, halo: Mapping[int, int]) -> list[tuple[slice, ...]]:
        """The part of each input that a tile reads. The frame starts `halo` before the image."""
        bounds = {axis: (-rim, self.frame.shape[axis] - rim) for axis, rim in halo.items()}
        for cut, k in zip(self.cuts, index, strict=True):
            start = cut.starts[k] - halo.get(cut.axis, 0)
            bounds[cut.axis] = start, start + cut.window
        return self.frame.parts(bounds)

    def edges(self, output: int, result_shape: Shape) -> list[list[int]]:
        """The bounds of an output's blocks along each of its axes, given one tile's result."""
        edges = [[0, size] for size in result_shape]
        for cut, seams in zip(self.cuts, self._seams, strict=True):
            edges[cut.tracks[output].axis] = [start for start, _ in seams[output]]
        return edges

    def position(self, output: int, index: Index, rank: int) -> Index:
        """A tile's block, as its number along each axis of the output."""
        position = [0] * rank
        for cut, k in zip(self.cuts, index, strict=True):
            position[cut.tracks[output].axis] = k
        return tuple(position)

    def contributors(self, index: Index) -> Iterator[Index]:
        """The tiles that may add to a block."""
        return itertools.product(*((k, k - 1) if self.blend and k else (k,) for k in index))

    def pieces(self, output: int, index: Index, result: Array) -> Pieces:
        """What one result adds to each block, starting at the block's first corner."""
        self._check(output, result)
        pieces: Pieces = {(): result}
        for cut, seams, k in zip(self.cuts, self._seams, index, strict=True):
            track = cut.tracks[output]
            (start, fade_in), (stop, fade_out) = seams[output][k : k + 2]
            offset = track.pixels(cut.starts[k])
            split = {}
            for block, array in pieces.items():
                own = _along(array, track.axis, start - offset, stop - offset)
                split[(*block, k)] = _faded(own, track.axis, _ramp(fade_in))
                if fade_out:
                    tail = _along(array, track.axis, stop - offset, stop - offset + fade_out)
                    split[(*block, k + 1)] = _faded(tail, track.axis, 1 - _ramp(fade_out))
            pieces = split
        return pieces

    def _check(self, output: int, result: Array) -> None:
        for cut in self.cuts:
            track = cut.tracks[output]
            if not result.ndim or result.shape[track.axis] != cut.length_in_tile(track):
                raise UnsupportedError(
                    f"the net cannot be tiled: a tile gave shape {result.shape}, where "
                    f"{cut.length_in_tile(track)} was expected along axis {track.axis}"
                )

    def blended_parts(self, output: int, index: Index, result: Array) -> dict[int, list[Array]]:
        """For each cut, the parts of a result that fade in and that fade out."""
        parts = {}
        for position, (cut, seams, k) in enumerate(zip(self.cuts, self._seams, index, strict=True)):
            track = cut.tracks[output]
            offset = track.pixels(cut.starts[k])
            parts[position] = [
                _along(result, track.axis, start - offset, start - offset + width)
                for start, width in seams[output][k : k + 2]
            ]
        return parts


def join(own: Array, tails: Sequence[Array]) -> Array:
    """A block, from its own tile's piece and its neighbours' tails."""
    block = own.copy() if tails else own
    for tail in tails:
        block[tuple(map(slice, tail.shape))] += tail
    return block


def _along(array: Array, axis: int, start: int, stop: int) -> Array:
    return array[(*[slice(None)] * (axis % array.ndim), slice(start, stop))]


def _ramp(width: int) -> Array:
    return (np.arange(width) + 0.5) / max(width, 1)


def _faded(array: Array, axis: int, weights: Array) -> Array:
    if not len(weights):
        return array
    if array.dtype.kind != "f":  # labels have no mean, so the nearer tile decides
        weights = weights > 0.5
    array = array.copy()
    faded = _along(array, axis, 0, len(weights))
    faded *= weights.astype(array.dtype).reshape(-1, *[1] * (-1 - axis))
    return array
