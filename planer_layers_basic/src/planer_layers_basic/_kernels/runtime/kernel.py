"""What every kernel offers, the arrays that it is given, and how it is launched."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime.bands import Band, Shares, bands, length, shares
from planer_layers_basic._kernels.runtime.memory import FLOAT, empty
from planer_layers_basic._kernels.runtime.tape import Recording, Tape, Task, as_base
from planer_layers_basic._kernels.runtime.workers import Stages, run_stages

_LONGEST_RECORDING = 2048  # tasks; a larger image is not worth the memory
_OFTEN = 16  # equal layers, for which recording pays even within one call

Layout = tuple[Shape, int, Shape]
"""An operand's shape, and in bytes its offset and its strides."""
_Replay = tuple[Recording, tuple[int, ...]]  # with the shift of each operand


@dataclass(eq=False)
class Packed:
    """A layer's weights as contiguous arrays, laid out for one kind of kernel."""

    weight: Array = None
    bias: Array = None


NO_WEIGHTS = Packed()


class Operands(NamedTuple):
    """The float32 arrays of one run of a kernel. Those it has no use for are None."""

    inputs: list[Array]
    step_inputs: list[Array]  # one for each step that takes an array, broadcast to the result
    out: Array
    weight: Array  # as the kernel packed them
    bias: Array
    workspace: Array  # for one stage to pass values to the next
    carryover: Array  # for one kernel to pass values to the next, apart from its result

    @property
    def x(self) -> Array:
        """The input of a kernel that has only one."""
        (only,) = self.inputs
        return only


class Kernel(ABC):
    """One algorithm, set up for one shape. It holds no weights, so equal layers can share it."""

    step_input_count = workspace_size = carryover_size = 0
    continues = False
    """Whether its carryover is that of the last kernel that had one."""
    starts_early = False
    """Whether its first stage reads only weights, and so can overlap the kernel before it."""
    shares: Shares | None = None
    """Only a kernel of one stage has them."""
    alike: Sequence[Band] = ()
    """Each task's band, if the task touches only that band of each operand, wherever it lies.

    Bands of one shape then share a recording.
    """

    @abstractmethod
    def stages(self, io: Operands) -> list[list[Task]]:
        """The tasks that fill `io.out`."""

    def run(self, x: Array, shape: Shape, weights: Packed = NO_WEIGHTS) -> Array:
        """Its result of this shape for a single input, outside any schedule."""
        out, workspace = empty(shape), empty((self.workspace_size,))
        io = Operands([x], [], out, weights.weight, weights.bias, workspace, None)
        run_stages(_direct(self.stages(io)))
        return out


class Banded(Kernel):
    """A kernel of one stage, with a task for each of its `bands`."""

    bands: Sequence[Band]

    def divide(self, shape: Shape, largest: int, threads: int, pixelwise: bool = False) -> None:
        """Set the `bands` and `shares`, for the leading axes of the result that have this shape."""
        self.bands = bands(shape, largest, threads)
        self.shares = shares(shape, self.bands, threads, pixelwise)

    @abstractmethod
    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        """Fill one band of `io.out`."""

    def stages(self, io: Operands) -> list[list[Task]]:
        return [[partial(self.compute, io, band) for band in self.bands]]


class Launcher:
    """A kernel whose inputs and result have these layouts. Equal layers share its recordings."""

    def __init__(self, kernel: Kernel, layouts: Sequence[Layout], threads: int) -> None:
        self.kernel, self.layouts, self._threads = kernel, layouts, threads
        self._replays: dict[tuple[bool, bool], list[list[_Replay]]] = {}
        self._direct_runs, self._recurs = 0, False

    def bind(self, buffers: list[Array], weights: Packed, again: bool) -> tuple[Stages, bool]:
        """The stages, ready to run, and whether they are recorded.

        There is a buffer for each layout, and then any workspace and carryover. A recording pays
        if the schedule runs `again`, and at once where each thread has a single task: threads that
        start together would only queue for the GIL.
        """
        arrays = [*buffers, weights.weight, weights.bias]
        key = weights.weight is None, weights.bias is None
        self._recurs |= again or self._direct_runs >= _OFTEN
        if (replays := self._replays.get(key)) is None:
            bases = [None if array is None else as_base(array) for array in arrays]
            stages = self._stages(bases)
            counts = list(map(len, stages))
            pays = self._recurs or 1 < max(counts) <= self._threads
            if not pays or sum(counts) > _LONGEST_RECORDING:
                self._direct_runs += 1
                return _direct(stages), False
            self._replays[key] = replays = [self._recorded(tasks, bases) for tasks in stages]
        return [[r.bound(arrays, at) for r, at in stage] for stage in replays], True

    def forget(self) -> None:
        """Drop the recordings that were made for a single call."""
        if not self._recurs:
            self._replays.clear()

    def _recorded(self, tasks: list[Task], bases: list[Array]) -> list[_Replay]:
        unmoved = (0,) * len(bases)
        if not self.kernel.alike:
            return [(Recording(task, bases), unmoved) for task in tasks]
        replays, firsts = [], dict[Shape, tuple[Recording, Band]]()
        for task, band in zip(tasks, self.kernel.alike, strict=True):
            if (shape := tuple(map(length, band))) in firsts:
                recording, first = firsts[shape]
                moves = [a.start - b.start for a, b in zip(band, first, strict=True)]
                shifts = [sum(map(operator.mul, moves, strides)) for *_, strides in self.layouts]
                replays.append((recording, (*shifts, 0, 0)))  # the weights stay
            else:
                firsts[shape] = Recording(task, bases), band
                replays.append((firsts[shape][0], unmoved))
        return replays

    def _stages(self, arrays: list[Array]) -> list[list[Task]]:
        *reads, out = [
            np.ndarray(shape, FLOAT, buffer, offset, strides)
            for (shape, offset, strides), buffer in zip(self.layouts, arrays, strict=False)
        ]
        cut, rest = len(reads) - self.kernel.step_input_count, arrays[len(self.layouts) :]
        workspace = rest[0] if self.kernel.workspace_size else None
        carryover = rest[-3] if self.kernel.carryover_size else None
        io = Operands(reads[:cut], reads[cut:], out, rest[-2], rest[-1], workspace, carryover)
        return self.kernel.stages(io)


class Launchers(dict[int, Launcher]):
    """Of the kernel `make(*arguments, threads)`, by the number of threads, made when asked for."""

    def __init__(self, make: Callable[..., Kernel], arguments: Any, layouts: Any) -> None:
        self._make, self._layouts = partial(make, *arguments), layouts

    def __missing__(self, threads: int) -> Launcher:
        return self.setdefault(threads, Launcher(self._make(threads), self._layouts, threads))


def _direct(stages: list[list[Task]]) -> Stages:
    # Each task makes its own tape, which would otherwise hold on to scratch that has been replaced.
    return [[lambda task=task: task(Tape()) for task in tasks] for tasks in stages]
