"""Sums and products of an image with another, or with a value for each of its channels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from planer_core import Array, Shape
from planer_layers_basic._kernels.conv.kernel import Box
from planer_layers_basic._kernels.ops import epilogue
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import bands
from planer_layers_basic._kernels.runtime.schedule import Operation
from planer_layers_basic._kernels.runtime.tape import Program, Tape, Task

_BAND = 4 * memory.CACHED


class Combining(Operation):
    """`function` must commute. Either input may have size 1 on all its spatial axes."""

    def __init__(self, function: Callable[..., object], shape: Shape, threads: int) -> None:
        self.shape, self._function = (shape[0], *shape[2:], shape[1]), function
        threads = threads if math.prod(shape) > memory.CACHED else 1
        self._boxes = bands(self.shape[:-1], _BAND // shape[1], threads)
        self.program = Program(self._stages)

    def _stages(self, operands: list[Array]) -> list[list[Task]]:
        other, image = sorted(operands[:2], key=lambda array: array.size)
        return [[functools.partial(self._band, image, other, operands[2], b) for b in self._boxes]]

    def _band(self, image: Array, other: Array, out: Array, box: Box, tape: Tape) -> None:
        if other.size == image.size:
            tape(self._function, image[box], other[box], out[box])
            return
        by_channel = other.reshape(len(image), 1, 1, -1)[box[0]]
        samples, channels = len(by_channel), self.shape[-1]
        # Repeated along a row, since NumPy is fast only on long inner loops.
        pixels = epilogue.in_rows(out[box][0]).shape[-2]
        (spare,) = tape.scratch(samples * pixels * channels)
        repeated = memory.shaped(spare, samples, 1, pixels, channels)
        tape.copy(memory.strided(by_channel, repeated.shape, (4 * channels, 0, 0, 4)), repeated)
        source, target = (x[box].reshape(samples, -1, pixels, channels) for x in (image, out))
        tape(self._function, source, repeated, target)
