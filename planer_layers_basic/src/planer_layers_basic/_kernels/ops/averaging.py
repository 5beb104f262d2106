"""Global average pooling, as products with a row of weights."""

from __future__ import annotations

import functools
import math

import numpy as np

from planer_core import Shape
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import split
from planer_layers_basic._kernels.runtime.kernel import Kernel, Operands
from planer_layers_basic._kernels.runtime.tape import Tape, Task

_RUN = 512  # pixels; a longer sum in float32 would lose digits
_BAND = 4 * memory.CACHED


class Averaging(Kernel):
    """Sums runs of pixels on the threads, and then their sums in float64."""

    def __init__(self, shape: Shape, threads: int) -> None:
        batch, channels, pixels = *shape[:2], math.prod(shape[2:])
        self.shape = batch, *[1] * len(shape[2:]), channels
        self._shares = memory.constant(np.full(min(pixels, _RUN), 1 / pixels, np.float32))
        self._runs = -(-pixels // _RUN)
        self.workspace_size = batch * self._runs * channels if self._runs > 1 else 0
        threads = threads if math.prod(shape) > _BAND else 1
        self._parts = split(self._runs, _BAND // (batch * channels * _RUN), threads)

    def stages(self, io: Operands) -> list[list[Task]]:
        batch, *_, channels = self.shape
        x, out = io.inputs[0].reshape(batch, -1, channels), io.out.reshape(batch, channels)
        sums = (io.workspace if self._runs > 1 else out).reshape(batch, self._runs, channels)

        def sum_runs(part: slice, tape: Tape) -> None:
            pixels = x[:, part.start * _RUN : part.stop * _RUN]
            whole, rest = divmod(pixels.shape[1], _RUN)
            if whole:
                runs = memory.split_axis(pixels, 1, _RUN)
                tape(np.matmul, self._shares, runs, sums[:, part][:, :whole])
            if rest:
                tape(np.matmul, self._shares[:rest], pixels[:, -rest:], sums[:, part.stop - 1])

        stages: list[list[Task]] = [[functools.partial(sum_runs, part) for part in self._parts]]
        if self._runs > 1:
            stages.append([lambda tape: tape(np.add.reduce, sums, 1, np.float64, out)])
        return stages
