"""Layer normalisation of the last axis."""

from __future__ import annotations

import math

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, split
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands
from planer_layers_basic._kernels.runtime.tape import Tape

_BAND = 2 * memory.CACHED


class LayerNormalizing(Banded):
    def __init__(self, rows: int, gain: Array, bias: Array | None, eps: float, threads: int):
        width = len(gain)
        self.shape = rows, width
        self._shares = memory.constant(np.full(width, 1 / width, np.float32))
        # Sums of squares stand in for variances, so the gain and epsilon take up the width.
        self._gain, self._eps = memory.repeated(gain * math.sqrt(width)), np.float32(eps * width)
        self._bias = None if bias is None else memory.repeated(bias)
        threads = threads if rows * width > memory.CACHED else 1
        self.bands = [(part,) for part in split(rows, _BAND // width, threads)]

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        x, y = io.inputs[0].reshape(self.shape)[band], io.out[band]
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
