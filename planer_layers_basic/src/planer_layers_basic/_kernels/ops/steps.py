"""The steps that end a fused layer, done to each band while it is still in the cache.

Each step is a function `(tape, x, y, *operands)` that fills `y` from `x`, which may be `y` itself.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.ops import gates
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import bands
from planer_layers_basic._kernels.runtime.tape import TEMPORARY, Tape

_NUMPY_2 = int(np.__version__.partition(".")[0]) >= 2

_LONG_RUN = 512  # channels that are a long enough inner loop on their own
_ROOT_6 = math.sqrt(6)


class Step(Protocol):
    """What the kernels need of a fused layer's step."""

    @property
    def op(self) -> str: ...
    @property
    def args(self) -> tuple[float, ...]: ...
    @property
    def takes_input(self) -> bool: ...
    def apply(self, y: Array, operand: Array = None) -> Array: ...
    def __hash__(self) -> int: ...


def by_channel(tape: Tape, function: Any, x: Array, repeated: Array, y: Array) -> None:
    """`y = function(x, values)`, for values by channel that are `memory.repeated`."""
    whole_rows = x is y or (x.flags.c_contiguous and y.flags.c_contiguous)
    if whole_rows and y.shape[-1] < _LONG_RUN and repeated.flags.c_contiguous:
        rows = memory.in_rows(y)
        tape(function, rows if x is y else x.reshape(rows.shape), repeated[: rows.shape[-2]], rows)
    else:
        tape(function, x, repeated[0], y)


