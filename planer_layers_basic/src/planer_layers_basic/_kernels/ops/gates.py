"""SiLU and GELU as x / (1 + exp(y)), in the fewest passes, on buffers that the caller gives.

`call(function, *inputs, out)` makes each call, or records it. The buffers have the shape of `x`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from planer_core import Array

Call = Callable[..., None]

# y = x * k * (t + b + c / (t + d + e / (t + f))) with t = x * x. This minimax fit gives GELU to
# about 1e-7 and keeps three digits of its small values down to x = -4, in a third fewer passes than
# a polynomial would.
_K, _B, _C = -0.033071124894156076, 78.29516948112509, -379.4116607513238
_D, _E, _F = -0.05528546745060581, 323.77521623670077, 25.525226177997354


def at_once(function: Callable[..., object], *arguments: Any) -> None:
    function(*arguments[:-1], out=arguments[-1])


def _gate(call: Call, xp: Any, x: Array, y: Array, out: Array) -> None:
    call(xp.exp, y, y)
    call(xp.add, y, 1.0, y)
    call(xp.divide, x, y, out)


def silu(call: Call, xp: Any, x: Array, y: Array, out: Array) -> None:
    call(xp.negative, x, y)
    _gate(call, xp, x, y, out)


def gelu(call: Call, xp: Any, x: Array, t: Array, y: Array, out: Array) -> None:
    call(xp.multiply, x, x, t)
    call(xp.add, t, _F, y)
    for numerator, term in (_E, _D), (_C, _B):
        call(xp.divide, numerator, y, y)
        call(xp.add, y, t, y)
        call(xp.add, y, term, y)
    call(xp.multiply, y, _K, y)
    call(xp.multiply, y, x, y)
    _gate(call, xp, x, y, out)
