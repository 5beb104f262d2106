"""What every kernel offers, and the arrays that it is given."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime.bands import Band, Lanes, bands, lanes
from planer_layers_basic._kernels.runtime.memory import FLOAT
from planer_layers_basic._kernels.runtime.places import Place
from planer_layers_basic._kernels.runtime.tape import BoundReplay, Replay, Tape, Task, as_base
from planer_layers_basic._kernels.runtime.workers import Stages

_LONGEST_RECORDING = 2048  # tasks; a larger image is not worth the memory
_OFTEN = 16  # equal layers, for which recording pays even within one call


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
    """It holds no weights, so equal layers can share it, and its recordings."""

    shape: Shape
    """Of the result."""
    step_input_count = workspace_size = carryover_size = 0
    continues = False
    """Whether its carryover is that of the last kernel that had one."""
    starts_early = False
    """Whether its first stage reads only weights, and so can overlap the kernel before it."""
    lanes: Lanes | None = None
    """Only a kernel of one stage has them."""
    _replays: tuple[object, list[list[Replay]]] | None = None
    _task_count = _direct_runs = 0

    @abstractmethod
    def stages(self, io: Operands) -> list[list[Task]]:
        """The tasks that fill `io.out`."""

    def bind(
        self, buffers: list[Array], places: Sequence[Place], weights: Packed, again: bool
    ) -> tuple[Stages, bool]:
        """The stages, ready to run, and whether they are recorded.

        The places are the inputs, the result, and any workspace and carryover. Each starts where
        its buffer does. Unless the schedule runs `again`, recording is seldom worth its time.
        """
        arrays = [*buffers, weights.weight, weights.bias]
        worth_recording = again or self._direct_runs >= _OFTEN
        if not worth_recording or self._task_count > _LONGEST_RECORDING:
            stages = self.stages(self._operands(arrays, places))
            self._task_count, self._direct_runs = sum(map(len, stages)), self._direct_runs + 1
            return [[partial(_run_directly, task) for task in tasks] for tasks in stages], False
        layouts = [place[1:3] for place in places], weights.weight is None, weights.bias is None
        known, replays = self._replays or (None, [])
        if known != layouts:
            bases = [None if array is None else as_base(array) for array in arrays]
            stages = self.stages(self._operands(bases, places))
            replays = [[Replay(task, bases) for task in tasks] for tasks in stages]
            self._replays = layouts, replays
        return [[BoundReplay(r, arrays) for r in stage] for stage in replays], True

    def _operands(self, arrays: list[Array], places: Sequence[Place]) -> Operands:
        views = [
            np.ndarray(place.shape, FLOAT, buffer, 0, place.strides)
            for buffer, place in zip(arrays, places, strict=False)
        ]
        carryover = views.pop() if self.carryover_size else None
        workspace = views.pop() if self.workspace_size else None
        out, cut = views.pop(), len(views) - self.step_input_count
        return Operands(views[:cut], views[cut:], out, arrays[-2], arrays[-1], workspace, carryover)


class Banded(Kernel):
    """A kernel of one stage, with a task for each of its `bands`."""

    bands: Sequence[Band]

    def divide(self, shape: Shape, largest: int, threads: int, pixelwise: bool = False) -> None:
        """Set the `bands` and `lanes`, for the leading axes of the result that have this shape."""
        self.bands = bands(shape, largest, threads)
        self.lanes = lanes(shape, self.bands, threads, pixelwise)

    @abstractmethod
    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        """Fill one band of `io.out`."""

    def stages(self, io: Operands) -> list[list[Task]]:
        return [[partial(self.compute, io, band) for band in self.bands]]


def _run_directly(task: Task) -> None:
    task(Tape())


_K = TypeVar("_K", bound=Kernel)
_in_use = weakref.WeakValueDictionary[Hashable, Any]()


def shared(make: Callable[..., _K], *arguments: Hashable) -> _K:
    """`make(*arguments)`, or the same kernel as long as any plan still uses it."""
    key = make, arguments
    kernel: _K = _in_use.get(key) or _in_use.setdefault(key, make(*arguments))
    return kernel
