"""A scale and a shift for each channel: batch normalisation that follows no convolution."""

from __future__ import annotations

import functools
import math

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.kernel import Box, Kernel, Operands, window
from planer_layers_basic._kernels.ops import epilogue
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import bands
from planer_layers_basic._kernels.runtime.tape import Tape, Task

_BAND = 2 * memory.CACHED


class Scaling(Kernel):
    layout = "scaling"

    def pack(self, weight: Array, scale: Array, shift: Array) -> list[Array]:
        return [epilogue.repeated(scale), epilogue.repeated(shift)]

    def stages(self, io: Operands) -> list[list[Task]]:
        shape, channels = self.geometry.outputs, self.geometry.channels
        threads = self.threads if math.prod(shape) * channels > _BAND else 1
        return [
            [functools.partial(self._band, io, b) for b in bands(shape, _BAND // channels, threads)]
        ]

    def _band(self, io: Operands, box: Box, tape: Tape) -> None:
        y = io.out[box]
        (spare,) = tape.scratch(y.size)
        rows = epilogue.in_rows(window(tape, io.parts, self.geometry, box, spare))
        tape(np.multiply, rows, io.packed[0][: rows.shape[-2]], epilogue.in_rows(y))
        self.finish(tape, io, y, box, io.packed[1], spare)
