"""The kernels that change an image's size: pooling, resizing and sums over all pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.ops.steps import Step, ready
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, bands, inputs_of, length, shares
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands
from planer_layers_basic._kernels.runtime.tape import Tape, assign
from planer_layers_basic._support.windows import Axis, sorted_taps

_BAND = 500_000  # values read
_WORTH_A_PRODUCT = 2 * memory.LINE  # contiguous values that share a weight
_LONGEST_SUM = 512  # pixels; a longer sum in float32 would lose digits
_FEW_PIXELS = 128  # that one thread sums alone
_AVERAGED_BAND = 4 * memory.CACHED
_WORTH_A_THREAD = 100_000  # values read


class _Resampling(Banded):
    shape: Shape  # of the result

    def _divide(self, reads: int, threads: int) -> None:
        """For a result each of whose values `reads` so many."""
        threads = threads if math.prod(self.shape) * reads > _WORTH_A_THREAD else 1
        self.divide(self.shape[:-1], _BAND // (self.shape[-1] * reads), threads)


class Pooling(_Resampling):
    """Each window's maximum, one axis at a time, or its sum over `divisors`: one, or by pixel."""

    def __init__(self, shape: Shape, axes: Sequence[Axis], divisors: Any, threads: int) -> None:
        self.axes, self.shape = axes, (shape[0], *(axis.out for axis in axes), shape[-1])
        self._function = np.maximum if divisors is None else np.add
        self._divisors = memory.constant(np.array(1 if divisors is None else divisors, np.float32))
        self._divide(math.prod(axis.stride for axis in axes), threads)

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
            _pool(tape, self._function, source, position, within, pooled)
            source = pooled
        if self._function is np.add:
            divisors = self._divisors[band[1:]] if self._divisors.ndim else self._divisors
            tape(np.divide, target, divisors, target)


def _pool(tape: Tape, function: Any, x: Array, position: int, axis: Axis, out: Array) -> None:
    whole, others = sorted_taps(x, position, axis, out)
    if len(whole) == 2:
        tape(function, *whole, out)
    elif whole:
        tape.copy(whole[0], out)
    else:
        tape(assign, 0.0 if function is np.add else -math.inf, out)
    for target, source in others:
        tape(function, target, source, target)


class Resizing(_Resampling):
    """`taps` holds, for each spatial axis, indices and weights of shape (outputs, taps)."""

    def __init__(self, shape: Shape, taps: Sequence[tuple[Array, Array]], threads: int) -> None:
        outputs = [len(indices) for indices, _ in taps]
        self.taps, self.shape = taps, (shape[0], *outputs, shape[-1])
        shrinking = -(-math.prod(shape[1:-1]) // math.prod(outputs))
        self._divide(shrinking * max(at.shape[1] for at, _ in taps), threads)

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


def _summed_bands(shape: Shape, threads: int) -> tuple[Sequence[Band], dict[int, int]]:
    """The bands, and for the first pixel of each, and for the end, how many runs come before."""
    samples, pixels, channels = shape
    threads = threads if samples * pixels > _FEW_PIXELS else 1
    found, runs = bands((samples, pixels), _AVERAGED_BAND // channels, threads), {0: 0}
    for _, part in found:
        runs[part.stop] = runs[part.start] - (-length(part) // _LONGEST_SUM)
    return found, runs


def run_count(samples: int, pixels: int, channels: int, threads: int) -> int:
    return _summed_bands((samples, pixels, channels), threads)[1][pixels]


class PixelSums(Banded):
    """From (samples, pixels, channels) to the sums of runs of pixels, (samples, runs, channels).

    `centring` is empty, or the step that subtracts a centre. The sums are then of deviations, and
    as many channels again hold their squares'. The runs depend on the `most` threads there may be.
    """

    def __init__(self, shape: Shape, centring: tuple[Step, ...], most: int, threads: int) -> None:
        self._centring = ready(centring) if centring else None
        self.step_input_count = len(centring)
        self._ones = memory.constant(np.ones(min(shape[1], _LONGEST_SUM), np.float32))
        self.bands, self._first_run = _summed_bands(shape, most)
        self.shares = shares(shape[:2], self.bands, threads, pixelwise=True)

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        x, sums = io.x[band], io.out[band[0], self._first_run[band[1].start] :]
        if self._centring:
            deviations, channels = memory.shaped(*tape.scratch(x.size), *x.shape), x.shape[-1]
            self._centring.take(tape, x, deviations, [io.step_inputs[0][band]])
            self._sum(tape, deviations, sums[..., :channels])
            tape(np.square, deviations, deviations)
            self._sum(tape, deviations, sums[..., channels:])
        else:
            self._sum(tape, x, sums)

    def _sum(self, tape: Tape, x: Array, sums: Array) -> None:
        whole, rest = divmod(x.shape[1], _LONGEST_SUM)
        if whole:
            tape(np.matmul, self._ones, memory.split_axis(x, 1, _LONGEST_SUM), sums[:, :whole])
        if rest:
            tape(np.matmul, self._ones[:rest], x[:, -rest:], sums[:, whole])


def mean_of_runs(pixels: int, runs: Array, out: Array) -> None:
    np.divide(np.add.reduce(runs, 1, np.float64), pixels, out)
