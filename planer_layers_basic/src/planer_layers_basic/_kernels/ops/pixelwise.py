"""The kernels in which each pixel of the result depends only on the same pixel of the inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory, workers
from planer_layers_basic._kernels.runtime.bands import Band, bands, split
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands
from planer_layers_basic._kernels.runtime.tape import Tape, assign
from planer_layers_basic._support import settings

_BAND = 4 * memory.CACHED
_FEW_CHANNELS = 4
_NORM_BAND = 2 * memory.CACHED


class _Pixelwise(Banded):
    def __init__(self, shape: Shape, threads: int) -> None:
        batch, channels, *sizes = shape
        self.shape = batch, *sizes, channels
        threads = threads if math.prod(shape) > memory.CACHED else 1
        self.bands = bands(self.shape[:-1], _BAND // channels, threads)


class Combining(_Pixelwise):
    """The sum or product of an image with another, or with a value for each of its channels."""

    def __init__(self, function: Callable[..., object], shape: Shape, threads: int) -> None:
        super().__init__(shape, threads)
        self._function = function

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


class Interleaving(_Pixelwise):
    """Turns an image of planes, as users give it, into the channels-last layout.

    As the first kernel of a schedule, it fills the time that the threads take to wake.
    """

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        _copy(tape.copy, memory.channels_at_end(io.x), io.out, band)


def channels_last(x: Array) -> Array:
    """NCHW data as a contiguous NHWC array. The kernels' own results need no copy."""
    moved = memory.channels_at_end(x)
    if moved.flags.c_contiguous and moved.flags.aligned:
        return moved
    out = memory.empty(moved.shape)
    kernel = Interleaving(x.shape, settings.current().threads if x.size > _BAND else 1)
    workers.run(partial(_copy, assign, moved, out), kernel.bands)
    return out


def _copy(copy: Callable[[Array, Array], None], source: Array, out: Array, band: Band) -> None:
    """NumPy's inner loop follows the output, so a picture's few channels go one at a time."""
    channels = out.shape[-1]
    for part in [(*band, n) for n in range(channels)] if channels <= _FEW_CHANNELS else [band]:
        copy(source[part], out[part])


class LayerNormalizing(Banded):
    """Layer normalisation of the last axis."""

    def __init__(self, rows: int, gain: Array, bias: Array | None, eps: float, threads: int):
        width = len(gain)
        self.shape = rows, width
        self._shares = memory.constant(np.full(width, 1 / width, np.float32))
        # Sums of squares stand in for variances, so the gain and epsilon take up the width.
        self._gain, self._eps = memory.repeated(gain * math.sqrt(width)), np.float32(eps * width)
        self._bias = None if bias is None else memory.repeated(bias)
        threads = threads if rows * width > memory.CACHED else 1
        self.bands = [(part,) for part in split(rows, _NORM_BAND // width, threads)]

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        x, y = io.x.reshape(self.shape)[band], io.out[band]
        by_row = tape.scratch(len(y))[0][: len(y)]  # first the means, and then the scales
        tape(np.matmul, x, self._shares, by_row)
        tape(np.subtract, x, by_row[:, None], y)
        tape(np.einsum, "ij,ij->i", y, y, by_row)
        tape(np.add, by_row, self._eps, by_row)
        tape(np.power, by_row, np.float32(-0.5), by_row)
        tape(np.multiply, y, by_row[:, None], y)
        rows = memory.in_rows(y)
        tape(np.multiply, rows, self._gain[: rows.shape[-2]], rows)
        if self._bias is not None:
            tape(np.add, rows, self._bias[: rows.shape[-2]], rows)
