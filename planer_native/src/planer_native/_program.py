"""The layer that stands for a run of others, and the programs that it is compiled to."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, Layer, Plan, Shape, Value
from planer_layers_basic import settings
from planer_native._lowering import RULES
from planer_native._lowering.builder import Builder, shape_of, tensor_of
from planer_native._lowering.layout import plan_homes
from planer_native._lowering.products import additive
from planer_native._lowering.tensors import Tensor, dense_strides
from planer_native._runtime.memory import address_of

_PROGRAMS_KEPT = 4


class Program:
    """A graph as one table of operations, for inputs that are laid out as these arrays are.

    Results keep the layout that they were computed in, except those that are `row_major`.
    """

    def __init__(
        self, graph: Graph, arrays: Sequence[Array], row_major: Collection[Value], winograd: bool
    ) -> None:
        builder = Builder(winograd)
        for value, array in zip(graph.inputs, arrays, strict=True):
            builder.tensors[value] = tensor_of(array, builder.buffer(0))
        plan_homes(builder, graph.nodes)
        for node in graph.nodes:
            RULES[type(node.layer)].lower(builder, node, node.layer)
        self._results = [_handed_out(builder, v, v in row_major) for v in graph.outputs]
        self._sizes = {result.buffer: builder.sizes[result.buffer] for result in self._results}
        self._table = builder.table([*range(1, len(arrays) + 1), *self._sizes])
        self._kept = builder.kept

    def run(self, arrays: Sequence[Array], threads: int) -> list[Array]:
        made = {buffer: np.empty(size, np.float32) for buffer, size in self._sizes.items()}
        self._table.run(threads, [*map(address_of, arrays), *map(address_of, made.values())])
        return [
            np.ndarray(shape, np.float32, made[buffer], 4 * offset, [4 * step for step in strides])
            for buffer, offset, shape, strides in self._results
        ]


def _handed_out(builder: Builder, value: Value, row_major: bool) -> Tensor:
    """The value in a buffer that the program makes, and that holds nothing else for a caller."""
    tensor = builder.read(value)
    size = builder.sizes[tensor.buffer]
    if row_major:
        flat = tensor.viewed((size,)) if size == math.prod(tensor.shape) else None
        if flat is None or not flat.is_dense_along(0):
            return builder.copied(tensor)
        return tensor._replace(strides=dense_strides(tensor.shape))
    return tensor if size else builder.copied(tensor, tensor.order())


class NativeRun(Layer):
    """Runs `graph` in C. The `returned` results leave the net, which wants them row-major."""

    name = "native"
    result_count = None

    def __init__(self, graph: Graph, returned: Collection[Value] = ()) -> None:
        self.graph, self._returned = graph, returned
        self._programs: dict[Any, Program] = {}
        if len(graph.nodes) == 1 and (only := graph.nodes[0].layer):
            self.name, self.family = only.name, only.family

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        return list(map(shape_of, self.graph.outputs))

    def forward(self, x: Any) -> Any:
        given = x if isinstance(x, list) else [x]
        arrays = list(map(_for_c, self.graph.inputs, given))
        if any(array is None for array in arrays):
            return Plan(self.graph).run(given)
        now = settings.current()
        key = now.winograd, *[array.strides for array in arrays]
        program = self._programs.get(key)
        if program is None:
            program = Program(self.graph, arrays, self._returned, now.winograd)
            # Replaced whole, so that threads need no lock.
            self._programs = dict([*self._programs.items(), (key, program)][-_PROGRAMS_KEPT:])
        return program.run(arrays, now.threads)


def _for_c(value: Value, array: Any) -> Array:
    """The array as C reads it, or None if it is not what the plan expected."""
    if not isinstance(array, np.ndarray) or array.shape != value.shape:
        return None
    if value.dtype == np.bool_:
        return additive(array) if array.dtype == np.bool_ else None
    if array.dtype != np.float32:
        return None
    return array if array.flags.aligned else array.copy()
