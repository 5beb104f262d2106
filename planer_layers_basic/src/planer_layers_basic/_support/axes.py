"""Which axes an argument means, once the input's rank is known."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from planer_core import LayerError


def axis_in(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        raise LayerError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    found = tuple(axis_in(axis, rank) for axis in axes)
    if len(set(found)) < len(found):
        raise LayerError(f"axes {found} name one axis twice")
    return found


def spatial_axes(given: Any, rank: int, axes: Iterable[int] | None = None) -> tuple[int, ...]:
    """The axes that an argument is for: the last ones for a list, else all after the first two."""
    if axes is not None:
        return axes_in(axes, rank)
    count = len(given) if isinstance(given, tuple) else max(rank - 2, 0)
    if count > rank or (count == 0 and not isinstance(given, tuple)):
        raise LayerError(f"the input needs at least {count or 3} axes, and has {rank}")
    return tuple(range(rank - count, rank))


def spread(name: str, given: Any, count: int) -> tuple[Any, ...]:
    """One entry for each of `count` axes."""
    if not isinstance(given, tuple):
        return (given,) * count
    if len(given) != count:
        raise LayerError(f"{name} needs one value or {count}, not {given!r}")
    return given


def span(size: int, part: slice) -> tuple[int, int, int]:
    """The start, the count and the step of `range(size)[part]`, for symbolic sizes too."""
    step = 1 if part.step is None else int(part.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(given: int | None, default: int) -> int:
        if given is None:
            return default
        return max(given + size, low) if given < 0 else min(given, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clamped(part.start, first), clamped(part.stop, last)
    return start, max(-((start - stop) // step), 0), step
