"""What every kernel offers, and the arrays that it is given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from planer_core import Array, Shape, map_leaves
from planer_layers_basic._kernels.runtime.bands import Band
from planer_layers_basic._kernels.runtime.tape import Replay, Tape, Task, as_base
from planer_layers_basic._kernels.runtime.workers import Stages

_LONGEST_RECORDING = 2048  # tasks; a larger image is not worth the memory


@dataclass(eq=False)
class Packed:
    """A layer's weights, laid out for one kind of kernel."""

    weight: Array
    bias: Array


NO_WEIGHTS = Packed(np.empty(0, np.float32), np.empty(0, np.float32))


class Operands(NamedTuple):
    """The contiguous float32 arrays of one run of a kernel. Those it has no use for are empty."""

    inputs: list[Array]
    step_inputs: list[Array]  # one for each step that takes an array, such as a residual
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

    def arrays(self) -> list[Array]:
        inputs, step_inputs, *others = self
        return [*inputs, *step_inputs, *others]


class Kernel(ABC):
    shape: Shape
    """Of the result."""
    step_input_count = workspace_size = carryover_size = 0
    continues = False
    """Whether its carryover is that of the kernel before it."""
    starts_early = False
    """Whether its first stage reads only weights, and so can overlap the kernel before it."""
    replays: list[list[Replay]] | None = None
    """Its stages, once they are recorded."""
    _worth_recording = False

    @abstractmethod
    def stages(self, io: Operands) -> list[list[Task]]:
        """The tasks that fill `io.out`."""

    def bind(self, io: Operands, lasting: bool) -> Stages:
        """The stages, ready to run. `lasting` ones will run often, so their views are made now."""
        if self.replays is None:
            bases = map_leaves(io, np.ndarray, as_base)
            stages = self.stages(bases)
            # Not on first use: a script that runs its model once should not pay for recording.
            if not self._worth_recording:
                self._worth_recording = sum(map(len, stages)) <= _LONGEST_RECORDING
                return [[partial(_run_directly, task) for task in tasks] for tasks in stages]
            self.replays = [[Replay(task, bases.arrays()) for task in tasks] for tasks in stages]
        arrays = io.arrays()
        if lasting:
            return [[partial(r.run, r.views(arrays)) for r in stage] for stage in self.replays]
        return [[partial(r.run_on, arrays) for r in stage] for stage in self.replays]


class Banded(Kernel):
    """A kernel of one stage, with a task for each of its `bands`."""

    bands: Sequence[Band]

    @abstractmethod
    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        """Fill one band of `io.out`."""

    def stages(self, io: Operands) -> list[list[Task]]:
        return [[partial(self.compute, io, band) for band in self.bands]]


def _run_directly(task: Task) -> None:
    task(Tape())
