"""Says where an array is in a schedule's memory, and makes views of it before it exists."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from planer_core import Shape
from planer_layers_basic._kernels.runtime.memory import ITEM


@functools.lru_cache(maxsize=1024)
def c_strides(shape: Shape) -> Shape:
    """Those of a contiguous array. As everywhere in a `Place`, an axis of size 1 has stride 0."""
    return tuple(ITEM * math.prod(shape[n + 1 :]) * (size > 1) for n, size in enumerate(shape))


def outermost_first(strides: Shape) -> list[int]:
    """The axes in the order in which they lie in memory."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]) or -math.inf)


class Place(NamedTuple):
    """A view of the buffer with this number. Its strides and offset are in bytes."""

    buffer: int
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        return self.strides == c_strides(self.shape)

    @property
    def has_runs(self) -> bool:
        """Whether its last axis is contiguous."""
        return self.strides[-1:] == (ITEM,) or self.contiguous

    @property
    def repeats(self) -> bool:
        """Whether it is broadcast along some axis."""
        return self.strides.count(0) > self.shape.count(1)

    def order(self, last: int | None = None) -> list[int]:
        """Its axes as they lie in memory, outermost first, but with `last` at the end."""
        axes = outermost_first(self.strides)
        return axes if last is None else [*(n for n in axes if n != last), last]

    def transposed(self, order: Sequence[int]) -> Place:
        buffer, shape, strides, offset = self
        shape, strides = tuple([shape[n] for n in order]), tuple([strides[n] for n in order])
        return Place(buffer, shape, strides, offset)

    def restored(self, order: Sequence[int]) -> Place:
        """Undoes `transposed(order)`."""
        return self.transposed([order.index(axis) for axis in range(len(order))])

    def broadcast(self, shape: Shape) -> Place:
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return Place(self.buffer, shape, strides, self.offset)

    def sliced(self, axis: int, part: slice) -> Place:
        """For a slice that is not empty, and whose step is positive."""
        span, shape, strides = range(self.shape[axis])[part], [*self.shape], [*self.strides]
        offset = self.offset + span.start * strides[axis]
        shape[axis], strides[axis] = len(span), strides[axis] * span.step * (len(span) > 1)
        return Place(self.buffer, tuple(shape), tuple(strides), offset)

    def reshaped(self, shape: Shape) -> Place | None:
        """None if that takes a copy."""
        if self.contiguous:
            return Place(self.buffer, shape, c_strides(shape), self.offset)
        old = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] > 1]
        strides, left, step = [], 1, 0  # of the run of old axes that is being given out
        for size in reversed(shape):
            while left % size:
                more, stride = old.pop()
                if left == 1:
                    step = stride
                elif stride != left * step:
                    return None
                left *= more
            strides.append(step * (size > 1))
            left, step = left // size, step * size
        return Place(self.buffer, shape, tuple(reversed(strides)), self.offset)


@functools.cache
def channels_last(rank: int) -> Shape:
    """The order in which the kernels keep the axes of (batch, channels, ...)."""
    return 0, *range(2, rank), 1
