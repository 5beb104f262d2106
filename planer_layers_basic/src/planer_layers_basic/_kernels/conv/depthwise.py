"""The kernels in which each channel of the result depends only on the same channel of the input."""

from __future__ import annotations

import math

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.base import ConvKernel, sliding
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, bands
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape

_ROW = 1024  # long enough for the inner loop, and short enough to keep all taps in the cache
_SHORT_ROW = 192  # below this, a longer row is better than one that divides the width
_FEW_CHANNELS = 64  # too few to be a row on their own
_BAND = 400_000  # input values
_WORTH_A_THREAD = 200_000  # multiplications
_SCALED_BAND = 2 * memory.CACHED


class Depthwise(ConvKernel, Banded):
    """One `einsum` over a sliding view, whose rows span many pixels."""

    layout = "depthwise"

    def set_up(self, geometry: Geometry, threads: int) -> None:
        threads = threads if math.prod(self.shape) * geometry.taps > _WORTH_A_THREAD else 1
        per_output = geometry.channels * math.prod(axis.stride for axis in geometry.axes)
        self.bands = bands(geometry.outputs, _BAND // per_output, threads)
        taps, outputs = "ijk"[: len(geometry.axes)], "nzyx"[: len(geometry.axes) + 1]
        self.subscripts = f"{outputs}{taps}c,{taps}c->{outputs}c"

    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        """The weight becomes (*taps, pixels, channels), repeated for the pixels of a row."""
        packed = memory.empty((*weight.shape[2:], max(1, _ROW // len(weight)), len(weight)))
        packed[:] = (np.moveaxis(weight[:, 0], 0, -1) * scale)[..., None, :]
        return Packed(packed, memory.repeated(shift))

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        y, size = io.out[band], self.padded_size(band)
        *outer, last = self.geometry.axes
        (width, channels), across = y.shape[-2:], len(band) - 1
        padded, gathered, scratch = tape.scratch(size, size * last.kernel, y.size)
        padded = self.padded(tape, io, band, padded)
        view = sliding(padded, self.geometry.axes)
        strides = list(view.strides)
        if last.stride > 1 and channels < _FEW_CHANNELS:
            # Gather each tap's columns, so that neighbouring outputs read neighbouring values.
            gathered = memory.shaped(gathered, *padded.shape[:-2], last.kernel, width, channels)
            steps = [*padded.strides[:-2], strides[-2], strides[across], memory.ITEM]
            tape.copy(memory.strided(padded, gathered.shape, steps), gathered)
            view = sliding(gathered[..., 0, :], [*outer, last._replace(stride=1, dilation=1)])
            strides = list(view.strides)
            strides[across] = memory.ITEM * channels
        adjacent = strides[across] == memory.ITEM * channels
        runs = range(1, io.weight.shape[-2] + 1 if adjacent else 2)
        run = min(
            width, max(runs, key=lambda n: (width % n == 0 and n * channels >= _SHORT_ROW, n))
        )
        for start, count, pixels in (0, width // run, run), (width - width % run, 1, width % run):
            if pixels:
                taps = io.weight[..., :pixels, :].reshape(*io.weight.shape[:-2], -1)
                shape = (*y.shape[:-2], count, *taps.shape)
                steps = [step * (pixels if n == across else 1) for n, step in enumerate(strides)]
                first = memory.strided(view, (start + 1, 1), (strides[across], memory.ITEM))[start]
                rows = y[..., start : start + count * pixels, :].reshape(*shape[: across + 1], -1)
                tape(np.einsum, self.subscripts, memory.strided(first, shape, steps), taps, rows)
        self.finish(tape, io, y, band, io.bias, scratch)


class Scaling(ConvKernel, Banded):
    """A scale and a shift for each channel: batch normalisation that follows no convolution."""

    layout = "scaling"

    def set_up(self, geometry: Geometry, threads: int) -> None:
        threads = threads if math.prod(self.shape) > _SCALED_BAND else 1
        self.bands = bands(geometry.outputs, _SCALED_BAND // geometry.channels, threads)

    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        return Packed(memory.repeated(scale), memory.repeated(shift))

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        y = io.out[band]
        (scratch,) = tape.scratch(y.size)
        rows = memory.in_rows(self.padded(tape, io, band, scratch))
        tape(np.multiply, rows, io.weight[: rows.shape[-2]], memory.in_rows(y))
        self.finish(tape, io, y, band, io.bias, scratch)
