"""The steps after a convolution, done to each band while it is still in the cache."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.ops import gates
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import bands
from planer_layers_basic._kernels.runtime.tape import TEMPORARY, Tape


class Step(NamedTuple):
    """What to do to `y`. "add" and "gain" add and multiply by the next of the step inputs."""

    kind: Literal["clip", "leaky", "scale", "add", "gain", "silu", "gelu", "apply"]
    low: float | None = None  # "clip": max(y, low)
    high: float | None = None  # "clip": min(y, high)
    factor: float = 1.0  # "leaky": max(y, y * factor). "scale": y * factor
    function: Callable[[Array], Array] = np.positive  # "apply": function(y)

    @property
    def takes_input(self) -> bool:
        return self.kind in ("add", "gain")


@functools.lru_cache(maxsize=64)
def _row_of(value: float) -> Array:
    # `maximum` against an array is four times as fast as against a number.
    return memory.constant(np.full(memory.ROW, value, np.float32))


def take_steps(
    tape: Tape,
    y: Array,
    bias: Array | None,
    steps: Sequence[Step],
    step_inputs: Sequence[Array],
    scratch: Array,
) -> None:
    """Add the `repeated` bias and take the steps, in place. `scratch` is as large as `y`."""
    rows, pending = memory.in_rows(y), iter(step_inputs)
    row_shape = rows.shape[-2:]
    if bias is not None:
        if len(bias) >= row_shape[0] and bias.flags.c_contiguous:
            tape(np.add, rows, bias[: row_shape[0]], rows)
        else:  # some of the channels only
            tape(np.add, y, bias[0], y)
    for step in steps:
        if step.kind == "clip":
            for bound, function in (step.low, np.maximum), (step.high, np.minimum):
                if bound is not None:
                    fits = math.prod(row_shape) <= memory.ROW
                    limit = memory.shaped(_row_of(bound), *row_shape) if fits else np.float32(bound)
                    tape(function, rows, limit, rows)
        elif step.kind == "leaky":
            scaled = memory.shaped(scratch, *y.shape)
            tape(np.multiply, y, np.float32(step.factor), scaled)
            tape(np.maximum, y, scaled, y)
        elif step.kind == "scale":
            tape(np.multiply, y, np.float32(step.factor), y)
        elif step.takes_input:
            tape(np.add if step.kind == "add" else np.multiply, y, next(pending), y)
        elif step.kind == "apply":
            for band in bands(y.shape[:-1], memory.CACHED // y.shape[-1]):
                tape(_apply, step.function, y[band])
        else:
            for band in bands(y.shape, TEMPORARY):
                first, second = tape.temporaries(y[band].shape)
                if step.kind == "silu":
                    gates.silu(tape, np, y[band], first, y[band])
                else:
                    gates.gelu(tape, np, y[band], first, second, y[band])


def _apply(function: Callable[[Array], Array], out: Array) -> None:
    out[...] = function(out)
