"""Sizes as values, conditions on them, and arrays made from nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, InputError, LayerError, Shape, namespace
from planer_layers_basic._layers.tensor.shapes import Rearranging
from planer_layers_basic._support.arguments import dtype_name, integer, integers, number
from planer_layers_basic._support.axes import axis_in


class Size(Rearranging):
    """The size of `axis`, or without it the whole shape, as an int64 array on the host."""

    reads_shapes_only = True

    def __init__(self, axis: int | None = None) -> None:
        self.axis = None if axis is None else integer("axis", axis)

    def forward(self, x: Array) -> Array:
        sizes = x.shape if self.axis is None else x.shape[axis_in(self.axis, x.ndim)]
        return np.array(sizes, np.int64)

    def output_shape(self, *shapes: Shape) -> Shape:
        return (len(shapes[0]),) if self.axis is None else ()


class Require(Rearranging):
    """Has no result, and raises an InputError with `message` unless its input is all true."""

    result_count = 0

    def __init__(self, message: str) -> None:
        if not isinstance(message, str):
            raise LayerError(f"message must be a string, not {message!r}")
        self.message = message

    def forward(self, x: Array) -> tuple[()]:
        if not bool(namespace(x).all(x)):
            raise InputError(self.message)
        return ()

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        return []


class Arange(Rearranging):
    """The numbers from `start` up to `stop`, `step` apart, of type `dtype`. It has no input."""

    def __init__(self, start: float, stop: float, step: float = 1, dtype: str = "int64") -> None:
        self.start, self.stop = number("start", start), number("stop", stop)
        self.step, self.dtype = number("step", step), dtype_name(dtype)
        if self.step == 0 or not all(map(math.isfinite, (self.start, self.stop, self.step))):
            raise LayerError("start, stop and step must be finite, and step must not be zero")

    def forward(self, x: Any = ()) -> Array:
        steps = np.arange(self.output_shape()[0], dtype=np.int64)
        return (self.start + steps * self.step).astype(self.dtype)

    def output_shape(self, *shapes: Shape) -> Shape:
        length = self.stop - self.start
        exact = isinstance(length, int) and isinstance(self.step, int)
        return (max(math.ceil(-(-length // self.step) if exact else length / self.step), 0),)


class Full(Rearranging):
    """An array of `shape` and `dtype` that holds `value` everywhere. It has no input."""

    def __init__(self, shape: Sequence[int], value: float = 0, dtype: str = "float32") -> None:
        self.shape = integers("shape", shape, 0)
        self.value, self.dtype = number("value", value), dtype_name(dtype)

    def forward(self, x: Any = ()) -> Array:
        return np.broadcast_to(np.array(self.value).astype(self.dtype), self.shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.shape
