"""Records the NumPy calls of a kernel once, and replays them on other arrays of the same shapes.

Threads compute at the same time only outside the interpreter, and one that finds the GIL taken
sleeps for as long as a whole NumPy call lasts. Replay leaves next to no Python between the calls.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory

TEMPORARY = 1 << 16  # the size of each of the two arrays that come before a task's scratch
_SECOND = TEMPORARY + 8 * memory.LINE  # where the second starts, so as not to alias the first
_SHORT_RUN = 512  # bytes that are quicker to copy as one item
_BRIEF = 1 << 16  # bytes that are quicker to clear than to give up the GIL for
_ZEROS = np.frombuffer(bytes(_BRIEF), np.uint8)
# NumPy asks for huge pages from 4 MB on. Only what is touched takes up memory.
_scratch = memory.PerThread(slack=2 * memory.HUGE_PAGE, alignment=memory.HUGE_PAGE)


def as_base(array: Array) -> Array:
    """A view that is the base of every view made from it, which tells whose views they are."""
    return np.asarray(memoryview(array))


class Tape:
    """Runs one task's calls. Every call writes to its last argument, as `out`."""

    memory: Array = None  # the task's scratch, once it has asked for some

    def scratch(self, *counts: int) -> list[Array]:
        """Flat buffers of these sizes, with any contents. A task asks once, before all else."""
        ends = [*itertools.accumulate(map(memory.whole_lines, counts), initial=2 * _SECOND)]
        self.memory = self._reserve(ends[-1])
        return [self.memory[start:end] for start, end in itertools.pairwise(ends)]

    def _reserve(self, count: int) -> Array:
        return _scratch.reserve(count)

    def temporary(self, shape: Shape, second: bool = False) -> Array:
        """One of two arrays of at most TEMPORARY values, which all tasks keep in the cache."""
        if self.memory is None:
            self.scratch()
        return np.ndarray(shape, memory.FLOAT, self.memory, second * _SECOND * memory.ITEM)

    def __call__(self, function: Callable[..., object], *arguments: Any) -> None:
        function(*arguments[:-1], out=arguments[-1])

    def copy(self, source: Array, out: Array) -> None:
        """Copies each short contiguous run as one item, so that NumPy loops over the runs."""
        axes, run = _shared_run(source, out)
        if out.itemsize < run <= _SHORT_RUN:
            source, out = _as_items(source, axes, run), _as_items(out, axes, run)
        self(assign, source, out)

    def clear(self, out: Array) -> None:
        """Clears a border as a few long items: NumPy then keeps the GIL, and risks no wait."""
        if out.nbytes > _BRIEF:
            self(assign, 0, out.view(np.uint8))
        elif out.size:
            axes, run = _shared_run(out)
            self(assign, _as_items(_ZEROS, 0, run), _as_items(out, axes, run))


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


def einsum(subscripts: str, first: Array, second: Array, out: Array) -> None:
    """`np.einsum` as a tape calls it, with the result last."""
    np.einsum(subscripts, first, second, out=out)


sums_of_products = getattr(np, "vecdot", partial(einsum, "...c,...c->..."))  # NumPy 1 lacks it


def assign(source: Any, out: Array) -> None:
    out[...] = source


Task = Callable[[Tape], None]
_Call = tuple[Callable[..., object], tuple[Any, ...]]
_EXTREMES = np.maximum, np.minimum


class _Recording(Tape):
    """Notes the calls, and makes none."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []

    def _reserve(self, count: int) -> Array:
        return as_base(_scratch.reserve(count)[:count])

    def __call__(self, function: Callable[..., object], *arguments: Any) -> None:
        if isinstance(function, np.ufunc):  # which would convert its numbers on every call
            arguments = tuple(_as_array(n) if isinstance(n, float) else n for n in arguments)
        self.calls.append((function, arguments))


def _as_array(number: float) -> Array:
    return memory.constant(np.array(number, memory.FLOAT))


class _View(NamedTuple):
    """Where a recorded argument is within the array that is its `base`."""

    base: int
    shape: Shape
    dtype: np.dtype[Any]
    offset: int
    strides: Shape

    def within(self, array: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, array, self.offset, self.strides)


class Replay:
    """A recorded task. Its table of arguments has constants, views of scratch, and of operands."""

    def __init__(self, task: Task, operands: Sequence[Array]) -> None:
        tape = _Recording()
        task(tape)
        self.size = 0 if tape.memory is None else len(tape.memory)
        bases = [*operands, tape.memory]
        numbers = {id(base): number for number, base in enumerate(bases) if base is not None}
        constants, in_scratch, in_operands = groups = [dict[int, Any]() for _ in range(3)]
        for item in (item for _, arguments in tape.calls for item in arguments):
            base = numbers.get(id(item), numbers.get(id(getattr(item, "base", None))))
            if base is None:
                may_change = isinstance(item, np.ndarray) and item.flags.writeable
                assert not may_change, "a kernel made a copy that replay would not renew"
                constants[id(item)] = item
            else:
                offset = memory.offset_in(bases[base], item)
                view = _View(base, item.shape, item.dtype, offset, item.strides)
                (in_scratch if base == len(operands) else in_operands)[id(item)] = view
        self.constants, self.in_scratch, self.in_operands = (list(g.values()) for g in groups)
        places = {key: place for place, key in enumerate(itertools.chain(*groups))}
        self.calls = [
            (function, itemgetter(*[places[id(item)] for item in arguments]))
            for function, arguments in tape.calls
        ]

    def with_own_scratch(self, views: list[Array]) -> list[_Call]:
        """Its calls for this thread, and for these views of the operands."""
        fixed = _scratch.views.get(self)
        if fixed is None:
            buffer = _scratch.reserve(self.size)
            own = [view.within(buffer) for view in self.in_scratch]
            fixed = _scratch.views[self] = self.constants + own
        table = fixed + views
        return [_quickest(function, pick(table)) for function, pick in self.calls]


def _quickest(function: Callable[..., object], arguments: tuple[Any, ...]) -> _Call:
    """Passes `out` by position where NumPy allows that."""
    if function is assign or (isinstance(function, np.ufunc) and function not in _EXTREMES):
        return function, arguments
    return partial(function, out=arguments[-1]), arguments[:-1]


class BoundReplay:
    """A recorded task, for operands that start where these arrays do."""

    def __init__(self, replay: Replay, operands: Sequence[Array]) -> None:
        self._replay = replay
        self._views = [view.within(operands[view.base]) for view in replay.in_operands]

    def __call__(self) -> None:
        calls = _scratch.views.get(self)
        if calls is None:
            calls = _scratch.views[self] = self._replay.with_own_scratch(self._views)
        for function, arguments in calls:
            function(*arguments)
