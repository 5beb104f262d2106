"""Division with a remainder that gives NumPy's results on every backend.

CuPy floors the rounded quotient of two floats, so `1 // 0.1` is 10, and takes the `fmod` of
integers through a double. Its `fmod` of floats and `floor_divide` of integers are exact, so the
rest is built from those two.
"""

from typing import Any

import numpy as np

from planer_core import Array


def floor_divide(xp: Any, a: Array, b: Array) -> Array:
    if xp is np or a.dtype.kind != "f":
        return xp.floor_divide(a, b)
    rest = xp.fmod(a, b)
    quotient = (a - rest) / b
    quotient = xp.where(_opposed(rest, b), quotient - 1, quotient)
    # The quotient is whole but for rounding, and NumPy takes the lower number at a tie.
    lower = xp.floor(quotient)
    whole = xp.where(quotient - lower > 0.5, lower + 1, lower)
    return xp.where(b == 0, a / b, xp.copysign(whole, a / b))


def remainder(xp: Any, a: Array, b: Array) -> Array:
    """The remainder with the sign of b."""
    if xp is np or a.dtype.kind != "f":
        return xp.remainder(a, b)
    rest = xp.fmod(a, b)
    return xp.copysign(xp.where(_opposed(rest, b), rest + b, rest), b)


def fmod(xp: Any, a: Array, b: Array) -> Array:
    """The remainder with the sign of a."""
    if xp is np or a.dtype.kind == "f":
        return xp.fmod(a, b)
    rest = xp.remainder(a, b)
    return xp.where(_opposed(rest, a), rest - b, rest)


def _opposed(rest: Array, other: Array) -> Array:
    return (rest != 0) & ((rest < 0) != (other < 0))
