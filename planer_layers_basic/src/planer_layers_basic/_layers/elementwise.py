"""Bases for layers that keep their input's shape."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from planer_core import Array, Footprint, Shape, Value, namespace
from planer_core.sizes import broadcast_shapes
from planer_layers_basic._kernels.runtime.threads import blockwise
from planer_layers_basic._layers.standard import Standard, float_type, promoted_type
from planer_layers_basic._support.arrays import narrowed, widened


class ShapeKeeping(Standard):
    """The result has the shape of the first input, and mixes values along `_mixed` axes only."""

    _cost = 1  # operations for each value

    def _mixed(self, rank: int) -> Sequence[int]:
        """The axes, from the front, along which values mix or weights differ."""
        return ()

    def output_shape(self, *shapes: Shape) -> Shape | list[Shape] | None:
        return shapes[0]

    def flops(self, *shapes: Shape) -> int | None:
        return self._cost * math.prod(shapes[0])

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        rank = len(shapes[0])
        return None if axis + rank in self._mixed(rank) else Footprint()


class Broadcasting(Standard):
    """Each result depends on the inputs at its own position, after broadcasting."""

    family = "arithmetic"

    def output_shape(self, *shapes: Shape) -> Shape:
        return broadcast_shapes(*shapes)

    def flops(self, *shapes: Shape) -> int:
        return math.prod(self.output_shape(*shapes)) * max(len(shapes) - 1, 1)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint:
        return Footprint()

    def _result_type(self, *inputs: Value) -> Any:
        return promoted_type(inputs)


class Pointwise(ShapeKeeping):
    """A function of one value, which takes floats to floats of the same type."""

    family = "activation"
    _keeps_integers = False

    @abstractmethod
    def _compute(self, xp: Any, x: Array) -> Array:
        """The function of a block with at least one axis, which is left unchanged."""

    def forward(self, x: Array) -> Array:
        if x.ndim == 0:
            # NumPy gives 0-d arrays no `out`, and 1.x promotes them with Python's numbers.
            return self.forward(x.reshape(1)).reshape(())
        exact = self._keeps_integers and x.dtype.kind in "iu"
        compute = functools.partial(self._compute, namespace(x))
        return narrowed(blockwise(compute, x if exact else widened(x)), x)

    def _result_type(self, *inputs: Value) -> Any:
        dtype = inputs[0].dtype
        is_exact = self._keeps_integers and dtype is not None and dtype.kind in "iu"
        return dtype if is_exact else float_type(dtype)