def _binary(function: Any, tape: Tape, x: Array, y: Array, operand: Array | float) -> None:
    """An operand with one short run of channels for each sample is first repeated along a row."""
    if not isinstance(operand, float) and y.ndim > 1 and not any(operand.strides[1:-1]):
        samples, channels = len(y) if operand.strides[0] else 1, y.shape[-1]
        worth_it = channels < _LONG_RUN and samples * memory.ROW <= min(y.size // 2, TEMPORARY)
        if worth_it and x.flags.c_contiguous and y.flags.c_contiguous:
            row = memory.in_rows(y[0] if samples > 1 else y).shape[-2:]
            repeated = tape.temporary((samples, 1, *row), second=True)
            strides = operand.strides[0], 0, 0, operand.strides[-1]
            tape.copy(memory.strided(operand, repeated.shape, strides), repeated)
            x, operand, y = x.reshape(samples, -1, *row), repeated, y.reshape(samples, -1, *row)
    tape(function, x, operand, y)


def _reversed(function: Any, tape: Tape, x: Array, y: Array, operand: Array | float) -> None:
    tape(function, operand, x, y)


@functools.lru_cache(maxsize=256)
def _row_of(value: float, channels: int) -> Array:
    return memory.repeated(np.full(channels, value, np.float32))


def _bounded(function: Any, tape: Tape, x: Array, y: Array, bound: Array | float) -> None:
    # `maximum` against an array is three times as fast as against a number.
    if isinstance(bound, float) and y.shape[-1] <= memory.ROW:
        by_channel(tape, function, x, _row_of(bound, y.shape[-1]), y)
    else:
        _binary(function, tape, x, y, bound)


def _clip(tape: Tape, x: Array, y: Array, low: float, high: float) -> None:
    # `maximum` has the quicker loop, and `clip` starts sooner. In NumPy 1, `clip` is scalar code.
    if _NUMPY_2 and (high < math.inf or y.size <= 2 * memory.CACHED):
        tape(np.ndarray.clip, x, low, high, y)
        return
    _bounded(np.maximum, tape, x, y, low)
    if high < math.inf:
        _bounded(np.minimum, tape, y, y, high)


def _saturate(tape: Tape, x: Array, y: Array, low: float, high: float) -> None:
    _bounded(np.fmax, tape, x, y, low)
    _bounded(np.minimum, tape, y, y, high)


def _leaky(tape: Tape, x: Array, y: Array, slope: float) -> None:
    scaled = tape.temporary(y.shape)
    tape(np.multiply, x, slope, scaled)
    tape(np.maximum if slope <= 1 else np.minimum, x, scaled, y)


def _prelu(tape: Tape, x: Array, y: Array, slopes: Array) -> None:
    negative = tape.temporary(y.shape)
    _bounded(np.minimum, tape, x, negative, 0.0)
    _binary(np.multiply, tape, negative, negative, slopes)
    _bounded(np.maximum, tape, x, y, 0.0)
    tape(np.add, y, negative, y)


def _hard_sigmoid(tape: Tape, x: Array, y: Array, alpha: float, beta: float) -> None:
    tape(np.multiply, x, alpha, y)
    tape(np.add, y, beta, y)
    _clip(tape, y, y, 0.0, 1.0)


def _hard_swish(tape: Tape, x: Array, y: Array) -> None:
    ramp = tape.temporary(y.shape)
    _hard_sigmoid(tape, x, ramp, 1 / 6, 0.5)
    tape(np.multiply, x, ramp, y)


def _hard_swish_of_scaled(tape: Tape, x: Array, y: Array) -> None:
    ramp = tape.temporary(y.shape)
    tape(np.add, x, _ROOT_6 / 2, ramp)
    _clip(tape, ramp, ramp, 0.0, _ROOT_6)
    tape(np.multiply, x, ramp, y)


def _silu_of_negated(tape: Tape, x: Array, y: Array) -> None:
    divisor = tape.temporary(y.shape)
    tape(np.exp, x, divisor)
    tape(np.subtract, -1.0, divisor, divisor)
    tape(np.divide, x, divisor, y)


def _gated(function: Any, tape: Tape, x: Array, y: Array, *args: float) -> None:
    function(tape, np, x, tape.temporary(y.shape), y, *args)


def _gelu(tape: Tape, x: Array, y: Array) -> None:
    gates.gelu(tape, np, x, tape.temporary(y.shape), tape.temporary(y.shape, second=True), y)


def _unary(function: Any, tape: Tape, x: Array, y: Array) -> None:
    tape(function, x, y)


def _plainly(step: Step, *arguments: Array, out: Array) -> None:
    out[...] = step.apply(*arguments)


def _any_other(step: Step, tape: Tape, x: Array, y: Array, *operands: Any) -> None:
    tape(functools.partial(_plainly, step), x, *(operands if step.takes_input else ()), y)


_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_UNARY = {
    **{op: getattr(np, op) for op in ("tanh", "exp", "log", "sqrt", "abs", "square", "sin", "cos")},
    "round": np.rint,
}
_STEPS: dict[str, Callable[..., None]] = {
    **{op: functools.partial(_binary, function) for op, function in _ARITHMETIC.items()},
    **{op: functools.partial(_unary, function) for op, function in _UNARY.items()},
    "rsub": functools.partial(_reversed, np.subtract),
    "rdiv": functools.partial(_reversed, np.divide),
    "max": functools.partial(_bounded, np.maximum),
    "min": functools.partial(_bounded, np.minimum),
    "sigmoid": functools.partial(_gated, gates.sigmoid),
    "silu": functools.partial(_gated, gates.silu),
    "gelu_tanh": functools.partial(_gated, gates.gelu_tanh),
    "gelu": _gelu,
    "clip": _clip,
    "saturate": _saturate,
    "leaky": _leaky,
    "prelu": _prelu,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": _hard_swish,
}
# These take one pass fewer where the weights before them take in a factor.
_OF_SCALED = {
    ("hard_swish", ()): (1 / _ROOT_6, _hard_swish_of_scaled),
    ("silu", (1.0,)): (-1.0, _silu_of_negated),
}
_WITHOUT_TEMPORARIES = {*_ARITHMETIC, *_UNARY, "rsub", "rdiv", "clip", "saturate", "hard_sigmoid"}


class Steps:
    """A layer's steps, ready to take. With `may_scale`, their input must be times `factor`."""

    def __init__(self, steps: Sequence[Step], may_scale: bool = False) -> None:
        self.input_count = sum(step.takes_input for step in steps)
        self._in_pieces = any(step.op not in _WITHOUT_TEMPORARIES for step in steps)
        self._steps: list[tuple[Callable[..., None], tuple[float, ...] | None]] = [
            (
                _STEPS.get(step.op) or functools.partial(_any_other, step),
                None if step.takes_input else tuple(map(float, step.args)),
            )
            for step in steps
        ]
        self.factor = 1.0
        if may_scale and steps and (found := _OF_SCALED.get((steps[0].op, steps[0].args))):
            self.factor, self._steps[0] = found[0], (found[1], ())

    def take(self, tape: Tape, x: Array, y: Array, operands: Sequence[Array] = ()) -> None:
        """Fill `y` from `x`, which may be `y`. The operands have their shape."""
        if y.size <= TEMPORARY or not self._in_pieces:
            self._take(tape, x, y, operands)
            return
        for band in bands(y.shape, TEMPORARY):
            piece = y[band]
            self._take(tape, piece if x is y else x[band], piece, [each[band] for each in operands])

    def _take(self, tape: Tape, x: Array, y: Array, operands: Sequence[Array]) -> None:
        pending = iter(operands)
        for function, args in self._steps:
            function(tape, x, y, *((next(pending),) if args is None else args))
            x = y
        if x is not y:
            tape.copy(x, y)


@functools.lru_cache(maxsize=256)
def ready(steps: tuple[Step, ...], may_scale: bool = False) -> Steps:
    return Steps(steps, may_scale)
