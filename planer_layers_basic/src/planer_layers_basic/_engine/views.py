"""Strided views of buffers, as NumPy has them, but with no memory behind them yet."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from planer_core import Shape
from planer_core.sizes import is_symbolic, same
from planer_layers_basic._support.axes import span

Order = tuple[int, ...]
"""Axes from the outermost in memory to the innermost."""


class View(NamedTuple):
    """The offset and the strides count items. The stride of an axis of size 1 means nothing.

    Sizes may be symbolic. Buffers are measured in bytes, so that items of any size can share them.
    """

    buffer: int
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    itemsize: int = 4

    def _with(self, shape: Sequence[int], strides: Sequence[int], skipped: int = 0) -> View:
        return View(self.buffer, self.offset + skipped, tuple(shape), tuple(strides), self.itemsize)

    def permuted(self, axes: Sequence[int]) -> View:
        return self._with([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def restored(self, axes: Sequence[int]) -> View:
        """Undoes `permuted(axes)`."""
        return self.permuted([axes.index(axis) for axis in range(len(axes))])

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self._with(shape, strides, start * self.strides[axis])

    def split(self, axis: int, shapes: Iterable[Any]) -> list[View]:
        """The pieces that follow each other along the axis, each as long as one of the shapes."""
        counts = [shape[axis] for shape in shapes]
        starts = itertools.accumulate(counts, initial=0)
        return [self.sliced(axis, at, count) for at, count in zip(starts, counts, strict=False)]

    def by_head(self, columns: Sequence[int], heads: int) -> View:
        """(..., heads, length, size) from a (start, stop) of the features in (..., length, all)."""
        (*outer, length, _), (*steps, row, step) = self.shape, self.strides
        size = (columns[1] - columns[0]) // heads
        strides = *steps, size * step, row, step
        return self._with((*outer, heads, length, size), strides, columns[0] * step)

    def indexed(self, entries: Sequence[Any]) -> View:
        """By an integer or a slice for each axis, and None for each new one."""
        shape, strides, skipped = [], [], 0
        axes = zip(self.shape, self.strides, strict=True)
        for entry in entries:
            size, stride = (1, 0) if entry is None else next(axes)
            if entry is None or isinstance(entry, slice):
                start, count, step = span(size, entry or slice(None))
                shape.append(count)
                strides.append(stride * step)
            else:
                start = entry + size if entry < 0 else entry
            skipped += start * stride
        return self._with(shape, strides, skipped)

    def broadcast(self, shape: Shape) -> View:
        extra = len(shape) - len(self.shape)
        sizes = zip(self.shape, shape[extra:], self.strides, strict=True)
        strides = [0 if own == 1 != size else stride for own, size, stride in sizes]
        return self._with(shape, [0] * extra + strides)

    def viewed(self, shape: Shape) -> View | None:
        """The same values in another shape, or None if that takes a copy."""
        runs: list[tuple[int, int]] = []  # of evenly spaced values: their count and their stride
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and _equal(runs[-1][1], size * stride):
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        # From the innermost axis out, each new one takes its values from a single run.
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if runs and size != 1 and left == 1:
                left, stride = runs.pop()
            strides.append(stride)
            if runs and size != 1:  # whatever is left of the last run is sure to fit
                if left % size:
                    return None
                left //= size
            stride *= size
        return self._with(shape, strides[::-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_dense(self) -> bool:
        """Whether it is row-major, without gaps."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(_equal(stride, dense) or size == 1 for size, stride, dense in axes)

    def is_dense_along(self, axis: int) -> bool:
        return self.strides[axis] == 1 or self.shape[axis] == 1

    def order(self) -> Order:
        """The axes as they lie in memory. Those that have one value or repeat come first."""
        axes = range(len(self.shape))
        spaced = [axis for axis in axes if self.shape[axis] != 1 and self.strides[axis] != 0]
        spaced.sort(key=lambda axis: -abs(self.strides[axis]))
        return *(axis for axis in axes if axis not in spaced), *spaced


def _equal(a: int, b: int) -> bool:
    """A symbolic size meets a given number only by chance, which is not worth a guard."""
    return a == b if is_symbolic(a) and is_symbolic(b) else same(a, b)


def dense_strides(shape: Shape, order: Order | None = None) -> tuple[int, ...]:
    """The strides of an array without gaps, by default in row-major order."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def with_innermost(order: Order, axis: int) -> Order:
    return *(each for each in order if each != axis), axis
