"""Runs a series of kernels as one job, with their intermediate values at fixed places in an arena.

A call then allocates nothing but its results, makes next to no views, and wakes the threads once.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory, team
from planer_layers_basic._kernels.runtime.tape import Program

_LARGEST_KEPT = 1 << 26  # values; a larger arena is given back after its call


class Operation:
    """A kernel, ready for one shape. Its program takes inputs, out, workspace, store, constants.

    `Kernel` says what the attributes mean.
    """

    program: Program
    shape: Shape
    constants: Sequence[Array] = ()
    workspace = store = 0
    starts_early = continues = False


class _Arena(threading.local):
    """A calling thread's memory, which all its nets share, and the stages that are bound to it."""

    def __init__(self) -> None:
        self.buffer = memory.empty((0,))
        self.bound: weakref.WeakKeyDictionary[Schedule, dict[int, team.Stages]]
        self.bound = weakref.WeakKeyDictionary()

    def reserve(self, count: int) -> Array:
        if count > _LARGEST_KEPT:
            return memory.empty((count,))
        if len(self.buffer) < count:
            self.bound.clear()
            self.buffer = None  # freed before its successor is made
            self.buffer = memory.empty((count,))
        return self.buffer


_arena = _Arena()


class Schedule:
    """Operations with the values they read. Inputs are numbered first, then each one's result."""

    def __init__(
        self, steps: Sequence[tuple[Operation, Sequence[int]]], inputs: int, results: Sequence[int]
    ) -> None:
        self._steps, self._inputs, self._results = steps, inputs, results
        last_use = {value: time for time, (_, reads) in enumerate(steps) for value in reads}
        lives: dict[Any, tuple[int, int, int]] = {}
        self._stores: list[Any] = []
        for time, (operation, _) in enumerate(steps):
            self._stores.append(self._stores[-1] if operation.continues else ("store", time))
            lives[self._stores[-1]] = self._stores[-1][1], time, operation.store
            lives["workspace", time] = time - operation.starts_early, time, operation.workspace
            if inputs + time not in results:
                lives[inputs + time] = time, last_use[inputs + time], math.prod(operation.shape)
        self._offsets, self._size = _place(lives)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The results for contiguous, channels-last float32 inputs."""
        results = [memory.empty(self._steps[n - self._inputs][0].shape) for n in self._results]
        outside = dict(enumerate(inputs)) | dict(zip(self._results, results, strict=True))
        arena = _arena.reserve(self._size)
        kept = arena is _arena.buffer
        bound = _arena.bound.setdefault(self, {}) if kept else {}
        stages: list[Sequence[Callable[[], object]]] = []
        for time, (operation, reads) in enumerate(self._steps):
            own = bound.get(time)
            if own is None:
                values = [*reads, self._inputs + time]
                lasting = kept and outside.keys().isdisjoint(values)
                operands = [outside[v] if v in outside else self._view(arena, v) for v in values]
                operands.append(arena[self._offsets["workspace", time] :][: operation.workspace])
                operands.append(arena[self._offsets[self._stores[time]] :][: operation.store])
                own = operation.program.stages([*operands, *operation.constants], lasting)
                if lasting and operation.program.recorded:
                    bound[time] = own
            if operation.starts_early and stages:
                # In the middle, where the threads meet: small tasks even out their finish.
                middle = len(stages[-1]) // 2
                stages[-1], own = [*stages[-1][:middle], *own[0], *stages[-1][middle:]], own[1:]
            stages += own
        team.run_stages(stages)
        return results

    def _view(self, arena: Array, value: int) -> Array:
        shape = self._steps[value - self._inputs][0].shape
        return memory.shaped(arena[self._offsets[value] :], *shape)


def _place(lives: dict[Any, tuple[int, int, int]]) -> tuple[dict[Any, int], int]:
    """Offsets for buffers of (first step, last step, size), and their extent. Largest go first."""
    busy: dict[int, list[tuple[int, int]]] = {}
    offsets, extent = {}, 0
    for key, (first, last, size) in sorted(lives.items(), key=lambda item: -item[1][2]):
        size, offset, times = memory.whole_lines(size), 0, range(first, last + 1)
        for start, end in sorted({span for time in times for span in busy.get(time, ())}):
            if start - offset >= size:
                break
            offset = max(offset, end)
        for time in times:
            busy.setdefault(time, []).append((offset, offset + size))
        offsets[key], extent = offset, max(extent, offset + size)
    return offsets, extent
