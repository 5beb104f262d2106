"""The steps that end a fused layer: cheap functions of each value of its result."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from planer_core import Array, Layer, namespace
from planer_layers_basic._layers.nn import activations
from planer_layers_basic._layers.tensor.arithmetic import Unary
from planer_layers_basic._support import special
from planer_layers_basic._support.arrays import promoted

FUNCTIONS = ("exp", "log", "sqrt", "rsqrt", "abs", "square", "erf", "sin", "cos", "round")
"""The steps that are a `Unary` layer of the same name."""


class Saturate(activations.Clip):
    """A Clip that gives `low` for NaN, as Quantize does."""

    def _compute(self, xp: Any, x: Array) -> Array:
        return xp.minimum(xp.fmax(x, self.low), self.high)


ACTIVATIONS: dict[str, tuple[type[Layer], tuple[str, ...]]] = {
    "saturate": (Saturate, ("low", "high")),
    "leaky": (activations.LeakyReLU, ("slope",)),
    "sigmoid": (activations.Sigmoid, ()),
    "tanh": (activations.Tanh, ()),
    "hard_sigmoid": (activations.HardSigmoid, ("alpha", "beta")),
    "hard_swish": (activations.HardSwish, ()),
    "mish": (activations.Mish, ()),
    "elu": (activations.ELU, ("alpha", "scale", "input_scale")),
    "softplus": (activations.Softplus, ("beta", "threshold")),
}
"""The steps that are one layer, with the attributes that are their arguments."""

_BINARY: dict[str, Callable[[Any, Array, Any], Array]] = {
    "add": lambda xp, y, b: y + b,
    "sub": lambda xp, y, b: y - b,
    "rsub": lambda xp, y, b: b - y,
    "mul": lambda xp, y, b: y * b,
    "div": lambda xp, y, b: y / b,
    "rdiv": lambda xp, y, b: b / y,
    "max": lambda xp, y, b: xp.maximum(y, b),
    "min": lambda xp, y, b: xp.minimum(y, b),
    "prelu": lambda xp, y, b: xp.minimum(y, 0) * b + xp.maximum(y, 0),
}


class Step(NamedTuple):
    """One operation on a fused layer's running result `y`.

    "add", "sub", "mul", "div", "max", "min", "rsub" (b - y), "rdiv" (b / y) and "prelu" (y where
    it is positive, and b * y elsewhere) have a second operand b. It is `args[0]`, or without
    `args` the next input of the layer, which broadcasts to the shape of y.

    The others are functions of y, with these `args`: "clip" (low, high), "saturate" (the same, but
    NaN becomes low), "leaky" (slope), "silu" (beta, for y * sigmoid(beta * y)), "hard_sigmoid"
    (alpha, beta), "elu" (alpha, scale, input_scale) and "softplus" (beta, threshold). These have
    none: "sigmoid", "tanh", "gelu", "gelu_tanh", "hard_swish", "mish", "exp", "log", "sqrt",
    "rsqrt", "abs", "square", "erf", "sin", "cos" and "round" (to the nearest whole number, and from
    a tie to the even one).
    """

    op: str
    args: tuple[float, ...] = ()

    @property
    def takes_input(self) -> bool:
        """Whether its operand is an input of the layer."""
        return self.op in _BINARY and not self.args

    def apply(self, y: Array, operand: Array = None) -> Array:
        """The step's result for floats of any backend. `y` is left unchanged."""
        if self.op not in _BINARY:
            return _function(self)(y)
        y, b = (y, self.args[0]) if self.args else promoted([y, operand])
        return _BINARY[self.op](namespace(y), y, b)

    def __repr__(self) -> str:
        return self.op + (f"({', '.join(f'{n:g}' for n in self.args)})" if self.args else "")


RELU = Step("clip", (0.0, math.inf))


@functools.lru_cache(maxsize=256)
def _function(step: Step) -> Callable[[Array], Array]:
    op, args = step
    layer: Layer
    if op in ACTIVATIONS:
        layer = ACTIVATIONS[op][0](*args)
    elif op == "clip":
        layer = activations.ReLU() if step == RELU else activations.Clip(*args)
    elif op in ("gelu", "gelu_tanh"):
        layer = activations.GELU("none" if op == "gelu" else "tanh")
    elif op != "silu":
        layer = Unary(op)
    elif args == (1,):
        layer = activations.SiLU()
    else:
        return lambda y: y * special.sigmoid(namespace(y), y * args[0])
    return layer.forward
