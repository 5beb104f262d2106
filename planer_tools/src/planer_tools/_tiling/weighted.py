"""Windows that are placed and weighed as in MONAI's `sliding_window_inference`."""

import itertools
from collections.abc import Iterator
from functools import reduce

import numpy as np

from planer_core import Array
from planer_tools._tiling.frame import Frame
from planer_tools._tiling.layout import Cut, Index, Layout, Pieces, Track

_SIGMA, _LEAST_WEIGHT = 0.125, 1e-3  # the first is a share of the window


class WeightedLayout(Layout):
    """Each pixel is the weighted mean of all windows over it. A block starts where its window does.

    Args:
        profiles: For each output, the weights along its spatial axes. One that is not cut counts
            too, since it is their product that has a lower limit.
    """

    def __init__(self, frame: Frame, cuts: list[Cut], profiles: list[dict[int, Array]]) -> None:
        super().__init__(frame, cuts)
        self._weights = [
            reduce(np.multiply, [x.reshape(-1, *[1] * (-1 - k)) for k, x in each.items()], 1.0)
            for each in profiles
        ]

    def _seams_of(self, cut: Cut, track: Track) -> list[tuple[int, int]]:
        return [(start, 0) for start in (*map(track.pixels, cut.starts), track.length)]

    def contributors(self, index: Index) -> Iterator[Index]:
        earlier = (
            [n for n in _neighbours(cut, k)[::-1] if n <= k]
            for cut, k in zip(self.cuts, index, strict=True)
        )
        return itertools.product(*earlier)

    def pieces(self, output: int, index: Index, result: Array) -> Pieces:
        self._check(output, result)
        share = self._share(output, index, has_mean=result.dtype.kind == "f")
        pieces: Pieces = {(): (result * share).astype(result.dtype, copy=False)}
        for cut, seams, k in zip(self.cuts, self._seams, index, strict=True):
            later = [n for n in _neighbours(cut, k) if n >= k]
            ends = [seams[output][n + 1][0] - seams[output][k][0] for n in later]
            pieces = {
                (*block, n): part
                for block, array in pieces.items()
                for n, part in zip(
                    later, np.split(array, ends, cut.tracks[output].axis), strict=False
                )
            }
        return {block: part.copy() for block, part in pieces.items()}  # views would keep it all

    def _share(self, output: int, index: Index, has_mean: bool) -> Array:
        """A window's part in each of its pixels. Labels come from the window that weighs most."""
        weights = np.asarray(self._weights[output], np.float32)
        weights = weights.clip(_LEAST_WEIGHT) if has_mean else weights
        total, wins = np.zeros_like(weights), np.ones(weights.shape, bool)
        for other in itertools.product(*map(_neighbours, self.cuts, index)):
            ours, theirs = [slice(None)] * weights.ndim, [slice(None)] * weights.ndim
            for cut, k, n in zip(self.cuts, index, other, strict=True):
                track = cut.tracks[output]
                if shift := track.pixels(cut.starts[n] - cut.starts[k]):
                    parts = [slice(abs(shift), None), slice(-abs(shift))]
                    ours[track.axis], theirs[track.axis] = parts if shift > 0 else parts[::-1]
            own, rival = weights[tuple(ours)], weights[tuple(theirs)]
            if has_mean:
                total[tuple(ours)] += rival
            else:
                wins[tuple(ours)] &= own > rival if other < index else own >= rival
        return weights / total if has_mean else wins


def _neighbours(cut: Cut, k: int) -> list[int]:
    """The windows that overlap this one, and itself. Pieces of a batch share nothing."""
    reach = cut.window if cut.axis else 1
    return [n for n, start in enumerate(cut.starts) if abs(start - cut.starts[k]) < reach]


def profile(blend: str, window: int, length: int) -> Array:
    """The weights along a window, at the nearest pixels of a result of this length."""
    nearest = ((np.arange(length) + 0.5) * window / length).astype(int)
    distance = (nearest - (window - 1) / 2) / (_SIGMA * window)
    return np.exp(-(distance**2) / 2) if blend == "gaussian" else np.ones(length)
