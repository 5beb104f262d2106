"""Global average pooling, as products with a row of weights."""

from __future__ import annotations

import functools
import math

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import split
from planer_layers_basic._kernels.runtime.schedule import Operation
from planer_layers_basic._kernels.runtime.tape import Program, Tape, Task

_RUN = 512  # pixels; a longer sum in float32 would lose digits
_BAND = 4 * memory.CACHED


class Averaging(Operation):
    """Sums runs of pixels on the threads, and then their sums in float64."""

    def __init__(self, shape: Shape, threads: int) -> None:
        batch, channels, pixels = *shape[:2], math.prod(shape[2:])
        self.shape = batch, *[1] * len(shape[2:]), channels
        self.constants = [np.full(min(pixels, _RUN), 1 / pixels, np.float32)]
        self._runs = -(-pixels // _RUN)
        self.workspace = batch * self._runs * channels if self._runs > 1 else 0
        threads = threads if math.prod(shape) > _BAND else 1
        self._parts = split(self._runs, _BAND // (batch * channels * _RUN), threads)
        self.program = Program(self._stages)

    def _stages(self, operands: list[Array]) -> list[list[Task]]:
        x, out, workspace, _, weights = operands
        batch, *_, channels = self.shape
        x, out = x.reshape(batch, -1, channels), out.reshape(batch, channels)
        sums = (workspace if self.workspace else out).reshape(batch, self._runs, channels)

        def sum_runs(part: slice, tape: Tape) -> None:
            pixels = x[:, part.start * _RUN : part.stop * _RUN]
            whole, rest = divmod(pixels.shape[1], _RUN)
            if whole:
                tape(
                    np.matmul, weights, memory.split_axis(pixels, 1, _RUN), sums[:, part][:, :whole]
                )
            if rest:
                tape(np.matmul, weights[:rest], pixels[:, -rest:], sums[:, part.stop - 1])

        stages: list[list[Task]] = [[functools.partial(sum_runs, part) for part in self._parts]]
        if self.workspace:
            stages.append([lambda tape: tape(np.add.reduce, sums, 1, np.float64, out)])
        return stages
