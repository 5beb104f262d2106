"""Depthwise convolution: one `einsum` over a sliding view, whose rows span many pixels."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.kernel import (
    Box,
    Kernel,
    Operands,
    sliding,
    window,
    window_size,
)
from planer_layers_basic._kernels.ops import epilogue
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import Geometry, bands
from planer_layers_basic._kernels.runtime.tape import Tape, Task

_ROW = 1024  # values: long enough for the inner loop, short enough to keep all taps in the cache
_SHORT_ROW = 192
_FEW_CHANNELS = 64
_BAND = 400_000  # input values
_WORTH_A_THREAD = 200_000  # multiplications


class Depthwise(Kernel):
    layout = "depthwise"

    def __init__(self, geometry: Geometry, steps: Sequence[epilogue.Step], threads: int) -> None:
        super().__init__(geometry, steps, threads)
        work = math.prod(geometry.outputs) * geometry.channels * geometry.taps
        per_output = geometry.channels * math.prod(axis.stride for axis in geometry.axes)
        self.boxes = bands(
            geometry.outputs, _BAND // per_output, threads if work > _WORTH_A_THREAD else 1
        )
        taps = "ijk"[: len(geometry.axes)]
        outputs = "nzyx"[: len(geometry.axes) + 1]
        self.subscripts = f"{outputs}{taps}c,{taps}c->{outputs}c"

    def pack(self, weight: Array, scale: Array, shift: Array) -> list[Array]:
        packed = memory.empty((*weight.shape[2:], max(1, _ROW // len(weight)), len(weight)))
        packed[:] = (np.moveaxis(weight[:, 0], 0, -1) * scale)[..., None, :]
        return [packed, epilogue.repeated(shift)]

    def stages(self, io: Operands) -> list[list[Task]]:
        return [[functools.partial(self._band, io, box) for box in self.boxes]]

    def _band(self, io: Operands, box: Box, tape: Tape) -> None:
        geometry, last, y = self.geometry, self.geometry.axes[-1], io.out[box]
        size, channels, width = window_size(geometry, box), geometry.channels, y.shape[-2]
        padded, gathered, spare = tape.scratch(size, size * last.kernel, y.size)
        padded = window(tape, io.parts, geometry, box, padded)
        view = sliding(padded, geometry)
        strides, along = list(view.strides), len(box) - 1
        if last.stride > 1 and channels < _FEW_CHANNELS:
            # Gather each tap's columns, so that neighbouring outputs read neighbouring values.
            shape = (*padded.shape[:-2], last.kernel, width, channels)
            columns = memory.strided(
                padded, shape, (*padded.strides[:-2], strides[-2], strides[along], 4)
            )
            gathered = memory.shaped(gathered, *shape)
            tape.copy(columns, gathered)
            flat = geometry._replace(
                axes=(*geometry.axes[:-1], last._replace(stride=1, dilation=1))
            )
            view = sliding(gathered[..., 0, :], flat)
            strides = list(view.strides)
            strides[along] = 4 * channels
        adjacent = strides[along] == 4 * channels
        most = io.packed[0].shape[-2] if adjacent else 1
        run = max(
            range(1, most + 1), key=lambda n: (width % n == 0 and n * channels >= _SHORT_ROW, n)
        )
        run = min(run, width)
        for start, count, pixels in (0, width // run, run), (width - width % run, 1, width % run):
            if pixels:
                taps = io.packed[0][..., :pixels, :].reshape(*io.packed[0].shape[:-2], -1)
                shape = (*y.shape[:-2], count, *taps.shape)
                steps = [step * (pixels if n == along else 1) for n, step in enumerate(strides)]
                first = memory.strided(view, (start + 1, 1), (strides[along], 4))[start]
                rows = y[..., start : start + count * pixels, :].reshape(*shape[: along + 1], -1)
                tape(np.einsum, self.subscripts, memory.strided(first, shape, steps), taps, rows)
        self.finish(tape, io, y, box, io.packed[1], spare)
