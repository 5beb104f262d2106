"""Arrays that are computed or read only where they are asked for, so that any size fits."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from planer_core import Array, Shape
from planer_tools._tiling.storage import Where, read, sizes

_BLOCK_SIDE = 1024


@dataclass(frozen=True)
class Lazy:
    """An array that gives a part for a start and a stop along every axis."""

    shape: Shape
    dtype: np.dtype[Any]
    part: Callable[[Where], Array]
    strided_part: Callable[[Where], Array] | None = None
    """The same in whatever layout spares a copy."""

    def __getitem__(self, where: Where) -> Array:
        return self.part(where)


def everything(shape: Shape) -> Where:
    return tuple(slice(0, size) for size in shape)


def part_of(x: Any, where: Where) -> Array:
    return np.asarray(read(x, where))


def blocks(where: Where, whole_axis: int | None = None) -> Iterator[Where]:
    """The part in pieces of about a million pixels. They are square, as chunks on disk are."""
    steps, room = [], _BLOCK_SIDE**2
    for axis, size in reversed(list(enumerate(sizes(where)))):
        if axis == whole_axis:
            steps.append(max(size, 1))
        else:
            steps.append(max(1, min(size, room, _BLOCK_SIDE)))
            room //= steps[-1]
    return itertools.product(
        *(
            [
                slice(start, min(start + step, part.stop))
                for start in range(part.start, part.stop, step)
            ]
            for part, step in zip(where, reversed(steps), strict=True)
        )
    )


def regrouped(x: Any, groups: Sequence[Sequence[int]]) -> Any:
    """One axis for each group of axes, in this order. An empty group gives an axis of length 1."""
    order = [axis for group in groups for axis in group]
    if [list(group) for group in groups] == [[axis] for axis in range(len(x.shape))]:
        return x
    lengths = [[x.shape[axis] for axis in group] for group in groups]

    def runs(part: slice, inner: Sequence[int]) -> Iterator[tuple[slice, Where]]:
        """Where each run along a group's last axis is in the part, and in the group's axes."""
        start = part.start
        while start < part.stop:
            first = [int(k) for k in np.unravel_index(start, inner)] if inner else []
            count = min(part.stop - start, inner[-1] - first[-1]) if inner else 1
            source = [slice(k, k + 1) for k in first[:-1]] + [
                slice(k, k + count) for k in first[-1:]
            ]
            yield slice(start - part.start, start - part.start + count), tuple(source)
            start += count

    def part(where: Where, may_be_view: bool = False) -> Array:
        block = np.empty(sizes(where), x.dtype)
        for choice in itertools.product(*map(runs, where, lengths)):
            target = tuple(place for place, _ in choice)
            source = dict(zip(order, (s for _, slices in choice for s in slices), strict=True))
            piece = part_of(x, tuple(source[axis] for axis in range(len(order))))
            piece = piece.transpose(order).reshape(sizes(target))
            if may_be_view and piece.shape == block.shape:
                return piece
            block[target] = piece
        return block

    def strided_part(where: Where) -> Array:
        return part(where, may_be_view=True)

    return Lazy(tuple(map(math.prod, lengths)), x.dtype, part, strided_part)


def taken(x: Any, axis: int, positions: Sequence[int]) -> Lazy:
    """These positions along one axis. Neighbours are read together, and the others not at all."""

    def part(where: Where) -> Array:
        wanted = positions[where[axis]]
        low, high = min(wanted), max(wanted) + 1
        is_dense = high - low <= len(wanted)
        spans = [slice(low, high)] if is_dense else [slice(k, k + 1) for k in wanted]
        found = [part_of(x, (*where[:axis], span, *where[axis + 1 :])) for span in spans]
        if is_dense:
            return found[0].take([k - low for k in wanted], axis)
        return np.concatenate(found, axis)

    return Lazy((*x.shape[:axis], len(positions), *x.shape[axis + 1 :]), x.dtype, part)


def mapped(x: Any, function: Callable[[Array], Array], axis: int = 1) -> Lazy:
    """A function of each pixel. It gets all of one axis, whose length it may change."""
    sample = function(np.zeros([n if k == axis else 1 for k, n in enumerate(x.shape)], x.dtype))

    def part(where: Where) -> Array:
        block = function(part_of(x, (*where[:axis], slice(0, x.shape[axis]), *where[axis + 1 :])))
        return block[(*[slice(None)] * axis, where[axis])]

    return Lazy((*x.shape[:axis], sample.shape[axis], *x.shape[axis + 1 :]), sample.dtype, part)


def each_value(x: Any, function: Callable[[Array], Array]) -> Lazy:
    dtype = function(np.zeros(1, x.dtype)).dtype
    return Lazy(tuple(x.shape), dtype, lambda where: function(part_of(x, where)))


def flipped(x: Any, axis: int) -> Lazy:
    return taken(x, axis, range(x.shape[axis])[::-1])
