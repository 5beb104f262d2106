"""Random numbers, which each call draws anew."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from planer_core import Array, Shape, Value, namespace
from planer_layers_basic._layers.standard import FLOAT, Standard
from planer_layers_basic._support.arguments import choice, integer

_shared: np.random.Generator | None = None  # made when needed: numpy.random is slow to import


def set_seed(seed: int | None) -> None:
    """Restart the numbers of all Random layers that have no seed of their own.

    The same calls in the same order then give the same results. None restarts them unpredictably.
    """
    global _shared
    _shared = None if seed is None else np.random.default_rng(integer("seed", seed, 0))


class Random(Standard):
    """Random numbers in the shape of x: float64 if x is, and otherwise float32.

    Args:
        distribution: "uniform", from 0 up to 1, or "normal", with mean 0 and variance 1.
        seed: Gives the layer a sequence of its own, which starts when the layer is made and goes
            on from call to call. Without it, the layer draws from the one that `set_seed` starts.
    """

    family = "arithmetic"
    is_random = True

    def __init__(self, distribution: str = "uniform", seed: int | None = None) -> None:
        self.distribution = choice("distribution", distribution, ("uniform", "normal"))
        self.seed = None if seed is None else integer("seed", seed, 0)
        self._own = None if seed is None else np.random.default_rng(self.seed)

    def forward(self, x: Array) -> Array:
        source = self._own or _shared or np.random.default_rng()
        draw = source.random if self.distribution == "uniform" else source.standard_normal
        values = draw(x.shape, np.float64 if x.dtype == np.float64 else np.float32)
        return namespace(x).asarray(values)

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def flops(self, *shapes: Shape) -> int:
        return math.prod(shapes[0])

    def _result_type(self, *inputs: Value) -> Any:
        dtype = inputs[0].dtype
        return dtype if dtype is None or dtype == np.float64 else FLOAT
