"""Records the NumPy calls of a kernel once, and replays them on other arrays of the same shapes.

Threads compute at the same time only outside the interpreter, and one that finds the GIL taken
sleeps for as long as a whole NumPy call lasts. Replay leaves next to no Python between the calls.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.memory import address_of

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
_View = tuple[int, int, Shape, Any, int, Shape]
"""Its position in a table, the number of its base, and its shape, type, offset and strides."""
_EXTREMES = np.maximum, np.minimum  # which refuse `out` by position


class _Recording(Tape):
    """Notes the calls, and makes none. Their arguments are positions in one table."""

    def __init__(self, operands: Sequence[Array]) -> None:
        self.calls: list[tuple[Callable[..., object], bool, Callable[..., Any]]] = []
        self.table: list[Any] = []
        self.in_operands: list[_View] = []
        self.in_scratch: list[_View] = []
        self._positions: dict[int, int] = {}
        self._bases = {
            id(x): (self.in_operands, number, address_of(x))
            for number, x in enumerate(operands)
            if x is not None
        }

    def _reserve(self, count: int) -> Array:
        scratch = as_base(_scratch.reserve(count)[:count])
        self._bases[id(scratch)] = self.in_scratch, 0, address_of(scratch)
        return scratch

    def __call__(self, function: Callable[..., object], *arguments: Any) -> None:
        table, is_ufunc, chosen = self.table, type(function) is np.ufunc, []
        for item in arguments:
            if is_ufunc and isinstance(item, float):  # which it would convert on every call
                item = _as_array(item, math.copysign(1, item))
            chosen.append(position := self._positions.setdefault(id(item), len(table)))
            if position < len(table):
                continue
            table.append(item)
            if type(item) is not np.ndarray:
                continue
            if found := self._bases.get(id(item.base)) or self._bases.get(id(item)):
                views, base, start = found
                offset = address_of(item) - start
                views.append((position, base, item.shape, item.dtype, offset, item.strides))
            else:
                assert not item.flags.writeable, "a kernel made a copy that replay would not renew"
        by_position = function is assign or (is_ufunc and function not in _EXTREMES)
        self.calls.append((function, by_position, itemgetter(*chosen)))


@lru_cache(maxsize=256)
def _as_array(number: float, sign: float) -> Array:
    """The sign tells the two zeros apart."""
    return memory.constant(np.array(number, memory.FLOAT))


class Replay:
    """A task that is recorded on these operands, each of which is the base of its own views."""

    def __init__(self, task: Task, operands: Sequence[Array]) -> None:
        task(tape := _Recording(operands))
        self.calls, self.table = tape.calls, tape.table
        self.in_operands, self.in_scratch = tape.in_operands, tape.in_scratch
        self.scratch_size = 0 if tape.memory is None else len(tape.memory)
        for view in *self.in_operands, *self.in_scratch:  # which would keep their memory
            self.table[view[0]] = None


def _filled(table: list[Any], views: Sequence[_View], bases: Sequence[Array]) -> list[Any]:
    table = table.copy()
    for position, base, shape, dtype, offset, strides in views:
        table[position] = np.ndarray(shape, dtype, bases[base], offset, strides)
    return table


class BoundReplay:
    """A recorded task, for these operands and the scratch of whichever thread runs it."""

    def __init__(self, replay: Replay, operands: Sequence[Array]) -> None:
        self._replay, self._table = replay, _filled(replay.table, replay.in_operands, operands)

    def __call__(self) -> None:
        if (calls := _scratch.views.get(self)) is None:
            replay = self._replay
            table = _filled(self._table, replay.in_scratch, [_scratch.reserve(replay.scratch_size)])
            calls = _scratch.views[self] = [
                (function, pick(table)) if by_position else _with_out(function, pick(table))
                for function, by_position, pick in replay.calls
            ]
        for function, arguments in calls:
            function(*arguments)


def _with_out(function: Callable[..., object], arguments: Sequence[Any]) -> tuple[Any, Any]:
    return partial(function, out=arguments[-1]), arguments[:-1]
