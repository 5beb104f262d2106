"""Divides arrays into bands, and finds the inputs that a band of outputs reads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from planer_core import Shape
from planer_layers_basic._support.windows import Axis

Band = tuple[slice, ...]

_OVERHEAD = 10  # starting a task takes about a tenth as long as its largest band


def length(part: slice) -> int:
    return int(part.stop - part.start)


def _count(total: int, largest: int, multiple: int) -> int:
    count = -(-total // max(largest, 1))
    return min(total, -(-count // multiple) * multiple)


def split(total: int, largest: int, multiple: int = 1) -> list[slice]:
    """Near-equal ranges of at most `largest`; a multiple of `multiple` of them where possible."""
    count = _count(total, largest, multiple)
    return [slice(total * n // count, total * (n + 1) // count) for n in range(count)]


def equal_parts(total: int, largest: int, search: int) -> int:
    """How many equal parts of at most `largest`, or 0 if they would be `search` times too many."""
    fewest = -(-total // largest)
    return next((count for count in range(fewest, search * fewest) if total % count == 0), 0)


@functools.lru_cache(maxsize=64)  # the layers of a net have few shapes
def bands(shape: Shape, largest: int, threads: int = 1) -> Sequence[Band]:
    """Bands of at most `largest` cells that cover `shape`, each contiguous in C order.

    They are cut along the axis that lets the threads finish soonest.
    """
    options, largest = [], max(largest, 1)
    if len(shape) == 1:
        return tuple(zip(split(shape[0], largest, threads)))
    overhead = min(largest, math.prod(shape)) / _OVERHEAD
    for cut, size in enumerate(shape):
        outer, inner = math.prod(shape[:cut]), math.prod(shape[cut + 1 :])
        if inner <= largest and (size > 1 or cut == len(shape) - 1):
            count = _count(size, largest // inner, threads // math.gcd(outer, threads))
            each = -(-size // count) * inner + overhead
            options.append((-(-outer * count // threads) * each, cut, count))
    _, cut, count = min(options)
    pieces = [split(size, 1) for size in shape[:cut]] + [split(shape[cut], shape[cut], count)]
    return tuple(itertools.product(*pieces, *[[slice(0, size)] for size in shape[cut + 1 :]]))


class Shares(NamedTuple):
    """A kernel's tasks as equally many for each thread, in order.

    `starts` says where each share begins, as a fraction of the result. They are `local` if each
    reads only that same part of the kernel's inputs.
    """

    starts: tuple[float, ...]
    local: bool


UNDIVIDED = Shares((0.0,), local=True)


def shares(shape: Shape, parts: Sequence[Band], threads: int, pixelwise: bool) -> Shares | None:
    """Of the `bands` of this shape. Unless `pixelwise`, a band may read all of its samples."""
    count = min(threads, len(parts))
    if count == 1:
        return UNDIVIDED
    if len(parts) % count:
        return None
    starts, cells = [], math.prod(shape)
    for band in parts[:: len(parts) // count]:
        start = 0
        for size, part in zip(shape, band, strict=True):
            start = start * size + part.start
        starts.append(start)
    whole_samples = not any(start % (cells // shape[0]) for start in starts)
    return Shares(tuple(start / cells for start in starts), pixelwise or whole_samples)


class Overlap(NamedTuple):
    """Of a range of `extent` positions, those `inside` are the input's `source`. Others are 0."""

    extent: int
    inside: slice
    source: slice


def overlap(start: int, extent: int, size: int) -> Overlap:
    """Where the range of `extent` positions from `start` meets an axis of this size."""
    first = min(max(-start, 0), extent)
    last = max(min(size - start, extent), first)
    source = slice(start + first, start + last) if last > first else slice(0, 0)
    return Overlap(extent, slice(first, last), source)


def inputs_of(band: Band, axes: Sequence[Axis]) -> tuple[Shape, Band, Band]:
    """What a band of (samples, *outputs) reads: the extents, insides and sources of its axes."""
    found = (overlap(*axis.span(at), axis.size) for axis, at in zip(axes, band[1:], strict=True))
    extents, insides, sources = zip(*found, strict=True)
    return extents, insides, sources
