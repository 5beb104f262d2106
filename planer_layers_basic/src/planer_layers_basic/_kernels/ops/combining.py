"""Sums and products of an image with another, or with a value for each of its channels."""

from __future__ import annotations

import math
from collections.abc import Callable

from planer_core import Shape
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, bands
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands
from planer_layers_basic._kernels.runtime.tape import Tape

_BAND = 4 * memory.CACHED


class Combining(Banded):
    """`function` must commute. Either input may have size 1 on all its spatial axes."""

    def __init__(self, function: Callable[..., object], shape: Shape, threads: int) -> None:
        self.shape, self._function = (shape[0], *shape[2:], shape[1]), function
        threads = threads if math.prod(shape) > memory.CACHED else 1
        self.bands = bands(self.shape[:-1], _BAND // shape[1], threads)

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        other, image = sorted(io.inputs, key=lambda array: array.size)
        if other.size == image.size:
            tape(self._function, image[band], other[band], io.out[band])
            return
        by_channel = other.reshape(len(image), 1, 1, -1)[band[0]]
        samples, channels = len(by_channel), self.shape[-1]
        # Repeated along a row, since NumPy is fast only on long inner loops.
        pixels = memory.in_rows(io.out[band][0]).shape[-2]
        (scratch,) = tape.scratch(samples * pixels * channels)
        repeated = memory.shaped(scratch, samples, 1, pixels, channels)
        strides = memory.ITEM * channels, 0, 0, memory.ITEM
        tape.copy(memory.strided(by_channel, repeated.shape, strides), repeated)
        source, target = (x[band].reshape(samples, -1, pixels, channels) for x in (image, io.out))
        tape(self._function, source, repeated, target)
