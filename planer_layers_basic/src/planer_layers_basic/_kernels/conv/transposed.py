"""Transposed convolution as ordinary ones: one for each phase of the stride, adding no zeros."""

from __future__ import annotations

import functools
import math

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.base import ConvKernel
from planer_layers_basic._kernels.conv.geometry import Geometry, Taps, phases
from planer_layers_basic._kernels.conv.im2col import Im2col
from planer_layers_basic._kernels.conv.portable import phase_weights
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, bands
from planer_layers_basic._kernels.runtime.kernel import Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape, Task


class Transposed(ConvKernel):
    """The packed weights of the phases follow each other in one flat array."""

    def set_up(self, geometry: Geometry, threads: int) -> None:
        self.phases = list(phases(geometry))
        # No two phases have a tap in common.
        self.kernels = {
            p.taps: Im2col(p.ordinary, self.steps, threads) for p in self.phases if all(p.taps)
        }
        self.layout = tuple((taps, kernel.layout) for taps, kernel in self.kernels.items())

    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        flat = memory.empty((sum(map(_packed_size, self.kernels.values())),))
        for taps, matrix in self._matrices(flat).items():
            ordinary = phase_weights(weight, self.geometry.groups, taps)
            matrix[...] = self.kernels[taps].pack(ordinary, scale, shift).weight
        return Packed(flat, memory.repeated(shift))

    def _matrices(self, flat: Array) -> dict[Taps, Array]:
        found = {}
        for taps, kernel in self.kernels.items():
            found[taps] = memory.shaped(flat, self.geometry.groups, *kernel.product.packed_shape)
            flat = flat[_packed_size(kernel) :]
        return found

    def stages(self, io: Operands) -> list[list[Task]]:
        matrices, tasks = self._matrices(io.weight), list[Task]()
        for outputs, taps, ordinary in self.phases:
            at = (slice(None), *outputs)
            own = io._replace(out=io.out[at], step_inputs=[x[at] for x in io.step_inputs])
            if taps in self.kernels:
                (stage,) = self.kernels[taps].stages(own._replace(weight=matrices[taps]))
                tasks += stage
            else:
                parts = bands(ordinary.outputs, memory.CACHED // ordinary.filters)
                tasks += [functools.partial(self._bias_only, own, band) for band in parts]
        return [tasks]

    def _bias_only(self, io: Operands, band: Band, tape: Tape) -> None:
        """Outputs that no tap reaches, as when the stride is longer than the kernel."""
        y = io.out[band]
        tape(np.positive, io.bias[0], y)
        self.finish(tape, io, y, band, None)


def _packed_size(kernel: Im2col) -> int:
    return memory.whole_lines(kernel.geometry.groups * math.prod(kernel.product.packed_shape))
