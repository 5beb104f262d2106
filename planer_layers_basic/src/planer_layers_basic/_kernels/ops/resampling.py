"""The kernels that change an image's size: max pooling, resizing and global average pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, bands, inputs_of, length, split
from planer_layers_basic._kernels.runtime.kernel import Banded, Kernel, Operands
from planer_layers_basic._kernels.runtime.tape import Tape, Task
from planer_layers_basic._support.arrays import along
from planer_layers_basic._support.windows import Axis

_BAND = 500_000  # values read
_WORTH_A_PRODUCT = 2 * memory.LINE  # contiguous values that share a weight
_LONGEST_SUM = 512  # pixels; a longer sum in float32 would lose digits
_AVERAGED_BAND = 4 * memory.CACHED


def _bands(shape: Shape, reads: int, threads: int) -> list[Band]:
    """For an output of this shape, each of whose values `reads` so many."""
    threads = threads if math.prod(shape) * reads > _BAND else 1
    return bands(shape[:-1], _BAND // (shape[-1] * reads), threads)


class MaxPooling(Banded):
    """Pools one axis at a time."""

    def __init__(self, shape: Shape, axes: Sequence[Axis], threads: int) -> None:
        self.axes, self.shape = axes, (shape[0], *(axis.out for axis in axes), shape[1])
        self.bands = _bands(self.shape, math.prod(axis.stride for axis in axes), threads)

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        _, insides, ranges = inputs_of(band, self.axes)
        source, target = io.x[(band[0], *ranges)], io.out[band]
        largest = math.prod(map(max, source.shape, target.shape))
        buffers = tape.scratch(largest, largest)
        # Outer axes first: their rows are long, and they leave less for the short inner runs.
        for position, (axis, inside) in enumerate(zip(self.axes, insides, strict=True), 1):
            shape = (*target.shape[: position + 1], *source.shape[position + 1 :])
            last = position == len(self.axes)
            pooled = target if last else memory.shaped(buffers[position % 2], *shape)
            within = axis._replace(size=length(inside), before=inside.start, out=shape[position])
            _maxima(tape, source, position, within, pooled)
            source = pooled


def _maxima(tape: Tape, x: Array, position: int, axis: Axis, out: Array) -> None:
    taps = [(out[along(position, at)], x[along(position, reads)]) for at, reads in axis.taps()]
    # Taps that reach every output start the result, and save a pass to clear it.
    taps.sort(key=lambda tap: tap[0].shape != out.shape)
    whole = [source for target, source in taps[:2] if target.shape == out.shape]
    if whole:
        tape(np.maximum, whole[0], whole[-1], out)
    else:
        tape(np.positive, np.float32(-np.inf), out)
    for target, source in taps[len(whole) :]:
        tape(np.maximum, target, source, target)


class Resizing(Banded):
    """`taps` holds, for each spatial axis, indices and weights of shape (outputs, taps)."""

    def __init__(self, shape: Shape, taps: Sequence[tuple[Array, Array]], threads: int) -> None:
        outputs = [len(indices) for indices, _ in taps]
        self.taps, self.shape = taps, (shape[0], *outputs, shape[1])
        shrinking = -(-math.prod(shape[2:]) // math.prod(outputs))
        self.bands = _bands(self.shape, shrinking * max(at.shape[1] for at, _ in taps), threads)

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        taps = [(at[part], by[part]) for (at, by), part in zip(self.taps, band[1:], strict=True)]
        reads = [slice(at.min(), at.max() + 1) for at, _ in taps]
        source, target = io.x[(band[0], *reads)], io.out[band]
        largest = math.prod(map(max, source.shape, target.shape))
        *buffers, gathered = tape.scratch(
            largest, largest, largest * max(at.shape[1] for at, _ in taps)
        )
        # Inner axes first, while there are few rows to gather short runs from.
        for position in range(len(taps), 0, -1):
            indices, weights = taps[position - 1]
            indices = memory.constant(indices - reads[position - 1].start)
            outer, inner = source.shape[:position], source.shape[position + 1 :]
            shape = (*outer, len(indices), *inner)
            result = target if position == 1 else memory.shaped(buffers[position % 2], *shape)
            if indices.shape[1] == 1 and (weights == 1).all():
                tape(_take, source, indices[:, 0], position, result)
            else:
                found = memory.shaped(gathered, *outer, *indices.shape, *inner)
                tape(_take, source, indices, position, found)
                _blend(tape, found.reshape(-1, *indices.shape, math.prod(inner)), weights, result)
            source = result


def _blend(tape: Tape, found: Array, weights: Array, out: Array) -> None:
    """Sums (outer, outputs, taps, inner) by weights of (outputs, taps)."""
    out = out.reshape(*found.shape[:2], -1)
    if found.shape[-1] >= _WORTH_A_PRODUCT:
        tape(np.matmul, memory.constant(weights[:, None, :].copy()), found, out[:, :, None, :])
        return
    for tap in range(weights.shape[1]):
        term = found[:, :, tap] if tap else out
        tape(np.multiply, found[:, :, tap], memory.constant(weights[:, tap, None].copy()), term)
        if tap:
            tape(np.add, out, term, out)


def _take(x: Array, indices: Array, axis: int, out: Array) -> None:
    x.take(indices, axis, out, "clip")  # the default mode would go through a buffer


class Averaging(Kernel):
    """Global average pooling: sums runs of pixels as products, and then their sums in float64."""

    def __init__(self, shape: Shape, threads: int) -> None:
        batch, channels, pixels = *shape[:2], math.prod(shape[2:])
        self.shape = batch, *[1] * len(shape[2:]), channels
        self._shares = memory.constant(np.full(min(pixels, _LONGEST_SUM), 1 / pixels, np.float32))
        self._runs = -(-pixels // _LONGEST_SUM)
        self.workspace_size = batch * self._runs * channels if self._runs > 1 else 0
        threads = threads if math.prod(shape) > _AVERAGED_BAND else 1
        per_run = batch * channels * _LONGEST_SUM
        self._parts = split(self._runs, _AVERAGED_BAND // per_run, threads)

    def stages(self, io: Operands) -> list[list[Task]]:
        batch, *_, channels = self.shape
        x, out = io.x.reshape(batch, -1, channels), io.out.reshape(batch, channels)
        sums = (io.workspace if self._runs > 1 else out).reshape(batch, self._runs, channels)

        def sum_runs(part: slice, tape: Tape) -> None:
            pixels = x[:, part.start * _LONGEST_SUM : part.stop * _LONGEST_SUM]
            whole, rest = divmod(pixels.shape[1], _LONGEST_SUM)
            if whole:
                runs = memory.split_axis(pixels, 1, _LONGEST_SUM)
                tape(np.matmul, self._shares, runs, sums[:, part][:, :whole])
            if rest:
                tape(np.matmul, self._shares[:rest], pixels[:, -rest:], sums[:, part.stop - 1])

        stages: list[list[Task]] = [[partial(sum_runs, part) for part in self._parts]]
        if self._runs > 1:
            stages.append([lambda tape: tape(np.add.reduce, sums, 1, np.float64, out)])
        return stages
