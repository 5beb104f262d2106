"""Records the NumPy calls of a kernel once, and replays them on other arrays of the same shapes.

Threads compute at the same time only outside the interpreter, and one that finds the GIL taken
sleeps for as long as a whole NumPy call lasts. Replay leaves next to no Python between the calls.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels import memory, team

_LONGEST_RECORDING = 2048  # tasks; a larger image is not worth the memory
_SHORT_RUN = 512  # bytes


class _Scratch(threading.local):
    """A thread's working memory, and the views into it that recorded tasks use."""

    def __init__(self) -> None:
        self.buffer = memory.empty((0,))
        self.views: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()

    def reserve(self, count: int) -> Array:
        if len(self.buffer) < count:
            self.views.clear()
            self.buffer = memory.empty((count,))
        return self.buffer


_scratch = _Scratch()


def _root(array: Array) -> Array:
    """A view that is the base of every view made from it, which tells whose views they are."""
    return np.asarray(memoryview(array))


class Tape:
    """Runs one task's calls. Every call writes to its last argument, as `out`."""

    def __init__(self) -> None:
        self.memory: Array = None

    def scratch(self, *counts: int) -> list[Array]:
        """Flat buffers of these sizes, with any contents. A task asks once."""
        sizes = [memory.whole_lines(count) for count in counts]
        self.memory = _root(_scratch.reserve(sum(sizes))[: sum(sizes)])
        return [self.memory[sum(sizes[:n]) :][:size] for n, size in enumerate(sizes)]

    def __call__(self, function: Callable[..., object], *arguments: Any) -> None:
        function(*arguments[:-1], out=arguments[-1])

    def copy(self, source: Array, out: Array) -> None:
        """Copies each short contiguous run as one item, so that NumPy loops over the runs."""
        run, axes = out.itemsize, out.ndim
        while axes and (
            out.shape[axes - 1] == 1 or source.strides[axes - 1] == out.strides[axes - 1] == run
        ):
            axes -= 1
            run *= out.shape[axes]
        if out.itemsize < run <= _SHORT_RUN:
            source, out = (
                memory.strided(x, x.shape[:axes], x.strides[:axes], f"V{run}")
                for x in (source, out)
            )
        self(_assign, source, out)

    def clear(self, out: Array) -> None:
        if out.size:
            self(_assign, 0, out.view(np.uint8))


def _assign(source: Any, out: Array) -> None:
    out[...] = source


Task = Callable[[Tape], None]


class _Recording(Tape):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

    def __call__(self, function: Callable[..., object], *arguments: Any) -> None:
        super().__call__(function, *arguments)
        self.calls.append((function, arguments))


class _Replay:
    """A recorded task. Its arguments are constants, views of scratch, and views of operands."""

    def __init__(self, task: Task, operands: Sequence[Array]) -> None:
        tape = _Recording()
        task(tape)
        self.size = 0 if tape.memory is None else len(tape.memory)
        roots = [*operands, tape.memory]
        slots = {id(root): slot for slot, root in enumerate(roots) if root is not None}
        self.constants: list[Any] = []
        self.in_scratch: list[Any] = []
        self.in_operands: list[Any] = []
        places = {}
        for item in (item for _, arguments in tape.calls for item in arguments):
            if id(item) in places:
                continue
            slot = slots.get(id(item), slots.get(id(getattr(item, "base", None))))
            kind, entry = 0, item
            if slot is not None:
                kind = 1 if slot == len(operands) else 2
                entry = (
                    item.shape,
                    item.dtype,
                    slot,
                    memory.offset_in(roots[slot], item),
                    item.strides,
                )
            elif isinstance(item, np.ndarray):
                assert not item.flags.writeable, "a kernel made a copy that replay would not renew"
            entries = (self.constants, self.in_scratch, self.in_operands)[kind]
            places[id(item)] = kind, len(entries)
            entries.append(entry)
        starts = 0, len(self.constants), len(self.constants) + len(self.in_scratch)
        self.calls = []
        for function, arguments in tape.calls:
            *inputs, out = (
                starts[kind] + n for kind, n in map(places.__getitem__, map(id, arguments))
            )
            pick = (
                itemgetter(*inputs)
                if len(inputs) > 1
                else itemgetter(slice(inputs[0], inputs[0] + 1))
            )
            self.calls.append((function, pick, out))

    def run(self, operands: Sequence[Array]) -> None:
        fixed = _scratch.views.get(self)
        if fixed is None:
            buffer = _scratch.reserve(self.size)
            views = [np.ndarray(s, t, buffer, at, steps) for s, t, _, at, steps in self.in_scratch]
            fixed = _scratch.views[self] = self.constants + views
        table = fixed + [
            np.ndarray(s, t, operands[slot], at, steps)
            for s, t, slot, at, steps in self.in_operands
        ]
        for function, pick, out in self.calls:
            function(*pick(table), out=table[out])


class Program:
    """Stages of tasks: a stage's tasks run on threads, and it ends before the next begins."""

    def __init__(self, build: Callable[[list[Array]], list[list[Task]]]) -> None:
        self._build = build
        self._used = False
        self._stages: list[list[_Replay]] | None = None

    def run(self, operands: list[Array]) -> None:
        """Operands are contiguous float32 arrays, of the same shapes each time."""
        if self._stages is not None:
            for replays in self._stages:
                team.run(lambda replay: replay.run(operands), replays)
            return
        roots = [_root(operand) for operand in operands]
        stages = self._build(roots)
        # Not on first use: a script that runs its model once should not pay for recording.
        if self._used and sum(map(len, stages)) <= _LONGEST_RECORDING:
            self._stages = [_record(tasks, roots) for tasks in stages]
        else:
            for tasks in stages:
                team.run(lambda task: task(Tape()), tasks)
        self._used = True


def _record(tasks: list[Task], roots: list[Array]) -> list[_Replay]:
    replays: dict[Task, _Replay] = {}
    team.run(lambda task: replays.setdefault(task, _Replay(task, roots)), tasks)
    return [replays[task] for task in tasks]
