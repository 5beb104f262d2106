"""Activation functions."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, LayerError, Shape, namespace, parameter
from planer_core.sizes import larger, smaller
from planer_layers_basic._kernels.ops import gates
from planer_layers_basic._kernels.runtime.threads import blockwise
from planer_layers_basic._layers.elementwise import Pointwise, ShapeKeeping
from planer_layers_basic._support import special
from planer_layers_basic._support.arguments import choice, integer, number
from planer_layers_basic._support.arrays import extreme, narrowed, on_axis, total, widened
from planer_layers_basic._support.axes import axis_in


class ReLU(Pointwise):
    """max(x, 0)."""

    _keeps_integers = True

    def _compute(self, xp: Any, x: Array) -> Array:
        return xp.maximum(x, 0)


class LeakyReLU(Pointwise):
    """x where it is positive, and `slope * x` elsewhere."""

    _cost = 2

    def __init__(self, slope: float = 0.01) -> None:
        self.slope = number("slope", slope)

    def _compute(self, xp: Any, x: Array) -> Array:
        if self.slope == 0:
            return xp.maximum(x, 0)  # 0 * inf would spoil the general form
        y = x * self.slope
        return (xp.maximum if self.slope <= 1 else xp.minimum)(x, y, out=y)


class Clip(Pointwise):
    """x held between `low` and `high`, either of which may be None for no bound."""

    size_arguments = "low", "high"
    _cost = 2

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        self.low = None if low is None else number("low", low)
        self.high = None if high is None else number("high", high)

    @property
    def _keeps_integers(self) -> bool:  # type: ignore[override]
        return not isinstance(self.low, float) and not isinstance(self.high, float)

    def computed_sizes(self, *arrays: Array) -> Any:
        (y,) = arrays
        for rule, bound in (larger, self.low), (smaller, self.high):
            y = y if bound is None else np.frompyfunc(rule, 2, 1)(y, np.array(bound, object))
        return y

    def _compute(self, xp: Any, x: Array) -> Array:
        least, most = extreme(x.dtype, False), extreme(x.dtype, True)
        low = least if self.low is None else min(max(self.low, least), most)
        high = most if self.high is None else min(max(self.high, least), most)
        return xp.clip(x, x.dtype.type(min(low, high)), x.dtype.type(high))


class Sigmoid(Pointwise):
    """1 / (1 + exp(-x))."""

    _cost = 4

    def _compute(self, xp: Any, x: Array) -> Array:
        return special.sigmoid(xp, x)


class Tanh(Pointwise):
    """The hyperbolic tangent."""

    def _compute(self, xp: Any, x: Array) -> Array:
        return xp.tanh(x)


class SiLU(Pointwise):
    """x * sigmoid(x), also called swish."""

    _cost = 4

    def _compute(self, xp: Any, x: Array) -> Array:
        y = xp.empty_like(x)
        gates.silu(gates.at_once, xp, x, y, y)
        return y


class GELU(Pointwise):
    """x times the normal distribution function. `approximate` is "none" or "tanh"."""

    _cost = 8

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = choice("approximate", approximate, ("none", "tanh"))

    def _compute(self, xp: Any, x: Array) -> Array:
        if self.approximate == "none" and x.dtype == np.float64:
            return special.erfc(xp, x * -math.sqrt(0.5)) * 0.5 * x
        y = xp.empty_like(x)
        if self.approximate == "none":
            gates.gelu(gates.at_once, xp, x, xp.empty_like(x), y, y)
        else:
            gates.gelu_tanh(gates.at_once, xp, x, y, y)
        return y


def _ramp(xp: Any, x: Array, alpha: float, beta: float) -> Array:
    y = x * alpha
    y += beta
    return xp.clip(y, 0.0, 1.0, out=y)


class HardSigmoid(Pointwise):
    """`clip(alpha * x + beta, 0, 1)`. The defaults are PyTorch's."""

    _cost = 4

    def __init__(self, alpha: float = 1 / 6, beta: float = 0.5) -> None:
        self.alpha, self.beta = number("alpha", alpha), number("beta", beta)

    def _compute(self, xp: Any, x: Array) -> Array:
        return _ramp(xp, x, self.alpha, self.beta)


class HardSwish(Pointwise):
    """x * clip(x / 6 + 1 / 2, 0, 1)."""

    _cost = 5

    def _compute(self, xp: Any, x: Array) -> Array:
        y = _ramp(xp, x, 1 / 6, 0.5)
        y *= x
        return y


class Mish(Pointwise):
    """x * tanh(softplus(x))."""

    _cost = 7

    def _compute(self, xp: Any, x: Array) -> Array:
        # tanh(log(1 + e)) is n / (n + 2) with n = e * (e + 2). It has reached 1 long before 40.
        e = xp.minimum(x, 40.0)
        xp.exp(e, out=e)
        n = e + 2
        n *= e
        n /= xp.add(n, 2, out=e)
        n *= x
        return n


