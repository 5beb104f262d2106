"""Layer normalisation of the last axis, in bands on the threads."""

from __future__ import annotations

import functools
import math

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.ops import epilogue
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import length, split
from planer_layers_basic._kernels.runtime.schedule import Operation
from planer_layers_basic._kernels.runtime.tape import Program, Tape, Task

_BAND = 2 * memory.CACHED


class LayerNormalizing(Operation):
    def __init__(self, rows: int, gain: Array, bias: Array | None, eps: float, threads: int):
        width = len(gain)
        self.shape = rows, width
        # Sums of squares stand in for variances, so the gain and epsilon take up the width.
        self.constants = [
            np.full(width, 1 / width, np.float32),
            epilogue.repeated(gain * math.sqrt(width)),
        ]
        self.constants += [] if bias is None else [epilogue.repeated(bias)]
        parts = split(rows, _BAND // width, threads if rows * width > _BAND // 2 else 1)
        self.program = Program(functools.partial(_stages, parts, np.float32(eps * width)))


def _stages(parts: list[slice], floor: np.float32, operands: list[Array]) -> list[list[Task]]:
    x, out, _, _, averaging, gain, *bias = operands

    def band(part: slice, tape: Tape) -> None:
        source, y = x.reshape(out.shape)[part], out[part]
        figures = tape.scratch(length(part))[0][: length(part)]
        tape(np.matmul, source, averaging, figures)
        tape(np.subtract, source, figures[:, None], y)
        tape(np.einsum, "ij,ij->i", y, y, figures)
        tape(np.add, figures, floor, figures)
        tape(np.power, figures, np.float32(-0.5), figures)
        tape(np.multiply, y, figures[:, None], y)
        rows = epilogue.in_rows(y)
        for function, values in zip((np.multiply, np.add), (gain, *bias), strict=False):
            tape(function, rows, values[: rows.shape[-2]], rows)

    return [[functools.partial(band, part) for part in parts]]
