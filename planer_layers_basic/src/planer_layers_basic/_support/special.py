"""Functions that NumPy lacks, from whole-array operations. Input is float32 or float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array

# erf(x / sqrt(2)) = tanh(x * P(x**2)) within 1.4e-7 for all x: a minimax fit, lowest power first.
_NORMAL_TANH = (
    0.797884493,
    0.0363339113,
    -3.29547466e-05,
    -5.52779459e-05,
    3.9731138e-06,
    -1.33646905e-07,
    1.80936412e-09,
)
_ERFC_RANGE = 26.0  # erfc underflows soon after


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Horner's rule in one new array. Coefficients run from the lowest power."""
    y = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        y += coefficient
        y *= x
    y += coefficients[0]
    return y


def erf(xp: Any, x: Array) -> Array:
    if x.dtype == np.float64:
        return xp.copysign(1 - erfc(xp, xp.abs(x)), x)
    x = x * math.sqrt(2)
    y = polynomial(x * x, _NORMAL_TANH)
    y *= x
    return xp.tanh(y, out=y)


@functools.cache
def _erfc_fit(degree: int) -> list[float]:
    """P such that erfc(z) = t * exp(P(2t - 1) - z**2), where t = 2 / (2 + z)."""
    low = 2 / (2 + _ERFC_RANGE)
    t = low + (1 - low) * (1 + np.cos(np.linspace(0, math.pi, 8 * degree))) / 2
    z = 2 / t - 2
    wanted = np.log([math.erfc(each) * math.exp(each * each) for each in z] / t)
    series = np.polynomial.chebyshev.chebfit(2 * t - 1, wanted, degree)
    return [float(each) for each in np.polynomial.chebyshev.cheb2poly(series)]


def erfc(xp: Any, x: Array) -> Array:
    t = 2 / (2 + xp.abs(x))
    tail = t * xp.exp(polynomial(2 * t - 1, _erfc_fit(24 if x.dtype == np.float64 else 10)) - x * x)
    return xp.where(x < 0, 2 - tail, tail)


def sigmoid(xp: Any, x: Array) -> Array:
    # Not through tanh, which would round the lower tail to zero.
    y = xp.negative(x)
    xp.exp(y, out=y)
    y += 1
    return xp.divide(1, y, out=y)


def softplus(xp: Any, x: Array) -> Array:
    y = xp.log1p(xp.exp(-xp.abs(x)))
    y += xp.maximum(x, 0)
    return y
