"""Sizes as values, conditions on them, and arrays made from nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, InputError, LayerError, Shape, Value, namespace
from planer_core.sizes import is_symbolic
from planer_layers_basic._layers.standard import INT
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

    def _result_type(self, *inputs: Value) -> Any:
        return INT

    def computed_sizes(self, *arrays: Array) -> Any:
        return arrays[0] if self.axis is None else arrays[0][axis_in(self.axis, len(arrays[0]))]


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

    size_arguments = "start", "stop"

    def __init__(self, start: float, stop: float, step: float = 1, dtype: str = "int64") -> None:
        self.start, self.stop = number("start", start), number("stop", stop)
        self.step, self.dtype = number("step", step), dtype_name(dtype)
        floats = [each for each in (self.start, self.stop, self.step) if isinstance(each, float)]
        if self.step == 0 or not all(map(math.isfinite, floats)):
            raise LayerError("start, stop and step must be finite, and step must not be zero")

    def forward(self, x: Any = ()) -> Array:
        steps = np.arange(self.output_shape()[0], dtype=np.int64)
        return (self.start + steps * self.step).astype(self.dtype)

    def output_shape(self, *shapes: Shape) -> Shape:
        start, stop, step = given = self.start, self.stop, self.step
        if is_symbolic(start, stop):
            start, stop, step = (
                int(n) if isinstance(n, float) and n % 1 == 0 else n for n in given
            )
        if any(isinstance(each, float) for each in (start, stop, step)):
            return (max(math.ceil((stop - start) / step), 0),)
        return (max(-((start - stop) // step), 0),)  # type: ignore[return-value]

    def _result_type(self, *inputs: Value) -> Any:
        return np.dtype(self.dtype)

    def computed_sizes(self, *arrays: Array) -> Any:
        numbers = self.start, self.stop, self.step
        if any(isinstance(each, float) for each in numbers):
            return None
        return [self.start + n * self.step for n in range(self.output_shape()[0])]


class Full(Rearranging):
    """An array of `shape` and `dtype` that holds `value` everywhere. It has no input."""

    size_arguments = "shape", "value"

    def __init__(self, shape: Sequence[int], value: float = 0, dtype: str = "float32") -> None:
        self.shape = integers("shape", shape, 0)
        self.value, self.dtype = number("value", value), dtype_name(dtype)

    def forward(self, x: Any = ()) -> Array:
        return np.broadcast_to(np.array(self.value).astype(self.dtype), self.shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def _result_type(self, *inputs: Value) -> Any:
        return np.dtype(self.dtype)

    def computed_sizes(self, *arrays: Array) -> Any:
        return [self.value] * math.prod(self.shape) if is_symbolic(self.value) else None