class ELU(Pointwise):
    """`scale * (x if x > 0 else alpha * expm1(input_scale * x))`, which covers SELU and CELU."""

    _cost = 4

    def __init__(self, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> None:
        self.alpha, self.scale = number("alpha", alpha), number("scale", scale)
        self.input_scale = number("input_scale", input_scale)

    def _compute(self, xp: Any, x: Array) -> Array:
        y = xp.minimum(x, 0)
        if self.input_scale != 1:
            y *= self.input_scale
        xp.expm1(y, out=y)
        y *= self.alpha
        y += xp.maximum(x, 0)
        if self.scale != 1:
            y *= self.scale
        return y


class Softplus(Pointwise):
    """log(1 + exp(beta * x)) / beta, and x itself where `beta * x` exceeds `threshold`."""

    _cost = 5

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = number("beta", beta), number("threshold", threshold)

    def _compute(self, xp: Any, x: Array) -> Array:
        scaled = x * self.beta
        return xp.where(scaled > self.threshold, x, special.softplus(xp, scaled) / self.beta)


class Threshold(Pointwise):
    """`value` where x is at most `threshold`, and x elsewhere."""

    def __init__(self, threshold: float, value: float = 0.0) -> None:
        self.threshold, self.value = number("threshold", threshold), number("value", value)

    def _compute(self, xp: Any, x: Array) -> Array:
        return xp.where(x <= self.threshold, xp.asarray(self.value, dtype=x.dtype), x)


class Shrink(Pointwise):
    """0 where |x| is at most `threshold`; elsewhere x, moved towards 0 by `bias`."""

    _cost = 3

    def __init__(self, threshold: float = 0.5, bias: float = 0.0) -> None:
        self.threshold, self.bias = number("threshold", threshold), number("bias", bias)

    def _compute(self, xp: Any, x: Array) -> Array:
        moved = xp.where(x < -self.threshold, x + self.bias, x - self.bias)
        return xp.where(xp.abs(x) <= self.threshold, xp.zeros((), dtype=x.dtype), moved)


class PReLU(ShapeKeeping):
    """A leaky ReLU whose slopes are learned, on x of shape (N, C, ...).

    Args:
        channels: The length of `weight`: C for a slope in each channel, or 1 for one in all.
    """

    family = "activation"
    _cost = 2

    def __init__(self, channels: int = 1) -> None:
        self.channels = integer("channels", channels, 1)
        self.weight = parameter(self.channels)

    def _mixed(self, rank: int) -> Sequence[int]:
        return (1,) if self.channels > 1 else ()

    def output_shape(self, *shapes: Shape) -> Shape:
        if self.channels > 1 and shapes[0][1:2] != (self.channels,):
            raise LayerError(f"it expects {self.channels} channels on axis 1")
        return shapes[0]

    def forward(self, x: Array) -> Array:
        self.output_shape(x.shape)
        xp, wide = namespace(x), widened(x.reshape(x.shape or (1,)))
        y = xp.minimum(wide, 0)
        y *= on_axis(self.weight, 1, x.ndim) if self.channels > 1 else self.weight
        y += xp.maximum(wide, 0)
        return narrowed(y, x).reshape(x.shape)


class _Normalized(ShapeKeeping):
    """A function of each line along `axis` that no constant added to the line changes."""

    family = "activation"
    _cost = 5

    def __init__(self, axis: int = -1) -> None:
        self.axis = integer("axis", axis)

    @abstractmethod
    def _finish(self, xp: Any, shifted: Array) -> Array:
        """The result, in place, for lines along the last axis whose maximum is 0."""

    def _lines(self, xp: Any, x: Array) -> Array:
        return self._finish(xp, x - xp.max(x, axis=-1, keepdims=True))

    def _mixed(self, rank: int) -> Sequence[int]:
        return (axis_in(self.axis, rank),)

    def forward(self, x: Array) -> Array:
        if x.ndim == 0:
            return self.forward(x.reshape(1)).reshape(())
        xp, axis = namespace(x), axis_in(self.axis, x.ndim)
        y = xp.moveaxis(widened(x), axis, -1)
        if x.size:
            y = blockwise(functools.partial(self._lines, xp), y, inner=1)
        return narrowed(xp.moveaxis(y, -1, axis), x)


class Softmax(_Normalized):
    """exp(x), scaled to sum to 1 along `axis`."""

    def _finish(self, xp: Any, shifted: Array) -> Array:
        xp.exp(shifted, out=shifted)
        shifted /= total(shifted, (shifted.ndim - 1,))
        return shifted


class LogSoftmax(_Normalized):
    """The logarithm of the softmax along `axis`."""

    def _finish(self, xp: Any, shifted: Array) -> Array:
        # The largest term is 1, and is kept out of the sum: it would swallow the small ones.
        last, largest = (shifted.ndim - 1,), (shifted == 0).astype(shifted.dtype)
        others = total(xp.exp(shifted) - largest, last)
        shifted -= xp.log1p(others + (total(largest, last) - 1))
        return shifted
