"""Runs a chain's kernels at one size, with their intermediate values in the slots of an arena.

A call then allocates nothing but its results, and wakes the threads once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._engine.slots import Use, assign_slots
from planer_layers_basic._engine.views import Order
from planer_layers_basic._kernels.runtime import memory, workers
from planer_layers_basic._kernels.runtime.bands import UNDIVIDED
from planer_layers_basic._kernels.runtime.kernel import Launcher, Packed
from planer_layers_basic._kernels.runtime.tape import as_base

_WORTH_A_THREAD = 300_000  # passes over one value, as when adding a number to it
_WORTH_A_WORKING_THREAD = 100_000  # one that has just written its share of the input
_LARGEST_KEPT = 1 << 26  # a larger arena is given back after its call
_LARGEST_GROUP = 1_500_000  # values written; beyond this, a wait costs less than their memory
_RECORDED_TASK = 4000  # bytes, roughly
_arena = memory.PerThread()  # all nets share it; its views are the bound stages of each schedule


class Launch(NamedTuple):
    """One use of a kernel, for all sizes. Buffers are given by their numbers."""

    launchers: int  # the formula of its `Launchers`
    work: int  # the formula of its passes over one value
    reads: list[int]
    out: int
    rearranged: set[int]  # the buffers that it reads only in part, or in another order
    pack: Callable[[Any], Packed]  # gives the weights for a kernel


class Outline(NamedTuple):
    """What the schedules of all sizes have in common."""

    threads: int
    sizes: list[int]  # the formula of each buffer's count of values
    inputs: list[Order]  # how each lies in its buffer. Theirs are the first.
    constants: dict[int, Array]
    launches: list[Launch]
    results: list[tuple[int, int]]  # a buffer, and the formula of a `Layout`


class Schedule:
    """`values` has the result of each formula.

    Kernels that the threads share alike form a group where they can. A thread then takes its share
    through them all without waiting for another, and finds its inputs in its own cache.
    """

    def __init__(self, outline: Outline, values: Sequence[Any]) -> None:
        self._outline, self._has_run = outline, False
        self._sizes = sizes = [values[n] for n in outline.sizes]
        self._results = [(buffer, values[layout]) for buffer, layout in outline.results]
        self._launches: list[tuple[Launcher, tuple[int, ...], Packed]] = []
        self._groups: list[list[int]] = []
        written, written_size, before = set[int](), 0, None  # of the latest group
        for time, (launchers, work, reads, out, rearranged, pack) in enumerate(outline.launches):
            may_follow = before != UNDIVIDED and not written.isdisjoint(reads)
            worth_it = values[work] > (_WORTH_A_WORKING_THREAD if may_follow else _WORTH_A_THREAD)
            launcher = values[launchers][outline.threads if worth_it else 1]
            kernel, buffers, shares = launcher.kernel, [*reads, out], launcher.kernel.shares
            if kernel.workspace_size:
                buffers.append(len(sizes))
                sizes.append(kernel.workspace_size)
            if kernel.carryover_size:
                if not kernel.continues:
                    carryover = len(sizes)
                    sizes.append(kernel.carryover_size)
                buffers.append(carryover)
            self._launches.append((launcher, tuple(buffers), pack(kernel)))
            written_size += sizes[out]
            joins = shares and before and shares.starts == before.starts
            if joins and shares != UNDIVIDED:
                foreign = rearranged if shares.local else reads
                joins = written_size <= _LARGEST_GROUP and written.isdisjoint(foreign)
            if not joins:
                self._groups.append([])
                written, written_size = set(), sizes[out]
            self._groups[-1].append(time)
            written.add(out)
            before = shares
        tasks = outline.threads * len(self._launches) + sum(sizes) // memory.CACHED
        self.nbytes = _RECORDED_TASK * tasks  # which decides how many sizes a chain keeps
        given = {*range(len(outline.inputs)), *outline.constants}
        self._made = {buffer for buffer, _ in self._results} - given
        self._size, self._starts = self._arranged(given | self._made)

    def _arranged(self, outside: set[int]) -> tuple[int, dict[int, int]]:
        """The size of the arena, and where each buffer starts in it."""
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        before = 0
        for group in self._groups:
            # Shares run side by side, so all that their group touches is in use throughout.
            in_turn = self._launches[group[0]][0].kernel.shares == UNDIVIDED
            for time in group:
                launcher, buffers, _ = self._launches[time]
                start, end = (time, time) if in_turn else (group[0], group[-1])
                if launcher.kernel.starts_early:
                    first[buffers[len(launcher.layouts)]] = before  # its workspace
                for buffer in buffers:
                    first.setdefault(buffer, start)
                    last[buffer] = end
            before = group[0]
        uses = {n: Use(first[n], last[n], self._sizes[n]) for n in first if n not in outside}
        slots, sizes = assign_slots([*uses.values()])
        starts = [*itertools.accumulate(map(memory.whole_lines, sizes), initial=0)]
        return starts[-1], {n: starts[slot] for n, slot in zip(uses, slots, strict=True)}

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        own = {buffer: memory.empty((self._sizes[buffer],)) for buffer in self._made}
        for buffer, (x, order) in enumerate(zip(inputs, self._outline.inputs, strict=True)):
            own[buffer] = as_base(np.ascontiguousarray(x.transpose(order))).reshape(-1)
        outside, kept = self._outline.constants | own, self._size <= _LARGEST_KEPT
        arena = _arena.reserve(self._size) if kept else memory.empty((self._size,))
        bound = _arena.views.setdefault(self, {}) if kept and self._has_run else {}

        def bind(time: int) -> workers.Stages:
            launcher, buffers, weights = self._launches[time]
            arrays = [
                outside[n] if n in outside else arena[(at := self._starts[n]) : at + self._sizes[n]]
                for n in buffers
            ]
            stages, recorded = launcher.bind(arrays, weights, self._has_run)
            if recorded and own.keys().isdisjoint(buffers):
                bound[time] = stages
            return stages

        stages: list[workers.Stage] = []
        for group in self._groups:
            members = [bound.get(time) or bind(time) for time in group]
            kernel, new = self._launches[group[0]][0].kernel, members[0]
            if len(members) > 1 and kernel.shares is not None:
                new = [_by_share([stage for (stage,) in members], len(kernel.shares.starts))]
            elif kernel.starts_early and stages:
                # In the middle, where the threads meet: small tasks even out their finish.
                before, (early, *new) = stages.pop(), new
                middle = len(before) // 2
                stages.append([*before[:middle], *early, *before[middle:]])
            stages += new
        workers.run_stages(stages)
        if not self._has_run:  # many sizes never recur, and recordings slow the garbage collector
            for launcher, _, _ in self._launches:
                launcher.forget()
        self._has_run = True
        return [
            np.ndarray(shape, memory.FLOAT, outside[buffer], offset, strides)
            for buffer, (shape, offset, strides) in self._results
        ]


def _by_share(stages: Sequence[workers.Stage], count: int) -> workers.Stage:
    """One task for each share, which does that share's tasks of all these stages."""
    shares: list[list[Callable[[], object]]] = [[] for _ in range(count)]
    for stage in stages:
        each = len(stage) // count
        for number, share in enumerate(shares):
            share += stage[number * each : (number + 1) * each]
    return [partial(_in_turn, share) for share in shares]


def _in_turn(tasks: workers.Stage) -> None:
    for task in tasks:
        task()
