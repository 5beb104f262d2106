"""The kernels in which each value of the result comes from one value of each input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from planer_core import Array, Shape
from planer_layers_basic._kernels.ops.steps import Step, ready
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import UNDIVIDED, Band
from planer_layers_basic._kernels.runtime.kernel import Banded, Kernel, Operands
from planer_layers_basic._kernels.runtime.tape import Tape, Task

_BAND = 2 * memory.CACHED
_COPIED_BAND = 4 * memory.CACHED
_FEW_CHANNELS = 4


class Elementwise(Banded):
    """Steps, and nothing before them."""

    def __init__(self, shape: Shape, steps: tuple[Step, ...], threads: int) -> None:
        self._steps = ready(steps)
        self.step_input_count = self._steps.input_count
        self.divide(shape, _BAND, threads, pixelwise=True)
        self.alike = self.bands

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        self._steps.take(tape, io.x[band], io.out[band], [x[band] for x in io.step_inputs])


class Concatenation(Banded):
    """Copies each input, of any strides, to its own range along one axis of the result.

    The ranges may have steps where the axis is the last. With one input, it changes the layout.
    """

    def __init__(self, shape: Shape, axis: int, ranges: tuple[range, ...], threads: int) -> None:
        self.shape, self._axis, self._ranges = shape, axis, ranges
        last = axis == len(shape) - 1
        if last and len(shape) > 1:
            self.divide(shape[:-1], _COPIED_BAND // shape[-1], threads, pixelwise=True)
        else:
            self.divide(shape, _COPIED_BAND, threads)
            if self.shares and len(self.shares.starts) > 1 and axis == 0:
                self.shares = self.shares._replace(local=False)

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        before, after = band[: self._axis], band[self._axis + 1 :]
        part = band[self._axis] if self._axis < len(band) else slice(0, self.shape[-1])
        for x, whole in zip(io.inputs, self._ranges, strict=True):
            own = slice(max(part.start - whole.start, 0), max(part.stop - whole.start, 0))
            if at := whole[own]:
                target = io.out[(*before, slice(at.start, at.stop, at.step), *after)]
                _copy(tape, x[(*before, own, *after)], target)


def copying(shape: Shape, threads: int) -> Concatenation:
    """As the first kernel of a schedule, a copy fills the time that the threads take to wake."""
    threads = threads if math.prod(shape) > memory.CACHED else 1
    return Concatenation(shape, len(shape) - 1, (range(shape[-1]),), threads)


def _copy(tape: Tape, source: Array, out: Array) -> None:
    """NumPy's inner loop follows the output, so a picture's few planes go one at a time."""
    if 1 < out.shape[-1] <= _FEW_CHANNELS < out.size and source.strides[-1] != memory.ITEM:
        for channel in range(out.shape[-1]):
            tape.copy(source[..., channel], out[..., channel])
    else:
        tape.copy(source, out)


class SmallFunction(Kernel):
    """For small arrays: `function(*arguments, *inputs, out=out)`, on one thread."""

    shares = UNDIVIDED

    def __init__(self, function: Callable[..., object], arguments: Sequence[float], _: int) -> None:
        self._function = partial(function, *arguments)

    def stages(self, io: Operands) -> list[list[Task]]:
        return [[lambda tape: tape(self._function, *io.inputs, io.out)]]
