"""Turns an image of planes, as users give it, into the kernels' channels-last layout."""

from __future__ import annotations

import functools
import math

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.schedule import Operation
from planer_layers_basic._kernels.runtime.tape import Program, Tape, Task


class Interleaving(Operation):
    """As the first step of a job, it fills the time that the threads take to wake."""

    def __init__(self, shape: Shape, threads: int) -> None:
        self.shape = shape[0], *shape[2:], shape[1]
        self._threads = threads if math.prod(shape) > memory.CACHED else 1
        self.program = Program(self._stages)

    def _stages(self, operands: list[Array]) -> list[list[Task]]:
        planes, out = memory.channels_at_end(operands[0]), operands[1]

        def copy(box: tuple[slice, ...], tape: Tape) -> None:
            for part in memory.quick_to_copy(box, self.shape[-1]):
                tape.copy(planes[part], out[part])

        return [[functools.partial(copy, b) for b in memory.copy_bands(self.shape, self._threads)]]
