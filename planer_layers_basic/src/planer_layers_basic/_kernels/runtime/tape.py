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
_View = tuple[int, Shape, Any, int, Shape]
"""The number of its base, and its shape, type, offset and strides."""
_EXTREMES = np.maximum, np.minimum  # which refuse `out` by position
_OUT_BY_POSITION = assign, einsum, np.ndarray.clip
_with_out = Tape().__call__
# Recordings of all sizes share these, which spares the garbage collector most of its work.
_picker = lru_cache(maxsize=4096)(itemgetter)


class Recording(Tape):
    """The calls of a task on these operands, each of which is the base of its own views.

    Arguments are positions in one table: from its start, constants and views of the scratch, and
    from its end, views of the operands.
    """

    def __init__(self, task: Task, operands: Sequence[Array]) -> None:
        self._functions: list[Callable[..., object]] = []
        self._pickers: list[Callable[[list[Any]], Any]] = []  # of each function's arguments
        self._table: list[Any] = []
        self._in_operands: list[_View] = []
        self._in_scratch: list[_View] = []  # with its position in place of a base
        self._scratch_size = 0
        self._seen: dict[int, int] = {}  # the position for each id
        self._alive: list[object] = []  # which keeps those ids in use
        self._bases = {id(x): (n, address_of(x)) for n, x in enumerate(operands) if x is not None}
        task(self)
        del self._seen, self._alive, self._bases
        self.memory = None

    def _reserve(self, count: int) -> Array:
        scratch = as_base(_scratch.reserve(count)[:count])
        self._scratch_size, self._bases[id(scratch)] = count, (-1, address_of(scratch))
        return scratch

    def __call__(self, function: Callable[..., object], *arguments: Any) -> None:
        seen, positions = self._seen, []
        is_ufunc = type(getattr(function, "func", function)) is np.ufunc
        for item in arguments:
            if is_ufunc and isinstance(item, float):  # which it would convert on every call
                item = _as_array(item, math.copysign(1, item))
            if (position := seen.get(id(item))) is None:
                position = seen[id(item)] = self._place(item)
            positions.append(position)
        if function in _EXTREMES or not (is_ufunc or function in _OUT_BY_POSITION):
            function = partial(_with_out, function)
        self._functions.append(function)
        self._pickers.append(_picker(*positions))

    def _place(self, item: Any) -> int:
        self._alive.append(item)
        if type(item) is np.ndarray:
            if found := self._bases.get(id(item.base)) or self._bases.get(id(item)):
                layout = item.shape, item.dtype, address_of(item) - found[1], item.strides
                if found[0] >= 0:
                    self._in_operands.insert(0, (found[0], *layout))
                    return -len(self._in_operands)
                self._in_scratch.append((len(self._table), *layout))
                item = None
            else:
                assert not item.flags.writeable, "a kernel made a copy that replay would not renew"
        self._table.append(item)
        return len(self._table) - 1

    def bound(self, operands: Sequence[Array], shifts: Sequence[int]) -> Callable[[], None]:
        """The task for these operands, so many bytes further on in each, on any thread."""
        views = [
            np.ndarray(shape, dtype, operands[n], offset + shifts[n], strides)
            for n, shape, dtype, offset, strides in self._in_operands
        ]
        return partial(self._replay, views)

    def _replay(self, views: list[Array]) -> None:
        if (table := _scratch.views.get(self)) is None:
            table, scratch = self._table.copy(), _scratch.reserve(self._scratch_size)
            for position, shape, dtype, offset, strides in self._in_scratch:
                table[position] = np.ndarray(shape, dtype, scratch, offset, strides)
            _scratch.views[self] = table
        table = table + views
        for function, pick in zip(self._functions, self._pickers):  # noqa: B905
            function(*pick(table))


@lru_cache(maxsize=256)
def _as_array(number: float, sign: float) -> Array:
    """The sign tells the two zeros apart."""
    return memory.constant(np.array(number, memory.FLOAT))
