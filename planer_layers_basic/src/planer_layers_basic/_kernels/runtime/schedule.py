"""Runs a series of kernels, with their intermediate values at fixed places in an arena.

A call then allocates nothing but its results, makes next to no views, and wakes the threads once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory, workers
from planer_layers_basic._kernels.runtime.arena import Use, arrange
from planer_layers_basic._kernels.runtime.bands import ONE_LANE
from planer_layers_basic._kernels.runtime.kernel import NO_WEIGHTS, Kernel, Packed
from planer_layers_basic._kernels.runtime.places import Place, c_strides
from planer_layers_basic._kernels.runtime.tape import as_base

_LARGEST_KEPT = 1 << 26  # a larger arena is given back after its call
_LARGEST_GROUP = 1_500_000  # values written; beyond this, a wait costs less than their memory
_arena = memory.PerThread()  # all nets share it; its views are the bound stages of each schedule


class _Launch(NamedTuple):
    """A kernel with its operands, as `Kernel.bind` takes them."""

    kernel: Kernel
    places: list[Place]
    weights: Packed


class Schedule:
    """Add the inputs and the kernels, say which places are results, and then call it.

    Kernels with equal lanes form a group where they can. A thread then takes its lane through
    them all without waiting for another, and finds its inputs in its own cache.
    """

    def __init__(self) -> None:
        self._sizes: list[int] = []  # of each buffer
        self._fixed: dict[int, Array] = {}
        self._inputs: list[int] = []
        self._launches: list[_Launch] = []
        self._groups: list[list[int]] = []
        self._written: set[int] = set()  # by the last group
        self._written_size = 0
        self._has_run = False

    def _buffer(self, shape: Shape) -> Place:
        self._sizes.append(math.prod(shape))
        return Place(len(self._sizes) - 1, shape, c_strides(shape))

    def input(self, shape: Shape) -> Place:
        """For the next of the contiguous arrays that each call is given."""
        place = self._buffer(shape)
        self._inputs.append(place.buffer)
        return place

    def constant(self, array: Array) -> Place:
        place = self._buffer(array.shape)
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype == memory.FLOAT):
            array = np.array(array, memory.FLOAT, order="C")
        self._fixed[place.buffer] = array.reshape(-1)
        return place

    def add(self, kernel: Kernel, reads: Sequence[Place], weights: Packed = NO_WEIGHTS) -> Place:
        """Launch the kernel on its inputs and step inputs, and return the place of its result."""
        out = self._buffer(kernel.shape)
        places = [*reads, out]
        if kernel.workspace_size:
            places.append(self._buffer((kernel.workspace_size,)))
        if kernel.carryover_size:
            if not kernel.continues:
                self._carryover = self._buffer((kernel.carryover_size,))
            places.append(self._carryover)
        self._written_size += self._sizes[out.buffer]
        if not self._joins(kernel, reads):
            self._groups.append([])
            self._written, self._written_size = set(), self._sizes[out.buffer]
        self._groups[-1].append(len(self._launches))
        self._written.add(out.buffer)
        self._launches.append(_Launch(kernel, places, weights))
        return out

    def is_divided(self, place: Place) -> bool:
        """Whether the last group wrote this in several lanes, which a next kernel could share."""
        return place.buffer in self._written and self._launches[-1].kernel.lanes != ONE_LANE

    def _joins(self, kernel: Kernel, reads: Sequence[Place]) -> bool:
        ours, theirs = kernel.lanes, self._launches[-1].kernel.lanes if self._launches else None
        if ours is None or theirs is None or ours.starts != theirs.starts:
            return False
        if ours == ONE_LANE:
            return True
        return self._written_size <= _LARGEST_GROUP and all(
            ours.local and place.contiguous and place.size == self._sizes[place.buffer]
            for place in reads
            if place.buffer in self._written
        )

    def finish(self, results: Sequence[Place]) -> None:
        self._results = results
        given = {*self._inputs, *self._fixed}
        self._made = {place.buffer for place in results} - given
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        before = 0
        for group in self._groups:
            # Lanes run side by side, so all that their group touches is in use throughout.
            in_turn = self._launches[group[0]].kernel.lanes == ONE_LANE
            for time in group:
                kernel, places, _ = self._launches[time]
                start, end = (time, time) if in_turn else (group[0], group[-1])
                if kernel.starts_early:
                    first[places[-2 if kernel.carryover_size else -1].buffer] = before  # workspace
                for place in places:
                    first.setdefault(place.buffer, start)
                    last[place.buffer] = end
            before = group[0]
        inside = [buffer for buffer in first if buffer not in given and buffer not in self._made]
        self._size, offsets = arrange([Use(first[n], last[n], self._sizes[n]) for n in inside])
        self._offsets = dict(zip(inside, offsets, strict=True))

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The results for contiguous float32 inputs."""
        outside = {n: as_base(x).reshape(-1) for n, x in zip(self._inputs, inputs, strict=True)}
        outside |= {buffer: memory.empty((self._sizes[buffer],)) for buffer in self._made}
        kept = self._size <= _LARGEST_KEPT
        arena = _arena.reserve(self._size) if kept else memory.empty((self._size,))
        bound = _arena.views.setdefault(self, {}) if kept else {}
        stages: list[workers.Stage] = []
        for group in self._groups:
            members = [bound.get(time) or self._bind(time, arena, outside, bound) for time in group]
            kernel, own = self._launches[group[0]].kernel, members[0]
            if len(members) > 1 and kernel.lanes is not None:
                own = [_in_lanes([stage for (stage,) in members], len(kernel.lanes.starts))]
            elif kernel.starts_early and stages:
                # In the middle, where the threads meet: small tasks even out their finish.
                before, (early, *own) = stages.pop(), own
                middle = len(before) // 2
                stages.append([*before[:middle], *early, *before[middle:]])
            stages += own
        workers.run_stages(stages)
        self._has_run = True
        return [
            np.ndarray(p.shape, memory.FLOAT, self._start(p, arena, outside), 0, p.strides)
            for p in self._results
        ]

    def _start(self, place: Place, arena: Array, outside: dict[int, Array]) -> Array:
        """A place's buffer, from where the place starts."""
        buffer, start = place.buffer, place.offset // memory.ITEM
        if (offset := self._offsets.get(buffer)) is not None:
            return arena[offset + start : offset + self._sizes[buffer]]
        whole = outside[buffer] if buffer in outside else self._fixed[buffer]
        return whole[start:] if start else whole

    def _bind(
        self, time: int, arena: Array, outside: dict[int, Array], bound: dict[int, workers.Stages]
    ) -> workers.Stages:
        kernel, places, weights = self._launches[time]
        buffers = [self._start(place, arena, outside) for place in places]
        stages, recorded = kernel.bind(buffers, places, weights, self._has_run)
        if recorded and outside.keys().isdisjoint([place.buffer for place in places]):
            bound[time] = stages
        return stages


def _in_lanes(stages: Sequence[workers.Stage], count: int) -> workers.Stage:
    """One task for each lane, which does that lane's tasks of all these stages."""
    lanes: list[list[Callable[[], object]]] = [[] for _ in range(count)]
    for stage in stages:
        each = len(stage) // count
        for number, lane in enumerate(lanes):
            lane += stage[number * each : (number + 1) * each]
    return [partial(_in_turn, lane) for lane in lanes]


def _in_turn(tasks: workers.Stage) -> None:
    for task in tasks:
        task()
