"""The kernels that normalise: each row of a matrix, or each group of an image's channels."""

from __future__ import annotations

import math

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.ops.steps import Step, by_channel, ready
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape, sums_of_products

_BAND = 2 * memory.CACHED


class RowNorm(Banded):
    """Layer norm, or if not `centred` RMS norm, of the last axis of one input or a sum of two."""

    def __init__(
        self, shape: Shape, eps: float, centred: bool, steps: tuple[Step, ...], threads: int
    ) -> None:
        self.shape, self._centred, self._steps = shape, centred, ready(steps)
        self.step_input_count, width = self._steps.input_count, shape[-1]
        self._shares = memory.constant(np.full(width, 1 / width, np.float32))
        self._ones = memory.constant(np.ones(width, np.float32))
        # It sums squares without dividing them, so the gain and epsilon take up the width.
        self._eps = float(eps * width)
        self.divide(shape[:-1], _BAND // width, threads, pixelwise=True)
        self.alike = self.bands

    def pack(self, gain: Array, bias: Array) -> Packed:
        width = self.shape[-1]
        gain = (np.ones(width) if gain is None else gain) * math.sqrt(width)
        return Packed(memory.repeated(gain), None if bias is None else memory.repeated(bias))

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        x, *others, y = (a[band].reshape(-1, self.shape[-1]) for a in (*io.inputs, io.out))
        by_row, summed = tape.scratch(len(y), y.size * len(others))
        by_row = by_row[: len(y)]  # first the means, and then the scales
        column = by_row[:, None]
        for other in others:
            tape(np.add, x, other, x := memory.shaped(summed, *y.shape))
        if self._centred:
            # Twice, since a rounded mean leaves noise in a constant row or one far from zero.
            tape(np.matmul, x, self._shares, by_row)
            tape(np.subtract, x, column, x := y)
            tape(np.matmul, y, self._ones, by_row)
            tape(np.divide, by_row, float(self.shape[-1]), by_row)
            tape(np.subtract, y, column, y)
        tape(sums_of_products, x, x, by_row)
        tape(np.add, by_row, self._eps, by_row)
        tape(np.power, by_row, -0.5, by_row)
        tape(np.multiply, x, column, y)
        by_channel(tape, np.multiply, y, io.weight, y)
        if io.bias is not None:
            by_channel(tape, np.add, y, io.bias, y)
        y = io.out[band]
        self._steps.take(tape, y, y, [operand[band] for operand in io.step_inputs])


def group_statistics(
    groups: int, eps: float, centres: Array, moments: Array, *affine: Array, out: Array
) -> None:
    """What to subtract from each of (samples, channels), to multiply by, and to add.

    `moments` are each channel's mean deviation from its centre, and beside those the mean squares.
    `affine` is empty, or the gain and the bias.
    """
    samples, width = len(centres), centres.shape[1] // groups
    offsets, squares = moments.astype(np.float64).reshape(samples, 2, groups, width).swapaxes(0, 1)
    means = centres.reshape(offsets.shape) + offsets
    mean = means.sum(2, keepdims=True) / width
    variance = (squares - offsets**2 + (means - mean) ** 2).sum(2, keepdims=True) / width
    gain, bias = [each.reshape(groups, width) for each in affine] or (1, 0)
    scale = gain / np.sqrt(np.maximum(variance, 0) + eps)
    rounded, scales, shifts = out.reshape(3, *offsets.shape)
    rounded[...], scales[...] = mean, scale
    shifts[...] = bias + (rounded - mean) * scale
