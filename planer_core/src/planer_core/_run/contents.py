"""Follows the arithmetic that a net does on sizes, through small arrays that hold symbolic ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.graph import Node, Value
from planer_core._contract.layer import Layer, apply, held_sizes
from planer_core._contract.shapes import Shape
from planer_core._contract.sizes import Size, derived, is_symbolic, planning
from planer_core._contract.trees import leaves

_MOST_NUMBERS = 64


class Sizes(Layer):
    """An array of `values` that follow from the net's input sizes. It exists only in plans."""

    family, symbolic_sizes = "shape", True

    def __init__(self, values: Any, dtype: str) -> None:
        self.values, self.dtype = values, dtype

    def forward(self, x: Any = ()) -> Array:
        return np.array(self.values, self.dtype)

    def output_shape(self, *shapes: Shape) -> Shape:
        return np.array(self.values, object).shape

    def infer(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        outputs[0].dtype = np.dtype(self.dtype)


class Contents:
    """What is known of values that are not constant, as arrays of integers and sizes.

    A float is held as the bits of a float64. `read(value)` gives the variables for the contents of
    an input, and `readable` has the inputs for which it can.
    """

    def __init__(self, readable: set[Value], read: Callable[[Value], Sequence[Size]]) -> None:
        self._readable, self._read = readable, read
        self._known: dict[Value, Array] = {}
        self._producers: dict[Value, Node] = {}

    def follow(self, node: Node) -> list[Node]:
        """The nodes to plan for this one: simpler ones, where its results are known exactly."""
        if not self._compute_exactly(node):
            self._producers.update(dict.fromkeys(node.outputs, node))
            return [node]
        return [
            Node.of(Sizes(self._known[value].tolist(), str(value.dtype)), [], [value], node.name)
            for value in node.outputs
            if value.constant is None
        ]

    def demand(self, value: Value, reads_inputs: bool) -> Array | None:
        """The contents, if they follow from sizes, and with `reads_inputs` from small inputs."""
        if (needed := self._needed_for(value, reads_inputs)) is None:
            return None
        for each in needed:
            if each in self._readable:
                self._known[each] = _objects(self._read(each), each)
            elif not self._is_known(each) and not self._compute_exactly(self._producers[each]):
                self._compute_by_calls(self._producers[each])
        return self._known[value] if value.constant is None else value.constant

    def pinned(self, value: Value) -> Array:
        """Contents that were demanded, as a plain array. The plan then serves no others."""
        if value.constant is not None:
            return value.constant
        return _decoded(list(map(int, self._known[value].flat)), value)

    def _is_known(self, value: Value) -> bool:
        return value.constant is not None or value in self._known

    def _needed_for(self, value: Value, reads_inputs: bool) -> list[Value] | None:
        """The values to work out, each after those that it needs; None if one depends on data."""
        needed: dict[Value, None] = {}
        pending = [(value, False)]
        while pending:
            each, is_ready = pending.pop()
            if self._is_known(each) or each in needed:
                continue
            node: Any = self._producers.get(each)
            if is_ready or (reads_inputs and each in self._readable):
                needed[each] = None
            elif node and all(map(_is_small, node.outputs)) and _is_repeatable(node.layer):
                pending += [(each, True), *((given, False) for given in node.inputs)]
            else:
                return None
        return list(needed)

    def _compute_exactly(self, node: Node) -> bool:
        """By the layer's own rule, which keeps sums and products of sizes comparable."""
        layer: Any = node.layer
        if not (layer.symbolic_sizes and node.outputs and all(map(_is_integers, node.outputs))):
            return False
        if layer.reads_shapes_only:
            arrays = [np.array(value.shape, object) for value in node.inputs]
        elif all(self._is_known(value) and _is_integers(value) for value in node.inputs):
            arrays = [np.array(self._known.get(v, v.constant), object) for v in node.inputs]
        else:
            return False
        if (found := layer.computed_sizes(*arrays)) is None:
            return False
        pairs = zip(node.outputs, found if isinstance(found, tuple) else [found], strict=False)
        results = {
            value: _objects(np.ravel(np.array(each, object)), value) for value, each in pairs
        }
        if not all(_fits(size, value.dtype) for value in results for size in results[value].flat):
            return False
        for value, contents in results.items():
            self._record(value, contents)
        return True

    def _compute_by_calls(self, node: Node) -> None:
        """As a function of the sizes that it is given, which each binding will call."""
        layer: Any = node.layer
        varying = [value for value in node.inputs if value.constant is None]
        operands = [size for value in varying for size in self._known[value].flat]

        @functools.lru_cache(maxsize=1)
        def results(*numbers: int) -> list[Array]:
            remaining = iter(numbers)
            arrays = [
                _decoded([next(remaining) for _ in range(_count(value))], value)
                if value in varying
                else value.constant
                for value in node.inputs
            ]
            with np.errstate(all="ignore"):
                return list(leaves(apply(layer, arrays, None), (np.ndarray, np.generic)))

        def entry(result: int, position: int, *numbers: int) -> int:
            number = results(*numbers)[result].flat[position]
            return int(np.float64(number).view(np.int64) if number.dtype.kind == "f" else number)

        entry.__name__ = layer.name
        examples = results(*planning.get().example(operands))
        for result, (value, example) in enumerate(zip(node.outputs, examples, strict=False)):
            value.dtype = example.dtype
            entries = [derived(entry, result, n, *operands) for n in range(example.size)]
            self._record(value, _objects(entries, value))

    def _record(self, value: Value, contents: Array) -> None:
        if is_symbolic(*contents.flat):
            self._known[value] = contents
        else:
            value.constant = _decoded(contents.ravel().tolist(), value)
            value.constant.flags.writeable = False


def _objects(entries: Any, value: Value) -> Array:
    """A boolean is always decided, with a guard."""
    plain = bool if value.dtype == bool else planning.get().simplified
    shape: Any = value.shape
    return np.array(list(map(plain, entries)), object).reshape(shape)


def _decoded(numbers: Sequence[int], value: Value) -> Array:
    dtype: Any = value.dtype
    shape: Any = value.shape
    floats = np.array(numbers, np.int64).view(np.float64) if dtype.kind == "f" else numbers
    return np.array(floats, dtype).reshape(shape)


def _count(value: Value) -> int:
    return math.prod(value.shape)  # type: ignore[arg-type]


def _is_small(value: Value) -> bool:
    shape = value.shape
    return shape is not None and not is_symbolic(*shape) and _count(value) <= _MOST_NUMBERS


def _is_integers(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iub" and _is_small(value)


def _is_repeatable(layer: Layer) -> bool:
    is_plain = layer.symbolic_sizes and not held_sizes(layer)
    return is_plain and not layer.is_random and layer.family != "control"


def _fits(size: Any, dtype: Any) -> bool:
    """Whether the type holds a size. No size that fits in memory comes near the ends of int64."""
    if dtype == np.int64:
        size = planning.get().example(size)
    return dtype.kind == "b" or bool(np.iinfo(dtype).min <= size <= np.iinfo(dtype).max)
