"""Lets buffers that are never in use at the same time share a slot of an arena, at every size."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from typing import NamedTuple

from planer_core.sizes import larger, planning


class Use(NamedTuple):
    """So much memory, which is needed from one time to another, both included."""

    first: int
    last: int
    size: int


def assign_slots(uses: Sequence[Use]) -> tuple[list[int], list[int]]:
    """The slot of each use, and the size of each slot. Large uses choose first."""
    guards = planning.get()
    # Any order gives the same results, so the sizes at hand decide it without a guard.
    examples = [guards.example(use.size) if guards else use.size for use in uses]
    chosen = [0] * len(uses)
    busy: list[list[tuple[int, int]]] = []  # for each slot, in order of time
    sizes: list[dict[int, int]] = []  # of each slot's uses, once for each expression
    for number in sorted(range(len(uses)), key=examples.__getitem__, reverse=True):
        first, last, size = uses[number]
        for slot, spans in enumerate(busy):  # noqa: B007
            later = bisect.bisect(spans, (last + 1,))
            if not later or spans[later - 1][1] < first:
                break
        else:
            slot, later = len(busy), 0
            busy.append([])
            sizes.append({})
        busy[slot].insert(later, (first, last))
        chosen[number], sizes[slot][id(size)] = slot, size
    return chosen, [functools.reduce(larger, each.values()) for each in sizes]
