"""Runs a series of kernels, with their intermediate values at fixed places in an arena.

A call then allocates nothing but its results, makes next to no views, and wakes the threads once.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from planer_core import Array
from planer_layers_basic._kernels.runtime import memory, workers
from planer_layers_basic._kernels.runtime.kernel import NO_WEIGHTS, Kernel, Operands, Packed

_LARGEST_KEPT = 1 << 26  # a larger arena is given back after its call
_arena = memory.PerThread()  # all nets share it; its views are the bound stages of each schedule


class Launch(NamedTuple):
    """A kernel in a schedule, with the numbers of the values that it reads."""

    kernel: Kernel
    reads: Sequence[int]
    weights: Packed = NO_WEIGHTS


class _Buffer(NamedTuple):
    """A part of the arena that is in use from one launch to another."""

    first: int
    last: int
    size: int


class Schedule:
    """Values are numbered from 0: first the `inputs`, and then the result of each launch."""

    def __init__(self, launches: Sequence[Launch], inputs: int, results: Sequence[int]) -> None:
        self._launches, self._inputs, self._results = launches, inputs, results
        self._shapes = {value: each.kernel.shape for value, each in enumerate(launches, inputs)}
        last_use = {value: time for time, each in enumerate(launches) for value in each.reads}
        buffers: dict[Hashable, _Buffer] = {}
        self._carried_from: list[int] = []
        for time, (kernel, _, _) in enumerate(launches):
            since = self._carried_from[-1] if kernel.continues else time
            self._carried_from.append(since)
            buffers["carryover", since] = _Buffer(since, time, kernel.carryover_size)
            start = time - kernel.starts_early
            buffers["workspace", time] = _Buffer(start, time, kernel.workspace_size)
            if (value := inputs + time) not in results:
                buffers[value] = _Buffer(time, last_use[value], math.prod(kernel.shape))
        self._offsets, self._size = _place(buffers)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The results for contiguous, channels-last float32 inputs."""
        results = [memory.empty(self._shapes[value]) for value in self._results]
        outside = dict(enumerate(inputs)) | dict(zip(self._results, results, strict=True))
        kept = self._size <= _LARGEST_KEPT
        arena = _arena.reserve(self._size) if kept else memory.empty((self._size,))
        bound: dict[int, workers.Stages] = _arena.views.setdefault(self, {}) if kept else {}
        stages: list[workers.Stage] = []
        for time, (kernel, reads, _) in enumerate(self._launches):
            own = bound.get(time)
            if own is None:
                lasting = kept and outside.keys().isdisjoint([*reads, self._inputs + time])
                own = kernel.bind(self._operands(time, arena, outside), lasting)
                if lasting and kernel.replays is not None:
                    bound[time] = own
            if kernel.starts_early and stages:
                # In the middle, where the threads meet: small tasks even out their finish.
                before, (early, *own) = stages.pop(), own
                middle = len(before) // 2
                stages.append([*before[:middle], *early, *before[middle:]])
            stages += own
        workers.run_stages(stages)
        return results

    def _operands(self, time: int, arena: Array, outside: dict[int, Array]) -> Operands:
        def placed(key: Hashable, *shape: int) -> Array:
            return memory.shaped(arena[self._offsets[key] :], *shape)

        kernel, reads, packed = self._launches[time]
        values = [*reads, self._inputs + time]
        *given, out = (outside[v] if v in outside else placed(v, *self._shapes[v]) for v in values)
        cut = len(given) - kernel.step_input_count
        workspace = placed(("workspace", time), kernel.workspace_size)
        carryover = placed(("carryover", self._carried_from[time]), kernel.carryover_size)
        inputs, step_inputs = given[:cut], given[cut:]
        return Operands(inputs, step_inputs, out, packed.weight, packed.bias, workspace, carryover)


def _place(buffers: dict[Hashable, _Buffer]) -> tuple[dict[Hashable, int], int]:
    """The offset of each buffer, and the size of the arena. The largest are placed first."""
    busy: dict[int, list[tuple[int, int]]] = {}
    offsets, extent = {}, 0
    for key, (first, last, size) in sorted(buffers.items(), key=lambda item: -item[1].size):
        size, offset, times = memory.whole_lines(size), 0, range(first, last + 1)
        for start, end in sorted({span for time in times for span in busy.get(time, ())}):
            if start - offset >= size:
                break
            offset = max(offset, end)
        for time in times:
            busy.setdefault(time, []).append((offset, offset + size))
        offsets[key], extent = offset, max(extent, offset + size)
    return offsets, extent
