"""A table whose fields may be symbolic, and the filling in of those for one call's sizes."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core.sizes import Binding, Size
from planer_layers_basic.engines import Use, assign_slots
from planer_native._runtime.memory import ALIGNMENT, address_of
from planer_native._runtime.table import Table

Operations = list[list[Any]]
"""Made by `records`. A field that is an array stands for its address."""
Writer = Callable[..., Operations]
_LONG_TABLE = 1 << 17  # bytes


class Rewrite(NamedTuple):
    """Groups of fields, between these `ends`, from which `write` makes operations."""

    write: Writer
    ends: list[int]


class SymbolicTable:
    """`uses` has each buffer. `kept` owns the memory that the fields point to."""

    def __init__(
        self,
        fields: list[Any],
        rewrites: Sequence[Rewrite],
        uses: Sequence[Use],
        external: Sequence[int],
        kept: object,
    ) -> None:
        self._rewrites, self._external, self._kept = rewrites, external, kept
        inside = sorted(set(range(1, len(uses))) - set(external))
        slots, slot_sizes = assign_slots([uses[buffer] for buffer in inside])
        self._slots = np.zeros(len(uses), np.intp)
        self._slots[inside] = slots
        entries = fields + slot_sizes  # which one assignment fills in
        self._length = len(fields)
        places = [place for place, entry in enumerate(entries) if type(entry) is Size]
        self.sizes = list({entries[place].number: entries[place] for place in places}.values())
        indices = {size.number: index for index, size in enumerate(self.sizes)}
        self._places = np.array(places, np.intp)
        self._indices = np.array([indices[entries[place].number] for place in places], np.intp)
        for place in places:
            entries[place] = 0
        self._entries = np.array(array("q", entries))  # which refuses all but integers

    def bound(self, binding: Binding) -> Table:
        entries = self._entries.copy()
        values = np.array(list(map(binding.value, self.sizes)), np.int64)
        entries[self._places] = values[self._indices]
        fields, sizes = entries[: self._length], entries[self._length :].tolist()
        starts = list(itertools.accumulate((n + -n % ALIGNMENT for n in sizes), initial=0))
        kept, held = [self._kept], 0
        if self._rewrites:
            fields, held = self._rewritten(fields, binding, kept)
        offsets = np.array(starts, np.int64)[self._slots]
        table = Table(fields, offsets, starts[-1], self._external, kept)
        table.nbytes += held
        if table.nbytes > _LONG_TABLE and not self._rewrites:
            table.nbytes *= 16  # so that few are kept: new pages cost more than filling one in
        return table

    def _rewritten(self, fields: Any, binding: Binding, kept: list[object]) -> tuple[Any, int]:
        """The fields, and the bytes of the arrays that were made for them."""
        parts, done, held = [], 0, 0
        for write, ends in self._rewrites:
            parts.append(fields[done : ends[0]])
            groups = [fields[start:end].tolist() for start, end in itertools.pairwise(ends)]
            for record in write(binding, *groups):
                if np.ndarray in map(type, record):
                    kept += (arrays := [each for each in record if type(each) is np.ndarray])
                    held += sum(each.nbytes for each in arrays)
                    record = [address_of(n) if type(n) is np.ndarray else n for n in record]
                parts.append(array("q", record))
            done = ends[-1]
        return np.concatenate([*parts, fields[done:]]), held
