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
from planer_layers_basic._kernels.runtime.tape import Replay, Tape, Task, as_base
from planer_layers_basic._kernels.runtime.workers import Stages

_LONGEST_RECORDING = 2048  # tasks; a larger image is not worth the memory
_OFTEN = 16  # equal layers, for which recording pays even within one call

NOTHING = np.empty(0, FLOAT)
Layouts = tuple[tuple[Shape, Shape], ...]  # the shape and strides of each operand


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
    _replays: tuple[Layouts, list[list[Replay]]] | None = None
    _task_count = _direct_runs = 0

    @abstractmethod
    def stages(self, io: Operands) -> list[list[Task]]:
        """The tasks that fill `io.out`."""

    def bind(self, buffers: list[Array], layouts: Layouts, again: bool) -> tuple[Stages, bool]:
        """The stages for operands that start where these buffers do, and if they are recorded.

        They are not unless the schedule runs `again`: a size seen once should not pay for that.
        """
        known, replays = self._replays or (None, [])
        if known != layouts:
            worth_it = again or self._direct_runs >= _OFTEN
            if not worth_it or self._task_count > _LONGEST_RECORDING:
                stages = self.stages(self._operands(buffers, layouts))
                self._task_count, self._direct_runs = sum(map(len, stages)), self._direct_runs + 1
                return [[partial(_run_directly, task) for task in s] for s in stages], False
            bases = [as_base(buffer) for buffer in buffers]
            stages = self.stages(self._operands(bases, layouts))
            replays = [[Replay(task, bases) for task in tasks] for tasks in stages]
            self._replays = layouts, replays
        return [[partial(r.run, r.views(buffers)) for r in stage] for stage in replays], True

    def _operands(self, buffers: list[Array], layouts: Layouts) -> Operands:
        *given, out, weight, bias, workspace, carryover = [
            np.ndarray(shape, FLOAT, buffer, 0, strides) if buffer.size else None
            for buffer, (shape, strides) in zip(buffers, layouts, strict=True)
        ]
        cut = len(given) - self.step_input_count
        return Operands(given[:cut], given[cut:], out, weight, bias, workspace, carryover)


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
