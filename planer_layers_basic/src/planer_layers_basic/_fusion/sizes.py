"""Sizes that are not known yet, and the arithmetic that a net does with them.

A free size is represented by a stand-in: a huge number that is unrelated to every other. Sums and
products of stand-ins are then equal only where those of the real sizes always are, so ordinary
integer code can reason about them. Every other operation gives a new stand-in.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Layer, Shape
from planer_layers_basic._layers.tensor.arithmetic import Add, Cast, Compare, Div, Mul, Sub, Where
from planer_layers_basic._layers.tensor.gather import Gather
from planer_layers_basic._layers.tensor.reductions import Reduce
from planer_layers_basic._layers.tensor.shapes import Flatten, Identity, Reshape, Squeeze, Unsqueeze
from planer_layers_basic._layers.tensor.slicing import Concatenate, Index, Split

RESHAPING = (Reshape, Flatten, Squeeze, Unsqueeze)
"""The layers that keep all values in their order."""

_MOVING = (*RESHAPING, Identity, Index, Split, Concatenate)
_BASE, _MODULUS = 0x5E3779B97F4A7C15F39CC0605CEDC835, 2**127 - 1


def is_free(size: Any) -> bool:
    """Whether a number is a stand-in. No real one exceeds 64 bits."""
    return isinstance(size, int) and size.bit_length() > 64


def any_free(sizes: Any) -> bool:
    return any(map(is_free, sizes))


class Sizes:
    """Hands out the stand-ins of one graph, and knows a little about them."""

    def __init__(self) -> None:
        self._stand_ins: dict[Hashable, int] = {}
        self.above_one: set[int] = set()
        self.lengths: set[int] = set()  # these are never negative
        self.positive: set[int] = set()

    def named(self, *key: Hashable) -> int:
        """The stand-in for a size, which is the same for the same key."""
        if key not in self._stand_ins:
            self._stand_ins[key] = pow(_BASE, len(self._stand_ins) + 1, _MODULUS)
        return self._stand_ins[key]

    def unrelated(self) -> int:
        return self.named(object())

    def is_length(self, size: int) -> bool:
        return size in self.lengths if is_free(size) else size >= 0

    def is_positive(self, size: int) -> bool:
        return (size in self.positive or size in self.above_one) if is_free(size) else size > 0

    def broadcast(self, *shapes: Shape) -> Shape:
        """The shape of an elementwise result, wherever the shapes allow one."""
        rank = max(map(len, shapes))
        columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
        return tuple(self._common(frozenset(column) - {1}) for column in columns)

    def _common(self, sizes: frozenset[int]) -> int:
        certain = [size for size in sizes if not is_free(size) or size in self.above_one]
        if certain or len(sizes) < 2:
            return min(certain or sizes, default=1)
        return self.named("broadcast", sizes)

    def computed(self, layer: Layer, arrays: Sequence[Array]) -> Any:
        """A layer's result for integers among which are stand-ins, or None if it is unknown.

        The arrays and the result hold Python objects.
        """
        kind = type(layer)
        if kind in _MOVING:
            return layer.forward(list(arrays) if kind is Concatenate else arrays[0])
        if kind is Gather and not any_free(arrays[1].flat):
            return layer.forward([arrays[0], arrays[1].astype(np.int64)])
        if isinstance(layer, Reduce) and layer.function == "prod" and arrays[0].ndim == 1:
            product = functools.reduce(functools.partial(self._each, Mul()), arrays[0], 1)
            return np.array(product, object).reshape(layer.output_shape(arrays[0].shape))
        if kind in (Add, Sub, Mul, Div, Compare, Where, Cast):
            return np.frompyfunc(functools.partial(self._each, layer), len(arrays), 1)(*arrays)
        return None

    def _each(self, layer: Layer, *numbers: int) -> int:
        first, second = numbers[0], numbers[-1]
        match layer:
            case Cast(dtype="int64" | "int32") if is_free(first):
                return first
            case Where() if not is_free(first):
                return numbers[1] if first else numbers[2]
            case Compare(relation="eq") if first == second or self._differ(first, second):
                return first == second
            case Sub():
                return first - second
            case Add() | Mul():
                result = sum(numbers) if isinstance(layer, Add) else math.prod(numbers)
            case _ if any_free(numbers):
                result = self.named(type(layer), repr(layer.para()), numbers)
            case _:
                arrays = [np.array(number) for number in numbers]
                return int(layer.forward(arrays if len(arrays) > 1 else arrays[0]))
        if isinstance(layer, (Add, Mul, Div)) and all(map(self.is_length, numbers)):
            self.lengths.add(result)
        if isinstance(layer, (Add, Mul)) and all(map(self.is_positive, numbers)):
            self.positive.add(result)
        return result

    def _differ(self, first: int, second: int) -> bool:
        small, large = sorted((first, second))
        return not is_free(small) and (
            (large in self.above_one and small < 2) or (large in self.lengths and small < 0)
        )
