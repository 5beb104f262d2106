"""The layer that stands for an engine's run, and keeps what the engine compiles it to."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, Layer, Plan, Shape, Value
from planer_core.sizes import Binding, Guards, Template, Variants, bound_graph
from planer_layers_basic._engine.views import View

Program = Callable[[Sequence[Array]], Any]


class CompiledRun(Layer):
    """Runs `graph`, which is compiled once for all the sizes and layouts that pass its guards.

    The sizes and strides of the inputs are variables, beside those of the plan. So a program is
    never given an array that it was not made for.
    """

    result_count, symbolic_sizes = None, True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.symbolic_sizes = True

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._binding = Guards(()).example
        self._programs: Variants[Program] = Variants()
        if len(graph.nodes) == 1 and (only := graph.nodes[0].layer):
            self.name, self.family = only.name, only.family

    @abstractmethod
    def _settings(self) -> Hashable:
        """What else a program depends on."""

    @abstractmethod
    def _compile(self, guards: Guards, inputs: Sequence[View], settings: Any) -> Template[Program]:
        """For inputs that lie like this in the buffers 1, 2 and so on.

        The result must not refer to the layer, or only the garbage collector could free a net.
        """

    def para(self) -> dict[str, Any]:
        return {}

    def bound(self, binding: Binding) -> Layer:
        twin = self.__copy__()
        vars(twin)["_binding"] = binding
        return twin

    def infer(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        for value, own in zip(outputs, self.graph.results, strict=False):
            value.shape, value.dtype = self._binding(own.shape), own.dtype

    def forward(self, x: Any) -> Any:
        arrays, key, numbers = [], [self._settings()], [*self._binding.numbers]
        for each in x if type(x) is list else (x,):
            if type(each) is not np.ndarray or not each.flags.aligned:
                each = np.array(each)
            arrays.append(each)
            key += each.dtype, each.ndim
            numbers += each.shape + each.strides
        given = self._template, arrays, numbers, key[0]
        return self._programs.get(tuple(key), tuple(numbers), *given)(arrays)

    def _template(
        self, arrays: Sequence[Array], numbers: Sequence[int], settings: Hashable
    ) -> Template[Program]:
        guards = Guards(numbers, self._binding.guards)
        return guards.record(lambda: self._compiled_for(arrays, guards, settings))

    def _compiled_for(
        self, arrays: Sequence[Array], guards: Guards, settings: Hashable
    ) -> Template[Program]:
        variables = map(guards.variable, itertools.count(len(self._binding.numbers)))
        views: list[View] = []
        for value, array in zip(self.graph.inputs, arrays, strict=True):
            shape, strides = (tuple(itertools.islice(variables, array.ndim)) for _ in range(2))
            planned: Any = value.shape
            # Another plugin's layer may give any type, or another shape than it said.
            if array.dtype != (value.dtype or np.float32) or shape != planned:
                return Template(guards, (), functools.partial(_plainly, self.graph))
            views.append(_view(len(views) + 1, planned, strides, array))
        return self._compile(guards, views, settings)


def _plainly(graph: Graph, binding: Binding) -> Program:
    return Plan(bound_graph(graph, binding)).run


def _view(buffer: int, shape: Shape, in_bytes: Sequence[Any], array: Array) -> View:
    """A stride stays a variable only where it leaves a gap."""
    strides, dense = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: abs(array.strides[axis])):
        if shape[axis] != 1 and in_bytes[axis] != 0:
            is_dense = in_bytes[axis] == dense * array.itemsize
            strides[axis] = dense if is_dense else in_bytes[axis] // array.itemsize
            dense = strides[axis] * shape[axis]
    return View(buffer, 0, shape, tuple(strides), array.itemsize)
