"""Gives each buffer an offset in the arena, so that those in use at the same time never meet."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from planer_layers_basic._kernels.runtime.memory import whole_lines

_LARGE = 1 << 21  # values


class Use(NamedTuple):
    """So many values, which are needed from one time to another, both included."""

    first: int
    last: int
    size: int


def arrange(uses: Sequence[Use]) -> tuple[int, list[int]]:
    """The size of the arena, and the offset of each use.

    A sweep leaves gaps where buffers grow, so a large arena is also tried backwards in time.
    """
    forwards = _sweep(uses)
    if forwards[0] < _LARGE:
        return forwards
    return min(forwards, _sweep([Use(-last, -first, size) for first, last, size in uses]))


def _sweep(uses: Sequence[Use]) -> tuple[int, list[int]]:
    events: list[tuple[int, bool, int, int]] = []
    for number, (first, last, size) in enumerate(uses):
        minus_size = -whole_lines(size)  # of those that start together, the largest goes first
        events += (first, False, minus_size, number), (last, True, minus_size, number)
    space, offsets = _Space(), [0] * len(uses)
    for _, ends, minus_size, number in sorted(events):
        if ends:
            space.give_back(offsets[number], offsets[number] - minus_size)
        else:
            offsets[number] = space.take(-minus_size)
    return space.extent, offsets


class _Space:
    """Memory that grows at its end, with its gaps by size, by start and by end."""

    def __init__(self) -> None:
        self.extent = 0
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, size: int) -> int:
        """The start of the smallest gap that holds so much."""
        best = bisect.bisect_left(self._by_size, (size, 0))
        fits = best < len(self._by_size)
        start = self._by_size[best][1] if fits else self._starts.get(self.extent, self.extent)
        end = self._close(start)
        if start + size < end:
            self._open(start + size, end)
        self.extent = max(self.extent, start + size)
        return start

    def give_back(self, start: int, end: int) -> None:
        start = self._starts.get(start, start)
        self._close(start)
        self._open(start, self._close(end))

    def _open(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def _close(self, start: int) -> int:
        """Remove the gap that starts here, if there is one, and return its end."""
        end = self._ends.pop(start, start)
        if end > start:
            del self._starts[end]
            del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
