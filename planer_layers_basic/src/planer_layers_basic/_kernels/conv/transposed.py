"""Transposed convolution as ordinary ones: one for each phase of the stride, adding no zeros."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.im2col import Im2col
from planer_layers_basic._kernels.conv.kernel import Box, Kernel, Operands
from planer_layers_basic._kernels.conv.portable import phase_weights
from planer_layers_basic._kernels.ops import epilogue
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import Geometry, bands, phases
from planer_layers_basic._kernels.runtime.tape import Tape, Task


class Transposed(Kernel):
    def __init__(self, geometry: Geometry, steps: Sequence[epilogue.Step], threads: int) -> None:
        super().__init__(geometry, steps, threads)
        self.phases: list[tuple[Box, list[list[int]], Kernel | None]] = []
        for phase in itertools.product(*map(phases, geometry.axes)):
            taps = [part.taps for part in phase]
            ordinary = geometry._replace(axes=tuple(part.axis for part in phase))
            kernel = Im2col(ordinary, steps, threads) if all(taps) else None
            self.phases.append(((slice(None), *(part.outputs for part in phase)), taps, kernel))
        self.layout = geometry.groups, *((str(taps), k and k.layout) for _, taps, k in self.phases)

    def pack(self, weight: Array, scale: Array, shift: Array) -> list[Array]:
        packed = [epilogue.repeated(shift)]
        for _, taps, kernel in self.phases:
            if kernel is not None:
                ordinary = phase_weights(weight, self.geometry.groups, taps)
                packed.append(kernel.pack(ordinary, scale, shift)[0])
        return packed

    def stages(self, io: Operands) -> list[list[Task]]:
        bias, matrices = io.packed[0], iter(io.packed[1:])
        tasks: list[Task] = []
        for at, _, kernel in self.phases:
            phase = io._replace(out=io.out[at], residuals=[other[at] for other in io.residuals])
            if kernel is not None:
                tasks += kernel.stages(phase._replace(packed=[next(matrices), bias]))[0]
            else:
                boxes = bands(phase.out.shape[:-1], memory.CACHED // self.geometry.filters)
                tasks += [functools.partial(self._bias_only, phase, box) for box in boxes]
        return [tasks]

    def _bias_only(self, io: Operands, box: Box, tape: Tape) -> None:
        """Outputs that no tap reaches, as when the stride is longer than the kernel."""
        y = io.out[box]
        tape(np.positive, io.packed[0][0], y)
        self.finish(tape, io, y, box, None, *tape.scratch(y.size))
