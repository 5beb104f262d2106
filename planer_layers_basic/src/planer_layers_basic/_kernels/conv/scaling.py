"""A scale and a shift for each channel: batch normalisation that follows no convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.base import ConvKernel
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.ops.epilogue import Step
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, bands
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape

_BAND = 2 * memory.CACHED


class Scaling(ConvKernel, Banded):
    layout = "scaling"

    def __init__(self, geometry: Geometry, steps: Sequence[Step], threads: int) -> None:
        super().__init__(geometry, steps, threads)
        threads = threads if math.prod(self.shape) > _BAND else 1
        self.bands = bands(geometry.outputs, _BAND // geometry.channels, threads)

    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        return Packed(memory.repeated(scale), memory.repeated(shift))

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        y = io.out[band]
        (scratch,) = tape.scratch(y.size)
        rows = memory.in_rows(self.padded(tape, io, band, scratch))
        tape(np.multiply, rows, io.weight[: rows.shape[-2]], memory.in_rows(y))
        self.finish(tape, io, y, band, io.bias, scratch)
