"""The layer that stands for a run of others, and the programs that it is compiled to."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, LayerError, Value, leaves
from planer_core.sizes import Binding, Guards, Size, Template, same
from planer_layers_basic import settings
from planer_layers_basic.engines import CompiledRun, Program, View, dense_strides
from planer_native._lowering import RULES
from planer_native._lowering.builder import Builder, dtype_of
from planer_native._lowering.layout import place_parts
from planer_native._lowering.levels import with_stored_levels
from planer_native._runtime.memory import address_of
from planer_native._runtime.table import Table


class NativeRun(CompiledRun):
    """Runs `graph` in C. Results keep the layout that they were computed in, except those that
    are `returned`: they leave the net, which wants them row-major."""

    name = "native"

    def __init__(
        self, graph: Graph, returned: Collection[Value] = (), is_heavy: bool = False
    ) -> None:
        super().__init__(graph)
        self._returned, self._is_heavy = frozenset(returned), is_heavy

    def _settings(self) -> bool:
        return settings.current().winograd

    def _compile(self, guards: Guards, inputs: Sequence[View], settings: Any) -> Template[Program]:
        builder = Builder(winograd=settings)
        builder.is_heavy = self._is_heavy
        for value, view in zip(self.graph.inputs, inputs, strict=True):
            builder.tensors[value] = view._replace(buffer=builder.buffer(0))
        nodes = with_stored_levels(self.graph)
        place_parts(builder, nodes)
        for node in nodes:
            RULES[type(node.layer)].lower(builder, node, node.layer)
        results = [_handed_out(builder, v, v in self._returned) for v in self.graph.results]
        made = {result.buffer: builder.sizes[result.buffer] for result in results}
        if checks := bool(builder.fault_buffer):
            made[builder.fault_buffer] = 1
        table = builder.table([*range(1, len(inputs) + 1), *made])
        # As `np.ndarray` takes them: a shape, a buffer by its position, an offset and strides.
        layouts = [
            (
                y.shape,
                [*made].index(y.buffer),
                y.itemsize * y.offset,
                tuple(y.itemsize * step for step in y.strides),
            )
            for y in results
        ]
        dtypes = list(map(dtype_of, self.graph.results))
        outputs = [*made.values()], layouts
        sizes = [*table.sizes, *leaves(outputs, Size)]

        def finish(binding: Binding) -> Program:
            return _Call(table.bound(binding), dtypes, checks, *binding(outputs))

        return Template(guards, sizes, finish)


class _Call:
    """If it `checks` indices, the last of its buffers is the byte that reports a bad one."""

    def __init__(
        self,
        table: Table,
        dtypes: Sequence[Any],
        checks: bool,
        sizes: Sequence[int],
        layouts: Sequence[Any],
    ) -> None:
        self._checks = checks
        self._table, self._sizes, self.nbytes = table, sizes, table.nbytes
        self._layouts = list(zip(dtypes, layouts, strict=True))

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        made = [np.empty(size, np.uint8) for size in self._sizes]
        if self._checks:
            made[-1][0] = 0
        self._table.run(settings.current().threads, list(map(address_of, (*arrays, *made))))
        if self._checks and made[-1][0]:
            raise LayerError("an index is out of range")
        return [
            np.ndarray(shape, dtype, made[buffer], offset, strides)
            for dtype, (shape, buffer, offset, strides) in self._layouts
        ]


def _handed_out(builder: Builder, value: Value, row_major: bool) -> View:
    """The value in a buffer that the program makes, and that holds nothing else for a caller."""
    tensor = builder.read(value)
    if tensor.itemsize != dtype_of(value).itemsize:
        raise TypeError(f"a result of type {dtype_of(value)} has items of {tensor.itemsize} bytes")
    size, count = builder.sizes[tensor.buffer], math.prod(tensor.shape)
    if row_major:
        flat = tensor.viewed((count,)) if same(size, count * tensor.itemsize) else None
        if flat is None or not flat.is_dense_along(0):
            return builder.copied(tensor)
        return tensor._replace(strides=dense_strides(tensor.shape))
    return builder.copied(tensor, tensor.order()) if same(size, 0) else tensor
