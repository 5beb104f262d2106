"""A label image as runs of pixels along X, whose memory follows the objects and not the picture."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from planer_core import Array, Shape
from planer_tools._tiling.storage import Where, sizes

_BAND_PIXELS = 1 << 20
Reader = Callable[[Where], Array]


def _spaced(shape: Shape) -> Shape:
    """With a blank row and column, so that no run's neighbours lie across a border."""
    return (*shape[:-2], shape[-2] + 1, shape[-1] + 1)


def _bands(shape: Shape) -> Iterator[Where]:
    *depth, height, width = shape
    step = max(1, _BAND_PIXELS // width)
    for *plane, top in itertools.product(*map(range, depth), range(0, height, step)):
        rows = slice(top, min(top + step, height))
        yield (*(slice(z, z + 1) for z in plane), rows, slice(0, width))


@dataclass(frozen=True)
class Regions:
    """Run k has `label[k]`, from `start[k]` up to `stop[k]` of the flat, spaced picture."""

    shape: Shape
    start: Array
    stop: Array
    label: Array

    @classmethod
    def read(cls, shape: Shape, part: Reader) -> Regions:
        return cls.encoded(shape, ((where, part(where)) for where in _bands(shape)))

    @classmethod
    def encoded(cls, shape: Shape, blocks: Iterable[tuple[Where, Array]]) -> Regions:
        """From blocks whose values other than 0 do not overlap."""
        found = [np.zeros((3, 0), np.int64)]
        for where, block in blocks:
            padded = np.pad(block, [(0, 0)] * (block.ndim - 1) + [(1, 1)])
            flat = padded.ravel()
            edges = np.flatnonzero(flat[1:] != flat[:-1]) + 1
            own = np.flatnonzero(flat[edges])
            index = np.unravel_index(edges[own], padded.shape)
            moved = [k + part.start for k, part in zip(index, where, strict=True)]
            start = np.ravel_multi_index(moved, _spaced(shape)).astype(np.int64) - 1
            stop = start + edges[own + 1] - edges[own]
            found.append(np.stack([start, stop, flat[edges[own]].astype(np.int64)]))
        runs = np.concatenate(found, 1)
        return cls(shape, *runs[:, np.argsort(runs[0], kind="stable")])

    def connected(self, connectivity: int) -> Array:
        """For each run, the first one of its label's region, as `skimage.measure.label` joins."""
        spaced, first = _spaced(self.shape), np.arange(len(self.start))
        for move in itertools.product((-1, 0, 1), repeat=len(spaced) - 1):
            spare = connectivity - np.count_nonzero(move)
            if spare < 0 or move >= (0,) * len(move):
                continue
            shift = sum(k * math.prod(spaced[axis + 1 :]) for axis, k in enumerate(move))
            low = np.searchsorted(self.stop, self.start + (shift - (spare > 0)), "right")
            count = np.searchsorted(self.start, self.stop + (shift + (spare > 0))) - low
            a = np.repeat(np.arange(len(low)), count)
            b = np.arange(len(a)) + np.repeat(low - count.cumsum() + count, count)
            joined = self.label[a] == self.label[b]
            # Union-find on arrays, which also runs where SciPy does not, as in a browser.
            while joined.any():
                a, b = first[a[joined]], first[b[joined]]
                np.minimum.at(first, np.maximum(a, b), np.minimum(a, b))
                while not np.array_equal(first, root := first[first]):
                    first = root
                joined = first[a] != first[b]
        return first

    def numbered(self, groups: Array) -> Regions:
        """With a label for each group of runs, from 1, in the order of their first pixels."""
        _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
        return replace(self, label=np.argsort(np.argsort(first))[inverse] + 1)

    def only(self, is_kept: Array) -> Regions:
        """Without the objects for which this is false."""
        own, label = is_kept[self.label - 1], is_kept.cumsum()[self.label - 1]
        return Regions(self.shape, self.start[own], self.stop[own], label[own])

    @cached_property
    def areas(self) -> Array:
        return self._totals(self.stop - self.start)

    def _totals(self, values: Array) -> Array:
        return np.bincount(self.label, values)[1:]

    def _ends(self) -> Iterator[tuple[Array, Array]]:
        """Along each axis, where each run's first and last pixel are."""
        spaced = _spaced(self.shape)
        for axis, size in enumerate(spaced):
            stride = math.prod(spaced[axis + 1 :])
            yield self.start // stride % size, (self.stop - 1) // stride % size

    def centroids(self) -> list[Array]:
        lengths = self.stop - self.start
        return [self._totals((a + b) / 2 * lengths) / self.areas for a, b in self._ends()]

    def boxes(self) -> tuple[Array, Array]:
        """Each object's start and stop, with a column for each axis."""
        low = np.tile(self.shape, (len(self.areas), 1))
        high = np.zeros_like(low)
        for axis, (first, last) in enumerate(self._ends()):
            np.minimum.at(low[:, axis], self.label - 1, first)
            np.maximum.at(high[:, axis], self.label - 1, last + 1)
        return low, high

    def means(self, part: Reader) -> Array:
        sums = np.zeros(len(self.start))
        for where in _bands(self.shape):
            own, ends = self._within(where)
            if len(ends):
                values = np.append(part(where), 0.0)
                sums[own] = np.add.reduceat(values, ends)[::2]
        return self._totals(sums) / self.areas

    def _within(self, where: Where) -> tuple[slice, Array]:
        """The runs in the rows of one plane's part, and their starts and stops in the flat part."""
        (*plane, rows, columns), spaced = where, _spaced(self.shape)
        top = rows.start + sum(z.start * spaced[-2] for z in plane)
        lines = np.array([top, top + rows.stop - rows.start], np.int64)
        own = slice(*np.searchsorted(self.start, lines * spaced[-1]))
        line, x = np.divmod(np.stack([self.start[own], self.stop[own]], 1), spaced[-1])
        width = columns.stop - columns.start
        return own, ((line - top) * width + (x - columns.start).clip(0, width)).ravel().astype(int)

    def __getitem__(self, where: Where) -> Array:
        """A part of the label image."""
        block = np.empty(sizes(where), np.int32)
        for index in np.ndindex(block.shape[:-2]):
            plane = [slice(z.start + k, z.start + k + 1) for z in where[:-2] for k in index]
            own, ends = self._within((*plane, *where[-2:]))
            values = np.zeros(len(ends) + 1, np.int32)
            values[1::2] = self.label[own]
            lengths = np.diff(ends, prepend=0, append=block[index].size)
            block[index] = np.repeat(values, lengths).reshape(block.shape[-2:])
        return block
