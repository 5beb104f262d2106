"""The kernels in which each channel of the result depends only on the same channel of the input."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.base import ConvKernel, padded, sliding
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.ops.steps import by_channel
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape, einsum
from planer_layers_basic._support.arrays import along
from planer_layers_basic._support.windows import Axis

_ROW = 1024  # long enough for the inner loop, and short enough to keep all taps in the cache
_SHORT_ROW = 192  # below this, a longer row is better than one that divides the width
_MANY_CHANNELS = 200  # enough to be a row on their own
_BAND = 400_000  # input values
_WORTH_A_THREAD = 200_000  # multiplications
_WORTH_A_CALL = 40_000  # multiplications
_SCALED_BAND = 2 * memory.CACHED


class _Phase(NamedTuple):
    """Some `taps` of the last axis, as a convolution of some `columns` of the input."""

    taps: slice
    columns: slice
    axes: tuple[Axis, ...]


def _phases(geometry: Geometry) -> Iterator[_Phase]:
    """Without a stride, neighbouring outputs read neighbouring values, so rows can be long."""
    *outer, last = geometry.axes
    stride = last.stride
    if stride == 1 or last.dilation > 1 or geometry.channels >= _MANY_CHANNELS:
        yield _Phase(slice(None), slice(None), geometry.axes)
        return
    for tap in range(min(stride, last.kernel)):
        shift, first = divmod(tap - last.before, stride)
        size, kernel = len(range(first, last.size, stride)), len(range(tap, last.kernel, stride))
        axis = Axis(size, kernel, before=-shift, out=last.out)
        yield _Phase(slice(tap, None, stride), slice(first, None, stride), (*outer, axis))


@functools.lru_cache(maxsize=1024)
def _pieces_of_row(width: int, channels: int, most: int) -> list[tuple[int, int, int]]:
    """The start, the number of runs and the pixels in a run, for one or two pieces."""
    runs = range(1, min(most, width) + 1)
    run = max(
        runs, key=lambda n: (width % n == 0 and (n * channels >= _SHORT_ROW or n == width), n)
    )
    return [(0, width // run, run), *[(width - width % run, 1, width % run)] * (width % run > 0)]


class Depthwise(ConvKernel, Banded):
    """`einsum` over a sliding view, whose rows span many pixels."""

    layout = "depthwise"

    def set_up(self, geometry: Geometry, threads: int) -> None:
        threads = threads if math.prod(self.shape) * geometry.taps > _WORTH_A_THREAD else 1
        per_output = geometry.channels * math.prod(axis.stride for axis in geometry.axes)
        self.divide(geometry.outputs, _BAND // per_output, threads)
        self.phases = list(_phases(geometry))
        taps, outputs = "ijk"[: len(geometry.axes)], "nzyx"[: len(geometry.axes) + 1]
        self.subscripts = f"{outputs}{taps}c,{taps}c->{outputs}c"

    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        """The weight becomes (*taps, pixels, channels), repeated for the pixels of a row."""
        packed = memory.empty((*weight.shape[2:], max(1, _ROW // len(weight)), len(weight)))
        packed[:] = (np.moveaxis(weight[:, 0], 0, -1) * scale)[..., None, :]
        return Packed(packed, memory.repeated(shift))

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        y = out = io.out[band]
        scratch, other = tape.scratch(self.padded_size(band), y.size * (len(self.phases) > 1))
        for taps, columns, axes in self.phases:
            x = padded(tape, [part[..., columns, :] for part in io.inputs], axes, band, scratch)
            view, weight = sliding(x, axes), io.weight[..., taps, :, :]
            for rows, live in self._live_taps(band[1], y.size):
                at = (slice(None), rows, *[slice(None)] * (len(axes) - 1), live)
                self._sum(tape, view[at], weight[live], out[:, rows], axes[-1].stride)
            if out is not y:
                tape(np.add, y, out, y)
            elif len(self.phases) > 1:
                out = memory.shaped(other, *y.shape)
        self.finish(tape, io, y, band, io.bias)

    def _live_taps(self, rows: slice, size: int) -> list[tuple[slice, slice]]:
        """Ranges of a band's rows, each with its taps. On a low map, many meet only padding."""
        axis, whole = self.geometry.axes[0], [(slice(None), slice(None))]
        if len(self.geometry.axes) < 2 or axis.dilation > 1 or axis.size > 2 * axis.kernel:
            return whole
        starts = (row * axis.stride - axis.before for row in range(rows.start, rows.stop))
        live = [range(max(-start, 0), min(axis.size - start, axis.kernel)) for start in starts]
        idle = 1 - sum(map(len, live)) / (len(live) * axis.kernel)
        if not all(live) or idle * size * self.geometry.taps < _WORTH_A_CALL * len(live):
            return whole
        return [(slice(n, n + 1), slice(taps.start, taps.stop)) for n, taps in enumerate(live)]

    def _sum(self, tape: Tape, view: Array, weight: Array, out: Array, stride: int) -> None:
        """`view` is (*outputs, *taps, channels). Runs of its pixels are merged with the last."""
        *outer, width, channels = out.shape
        across, most = len(outer), weight.shape[-2] if stride == 1 else 1
        for start, count, pixels in _pieces_of_row(width, channels, most):
            taps = weight[..., :pixels, :].reshape(*weight.shape[:-2], -1)
            strides = list(view.strides)
            strides[across] *= pixels
            first = view[along(across, slice(start, None))] if start else view
            runs = memory.strided(first, (*outer, count, *taps.shape), strides)
            rows = out[..., start : start + count * pixels, :].reshape(*outer, count, -1)
            tape(einsum, self.subscripts, runs, taps, rows)


class Scaling(ConvKernel, Banded):
    """A scale and a shift for each channel: batch normalisation that follows no convolution."""

    layout = "scaling"

    def set_up(self, geometry: Geometry, threads: int) -> None:
        threads = threads if math.prod(self.shape) > _SCALED_BAND else 1
        self.divide(geometry.outputs, _SCALED_BAND // geometry.channels, threads, pixelwise=True)

    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        return Packed(memory.repeated(scale), memory.repeated(shift))

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        y = io.out[band]
        x = padded(tape, io.inputs, self.geometry.axes, band, *tape.scratch(y.size))
        by_channel(tape, np.multiply, x, io.weight, y)
        self.finish(tape, io, y, band, io.bias)
