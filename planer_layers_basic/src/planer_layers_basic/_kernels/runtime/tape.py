"""Records the NumPy calls of a kernel once, and replays them on other arrays of the same shapes.

Threads compute at the same time only outside the interpreter, and one that finds the GIL taken
sleeps for as long as a whole NumPy call lasts. Replay leaves next to no Python between the calls.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory, team

_LONGEST_RECORDING = 2048  # tasks; a larger image is not worth the memory
TEMPORARY = 96 << 10  # values
_SHORT_RUN = 512  # bytes
_BRIEF = 1 << 16  # bytes
_ZEROS = np.frombuffer(bytes(_BRIEF), np.uint8)


class _Scratch(threading.local):
    """A thread's working memory, and the views into it that recorded tasks use."""

    def __init__(self) -> None:
        self.buffer = memory.empty((0,))
        self.views: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()

    def reserve(self, count: int) -> Array:
        if len(self.buffer) < count:
            self.views.clear()
            # NumPy asks for huge pages from 4 MB on. Only what is touched takes up memory.
            self.buffer = memory.empty((count + 2 * memory.HUGE_PAGE,), memory.HUGE_PAGE)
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
        sizes = [memory.whole_lines(count) for count in (*counts, 2 * TEMPORARY)]
        self.memory = _root(_scratch.reserve(sum(sizes))[: sum(sizes)])
        return [self.memory[sum(sizes[:n]) :][:size] for n, size in enumerate(sizes[:-1])]

    def temporaries(self, shape: Shape) -> list[Array]:
        """Two arrays of at most TEMPORARY values, apart from the task's scratch."""
        return [memory.shaped(self.memory[-n * TEMPORARY :], *shape) for n in (1, 2)]

    def __call__(self, function: Callable[..., object], *arguments: Any) -> None:
        function(*arguments[:-1], out=arguments[-1])

    def copy(self, source: Array, out: Array) -> None:
        """Copies each short contiguous run as one item, so that NumPy loops over the runs."""
        axes, run = _shared_run(source, out)
        if out.itemsize < run <= _SHORT_RUN:
            source, out = _as_items(source, axes, run), _as_items(out, axes, run)
        self(_assign, source, out)

    def clear(self, out: Array) -> None:
        """Clears a border as a few long items: NumPy then keeps the GIL, and risks no wait."""
        if out.nbytes > _BRIEF:
            self(_assign, 0, out.view(np.uint8))
        elif out.size:
            axes, run = _shared_run(out)
            self(_assign, _as_items(_ZEROS, 0, run), _as_items(out, axes, run))


def _shared_run(*arrays: Array) -> tuple[int, int]:
    """How many axes precede the part that is contiguous in all the arrays, and its bytes."""
    shape, run = arrays[0].shape, arrays[0].itemsize
    axes = len(shape)
    while axes and (shape[axes - 1] == 1 or all(x.strides[axes - 1] == run for x in arrays)):
        axes -= 1
        run *= shape[axes]
    return axes, run


def _as_items(x: Array, axes: int, run: int) -> Array:
    return memory.strided(x, x.shape[:axes], x.strides[:axes], f"V{run}")


def _assign(source: Any, out: Array) -> None:
    out[...] = source


Task = Callable[[Tape], None]


class _Recording(Tape):
    """Notes the calls, and makes none."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

    def __call__(self, function: Callable[..., object], *arguments: Any) -> None:
        self.calls.append((function, arguments))


class _Replay:
    """A recorded task. Its table of arguments has constants, views of scratch, and of operands."""

    def __init__(self, task: Task, operands: Sequence[Array]) -> None:
        tape = _Recording()
        task(tape)
        self.size = 0 if tape.memory is None else len(tape.memory)
        roots = [*operands, tape.memory]
        slots = {id(root): slot for slot, root in enumerate(roots) if root is not None}
        groups: tuple[dict[int, Any], ...] = {}, {}, {}
        for item in (item for _, arguments in tape.calls for item in arguments):
            slot = slots.get(id(item), slots.get(id(getattr(item, "base", None))))
            if slot is None:
                renewable = isinstance(item, np.ndarray) and item.flags.writeable
                assert not renewable, "a kernel made a copy that replay would not renew"
                groups[0][id(item)] = item
            else:
                view = (
                    item.shape,
                    item.dtype,
                    slot,
                    memory.offset_in(roots[slot], item),
                    item.strides,
                )
                groups[1 if slot == len(operands) else 2][id(item)] = view
        self.constants, self.in_scratch, self.in_operands = (list(g.values()) for g in groups)
        places = {key: place for place, key in enumerate(itertools.chain(*groups))}
        self.calls = []
        for function, arguments in tape.calls:
            first, *others, out = (places[id(item)] for item in arguments)
            pick = itemgetter(first, *others) if others else itemgetter(slice(first, first + 1))
            self.calls.append((function, pick, out))

    def views(self, operands: Sequence[Array]) -> list[Array]:
        return [np.ndarray(s, t, operands[n], at, steps) for s, t, n, at, steps in self.in_operands]

    def run(self, views: list[Array]) -> None:
        fixed = _scratch.views.get(self)
        if fixed is None:
            buffer = _scratch.reserve(self.size)
            own = [np.ndarray(s, t, buffer, at, steps) for s, t, _, at, steps in self.in_scratch]
            fixed = _scratch.views[self] = self.constants + own
        table = fixed + views
        for function, pick, out in self.calls:
            function(*pick(table), out=table[out])

    def run_on(self, operands: Sequence[Array]) -> None:
        self.run(self.views(operands))


class Program:
    """Gives the stages of a kernel for its operands: contiguous float32 arrays of fixed shapes."""

    def __init__(self, build: Callable[[list[Array]], list[list[Task]]]) -> None:
        self._build = build
        self._worth_recording = False
        self._replays: list[list[_Replay]] | None = None

    @property
    def recorded(self) -> bool:
        return self._replays is not None

    def stages(self, operands: list[Array], lasting: bool) -> team.Stages:
        """`lasting` stages will run many times, so their views are made at once."""
        if self._replays is None:
            roots = [_root(operand) for operand in operands]
            stages = self._build(roots)
            # Not on first use: a script that runs its model once should not pay for recording.
            if not self._worth_recording:
                self._worth_recording = sum(map(len, stages)) <= _LONGEST_RECORDING
                return [[partial(_run_directly, task) for task in tasks] for tasks in stages]
            self._replays = [[_Replay(task, roots) for task in tasks] for tasks in stages]
        if lasting:
            return [[partial(r.run, r.views(operands)) for r in stage] for stage in self._replays]
        return [[partial(r.run_on, operands) for r in stage] for stage in self._replays]


def _run_directly(task: Task) -> None:
    task(Tape())
