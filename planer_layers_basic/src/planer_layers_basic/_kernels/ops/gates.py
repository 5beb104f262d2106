"""SiLU and GELU as x / (1 + exp(y)), in the fewest passes, on buffers that the caller gives.

The buffers have the shape of `x`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from planer_core import Array

Tape = Callable[..., None]  # makes a call that writes to its last argument, or records it

# y = x * k * (t + b + c / (t + d + e / (t + f))) with t = x * x. This minimax fit gives GELU to
# about 1e-7 and keeps three digits of its small values down to x = -4, in a third fewer passes than
# a polynomial would.
_K, _B, _C = -0.033071124894156076, 78.29516948112509, -379.4116607513238
_D, _E, _F = -0.05528546745060581, 323.77521623670077, 25.525226177997354
# GELU's approximation by tanh is y = x * (linear + cubic * x * x).
_LINEAR = -2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def at_once(function: Callable[..., object], *arguments: Any) -> None:
    """The tape of a layer, which records nothing."""
    function(*arguments[:-1], out=arguments[-1])


def _gate(tape: Tape, xp: Any, x: Array | float, y: Array, out: Array) -> None:
    tape(xp.exp, y, y)
    tape(xp.add, y, 1.0, y)
    tape(xp.divide, x, y, out)


def sigmoid(tape: Tape, xp: Any, x: Array, y: Array, out: Array) -> None:
    tape(xp.negative, x, y)
    _gate(tape, xp, 1.0, y, out)


def silu(tape: Tape, xp: Any, x: Array, y: Array, out: Array, beta: float = 1.0) -> None:
    tape(xp.multiply, x, -beta, y)
    _gate(tape, xp, x, y, out)


def gelu(tape: Tape, xp: Any, x: Array, t: Array, y: Array, out: Array) -> None:
    tape(xp.multiply, x, x, t)
    tape(xp.add, t, _F, y)
    for numerator, term in (_E, _D), (_C, _B):
        tape(xp.divide, numerator, y, y)
        tape(xp.add, y, t, y)
        tape(xp.add, y, term, y)
    tape(xp.multiply, y, _K, y)
    tape(xp.multiply, y, x, y)
    _gate(tape, xp, x, y, out)


def gelu_tanh(tape: Tape, xp: Any, x: Array, y: Array, out: Array) -> None:
    tape(xp.multiply, x, x, y)
    tape(xp.multiply, y, _CUBIC, y)
    tape(xp.add, y, _LINEAR, y)
    tape(xp.multiply, y, x, y)
    _gate(tape, xp, x, y, out)
