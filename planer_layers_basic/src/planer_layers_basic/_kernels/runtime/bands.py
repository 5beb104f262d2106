"""Divides arrays into bands, and finds the inputs that a band of outputs reads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from planer_core import Shape
from planer_layers_basic._support.windows import Axis

Band = tuple[slice, ...]


def length(part: slice) -> int:
    return int(part.stop - part.start)


def split(total: int, largest: int, multiple: int = 1) -> list[slice]:
    """Near-equal ranges of at most `largest`; a multiple of `multiple` of them where possible."""
    count = -(-total // max(largest, 1))
    count = min(total, -(-count // multiple) * multiple)
    return [slice(total * n // count, total * (n + 1) // count) for n in range(count)]


def equal_parts(total: int, largest: int, search: int) -> int:
    """How many equal parts of at most `largest`, or 0 if they would be `search` times too many."""
    fewest = -(-total // largest)
    return next((count for count in range(fewest, search * fewest) if total % count == 0), 0)


def bands(shape: Shape, largest: int, multiple: int = 1) -> list[Band]:
    """Bands of at most `largest` cells that cover `shape`, each contiguous in C order.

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
