"""The sizes of one convolution, as the kernels see them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from planer_core import Shape


class Axis(NamedTuple):
    """Output `i` reads inputs `i * stride + tap * dilation - before`, zero outside `size`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    out: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def span(self, outputs: slice) -> tuple[int, int]:
        """Where the inputs of these outputs start, padding included, and how many they are."""
        count = (outputs.stop - outputs.start - 1) * self.stride + self.reach
        return outputs.start * self.stride - self.before, count


UNIT_AXIS = Axis(1, 1, 1, 1, 0, 1)


class Geometry(NamedTuple):
    """`parts` holds the channels of each input, where they come as an unmade concatenation."""

    batch: int
    parts: tuple[int, ...]
    filters: int
    groups: int
    axes: tuple[Axis, ...]

    @property
    def channels(self) -> int:
        return sum(self.parts)

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def outputs(self) -> Shape:
        """The output's shape without its channels."""
        return (self.batch, *(axis.out for axis in self.axes))

    def channel_ranges(self) -> list[slice]:
        ends = list(itertools.accumulate(self.parts))
        return [slice(end - count, end) for end, count in zip(ends, self.parts, strict=True)]


def overlap(start: int, count: int, size: int) -> tuple[slice, slice]:
    """Where a window of `count` at `start` meets an axis: within the window, and on the axis."""
    first = min(max(-start, 0), count)
    last = max(min(size - start, count), first)
    source = slice(start + first, start + last) if last > first else slice(0, 0)
    return slice(first, last), source


def length(part: slice) -> int:
    return int(part.stop - part.start)


def split(total: int, largest: int, multiple: int = 1) -> list[slice]:
    """Near-equal ranges of at most `largest`; a multiple of `multiple` of them where possible."""
    count = -(-total // max(largest, 1))
    count = min(total, -(-count // multiple) * multiple)
    return [slice(total * n // count, total * (n + 1) // count) for n in range(count)]


def bands(shape: Shape, largest: int, multiple: int = 1) -> list[tuple[slice, ...]]:
    """Boxes of at most `largest` cells that cover `shape`, each contiguous in C order.

    Their number is a multiple of `multiple` where possible, so that threads finish together.
    """
    largest = max(1, min(largest, -(-math.prod(shape) // multiple)))
    cut = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= largest)
    outer = math.prod(shape[:cut])
    pieces = split(
        shape[cut], largest // math.prod(shape[cut + 1 :]), multiple // math.gcd(outer, multiple)
    )
    whole = [slice(0, size) for size in shape[cut + 1 :]]
    return [
        (*(slice(n, n + 1) for n in index), piece, *whole)
        for index in itertools.product(*map(range, shape[:cut]))
        for piece in pieces
    ]


class Phase(NamedTuple):
    """The `outputs` of a transposed convolution that are an ordinary one with these `taps`."""

    outputs: slice
    taps: list[int]
    axis: Axis


def phases(axis: Axis) -> Iterator[Phase]:
    """Splits a transposed convolution, in which input `i` adds to the outputs that `Axis` reads."""
    for first in range(min(axis.stride, axis.out)):
        reached = first + axis.before
        taps = [
            t for t in range(axis.kernel)[::-1] if not (reached - t * axis.dilation) % axis.stride
        ]
        before = (taps[0] * axis.dilation - reached) // axis.stride if taps else 0
        dilation = axis.dilation // math.gcd(axis.dilation, axis.stride)
        count = len(range(first, axis.out, axis.stride))
        yield Phase(
            slice(first, None, axis.stride),
            taps,
            Axis(axis.size, len(taps), 1, dilation, before, count),
        )
