"""What follows a convolution, done to each band while it is still in the cache."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.ops import gates
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import bands
from planer_layers_basic._kernels.runtime.tape import TEMPORARY, Tape

ROW = 4096  # NumPy is fast only on long inner loops, so per-channel values are repeated to this
WITH_OPERAND = "add", "gain"


class Step(NamedTuple):
    """One of "clip" (low, high), "leaky" (slope), "scale" (factor), "add" (the next residual),
    "gain" (times the next, broadcast), "silu", "gelu", or "apply" (a layer's class, arguments)."""

    kind: str
    arguments: tuple[Any, ...] = ()


def repeated(values: Array) -> Array:
    """Per-channel values as (pixels, channels), for as many pixels as fill a row."""
    out = memory.empty((max(1, ROW // len(values)), len(values)))
    out[:] = values
    return out


@functools.lru_cache(maxsize=64)
def _row_of(value: float) -> Array:
    # `maximum` against an array is four times as fast as against a number.
    row = np.full(ROW, value, np.float32)
    row.flags.writeable = False
    return row


def in_rows(y: Array) -> Array:
    """A band as (..., pixels, channels), with as many pixels in a row as fit and divide it."""
    if y.flags.c_contiguous:
        y = y.reshape(-1, y.shape[-1])
    if y.strides[-2] != y.shape[-1] * y.itemsize:
        return y[..., None, :]
    most = max(1, ROW // y.shape[-1])
    return memory.split_axis(y, -2, next(n for n in range(most, 0, -1) if y.shape[-2] % n == 0))


def finish(
    tape: Tape,
    y: Array,
    bias: Array | None,
    steps: Sequence[Step],
    residuals: Sequence[Array],
    spare: Array,
) -> None:
    """Add the `repeated` bias and take the steps, in place. `spare` is as large as `y`."""
    rows, pending = in_rows(y), iter(residuals)
    row_shape = rows.shape[-2:]
    if bias is not None:
        if len(bias) >= row_shape[0] and bias.flags.c_contiguous:
            tape(np.add, rows, bias[: row_shape[0]], rows)
        else:  # some of the channels only
            tape(np.add, y, bias[0], y)
    for kind, arguments in steps:
        if kind == "clip":
            for bound, function in zip(arguments, (np.maximum, np.minimum), strict=True):
                if bound is not None:
                    fits = math.prod(row_shape) <= ROW
                    limit = memory.shaped(_row_of(bound), *row_shape) if fits else np.float32(bound)
                    tape(function, rows, limit, rows)
        elif kind == "leaky":
            scaled = memory.shaped(spare, *y.shape)
            tape(np.multiply, y, np.float32(arguments[0]), scaled)
            tape(np.maximum, y, scaled, y)
        elif kind == "scale":
            tape(np.multiply, y, np.float32(arguments[0]), y)
        elif kind in WITH_OPERAND:
            tape(np.add if kind == "add" else np.multiply, y, next(pending), y)
        elif kind in ("silu", "gelu"):
            for box in bands(y.shape, TEMPORARY):
                first, second = tape.temporaries(y[box].shape)
                if kind == "silu":
                    gates.silu(tape, np, y[box], first, y[box])
                else:
                    gates.gelu(tape, np, y[box], first, second, y[box])
        else:
            layer = arguments[0](**dict(arguments[1]))
            for box in bands(y.shape[:-1], memory.CACHED // y.shape[-1]):
                tape(_apply, layer._compute, y[box])


def _apply(compute: Callable[[Any, Array], Array], out: Array) -> None:
    out[...] = compute(np, out)
