"""Turns an image of planes, as users give it, into the kernels' channels-last layout."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory, workers
from planer_layers_basic._kernels.runtime.bands import Band, bands
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands
from planer_layers_basic._kernels.runtime.tape import Tape, assign
from planer_layers_basic._support import settings

_BAND = 4 * memory.CACHED
_FEW_CHANNELS = 4


class Interleaving(Banded):
    """As the first kernel of a schedule, it fills the time that the threads take to wake."""

    def __init__(self, shape: Shape, threads: int) -> None:
        self.shape = shape[0], *shape[2:], shape[1]
        threads = threads if math.prod(shape) > memory.CACHED else 1
        self.bands = bands(self.shape[:-1], _BAND // shape[1], threads)

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        _copy(tape.copy, memory.channels_at_end(io.inputs[0]), io.out, band)


def channels_last(x: Array) -> Array:
    """NCHW data as a contiguous NHWC array. The kernels' own results need no copy."""
    moved = memory.channels_at_end(x)
    if moved.flags.c_contiguous and moved.flags.aligned:
        return moved
    out = memory.empty(moved.shape)
    kernel = Interleaving(x.shape, settings.current.threads if x.size > _BAND else 1)
    workers.run(partial(_copy, assign, moved, out), kernel.bands)
    return out


def _copy(copy: Callable[[Array, Array], None], source: Array, out: Array, band: Band) -> None:
    """NumPy's inner loop follows the output, so a picture's few channels go one at a time."""
    channels = out.shape[-1]
    for part in [(*band, n) for n in range(channels)] if channels <= _FEW_CHANNELS else [band]:
        copy(source[part], out[part])
