"""Strided views of buffers, as NumPy has them, but with no memory behind them yet."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from planer_core import Shape

MOST_AXES = 5  # of a view in C
Order = tuple[int, ...]
"""Axes from the outermost in memory to the innermost."""


class Tensor(NamedTuple):
    """The offset and the strides count floats. The stride of an axis of size 1 means nothing."""

    buffer: int
    offset: int
    shape: Shape
    strides: tuple[int, ...]

    def permuted(self, axes: Sequence[int]) -> Tensor:
        buffer, offset, shape, strides = self
        return Tensor(
            buffer, offset, tuple([shape[a] for a in axes]), tuple([strides[a] for a in axes])
        )

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> Tensor:
        buffer, offset, shape, strides = self
        offset += start * strides[axis]
        if step != 1:
            strides = (*strides[:axis], strides[axis] * step, *strides[axis + 1 :])
        return Tensor(buffer, offset, (*shape[:axis], count, *shape[axis + 1 :]), strides)

    def broadcast(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        extra = len(shape) - len(self.shape)
        sizes = zip(self.shape, shape[extra:], self.strides, strict=True)
        strides = [stride if own == size else 0 for own, size, stride in sizes]
        return Tensor(self.buffer, self.offset, shape, (*[0] * extra, *strides))

    def viewed(self, shape: Shape) -> Tensor | None:
        """The same values in another shape, or None if that takes a copy."""
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else Tensor(self.buffer, self.offset, shape, strides)

    def is_dense_along(self, axis: int) -> bool:
        return self.strides[axis] == 1 or self.shape[axis] == 1

    def order(self) -> Order:
        """The axes as they lie in memory. Those that have one value or repeat come first."""
        return _memory_order(self.shape, self.strides)


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape, order: Order | None = None) -> tuple[int, ...]:
    """The strides of an array without gaps, by default in row-major order."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


@functools.lru_cache(maxsize=256)
def _memory_order(shape: Shape, strides: tuple[int, ...]) -> Order:
    spacing = [-abs(s) if s and n > 1 else -math.inf for n, s in zip(shape, strides, strict=True)]
    return tuple(sorted(range(len(shape)), key=spacing.__getitem__))


@functools.lru_cache(maxsize=256)
def _reshaped_strides(old: Shape, strides: tuple[int, ...], new: Shape) -> tuple[int, ...] | None:
    # From the innermost axis out, each new axis takes its values from a run of evenly spaced ones.
    unused = [(size, stride) for size, stride in zip(old, strides, strict=True) if size > 1]
    found, left, stride = [], 1, 1
    for size in reversed(new):
        while left % size:
            more, spacing = unused.pop()
            if left == 1:
                stride = spacing
            elif spacing != stride * left:
                return None
            left *= more
        found.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(found))


def with_innermost(order: Order, axis: int) -> Order:
    return order if order[-1] == axis else (*[a for a in order if a != axis], axis)


class Axes(NamedTuple):
    """Which axes of a tensor are the five of a view in C. `pick` adds a last entry for none."""

    order: Order
    pick: Callable[[tuple[int, ...]], tuple[int, ...]]

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        return self.pick((*shape, 1))


@functools.cache
def axes_in_order(order: Order) -> Axes:
    padded = [-1] * (MOST_AXES - len(order)) + list(order)
    return Axes(order, operator.itemgetter(*padded))


@functools.cache
def image_axes(rank: int) -> Axes:
    """(N, C, ...) as batch, depth, height, width and channels."""
    spatial = range(2, rank)
    padded = [0, *[-1] * (MOST_AXES - rank), *spatial, 1]
    return Axes((0, *spatial, 1), operator.itemgetter(*padded))
