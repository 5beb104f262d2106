"""Layers that run graphs of layers: a branch and a loop."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from planer_core import (
    Array,
    Graph,
    LayerError,
    Net,
    PlanerError,
    Shape,
    Value,
    namespace,
    use_backend,
)
from planer_core.sizes import is_symbolic
from planer_core.tools import Executor, current, specialize
from planer_layers_basic._layers.standard import Standard
from planer_layers_basic._support.arguments import dtype_name, integer, integers
from planer_layers_basic._support.exactness import directly


class _Runner:
    """Runs a graph as a net does, but takes its inputs as they are."""

    def __init__(self, name: str, graph: Graph) -> None:
        if not (isinstance(graph, Graph) and isinstance(graph.outputs, tuple)):
            raise LayerError(f"{name} must be a Graph whose outputs are a tuple of values")
        self._graph = graph
        self._executor: Executor | None = None  # made when needed, since most branches are inlined

    def __call__(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        if len(arrays) != len(self._graph.inputs):
            raise LayerError(f"its graph takes {len(self._graph.inputs)} inputs, not {len(arrays)}")
        if self._executor is None:
            graph = Net.from_graph(self._graph).graph  # a copy, with values of its own
            for value in graph.inputs:
                value.shape = None
            self._executor = Executor(graph)
        return tuple(self._executor.compute(arrays, current()))


def _single(array: Array, what: str) -> Any:
    if array.size != 1:
        raise LayerError(f"its {what} must be one value, and has shape {tuple(array.shape)}")
    return array.reshape(())


class _Control(Standard):
    family = "control"
    _direct = False  # whether its convolutions must be, for the sake of the layers after it

    @abstractmethod
    def _results(self, inputs: list[Array]) -> Sequence[Array]: ...

    def forward(self, x: Any) -> Any:
        inputs = x if isinstance(x, list) else [x]
        with use_backend(namespace(x)):
            results = directly(self._results, inputs) if self._direct else self._results(inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def _result_type(self, *inputs: Value) -> Any:
        return None


class If(_Control):
    """From `[condition, *inputs]`: the results of one of two graphs for those inputs.

    Only the chosen graph runs. If the net's input shapes decide the condition, the chosen graph
    takes this layer's place in the plan.

    Args:
        then: The graph for a true condition. Its outputs are a tuple.
        otherwise: The graph for a false one, with as many inputs and outputs.
    """

    def __init__(self, then: Graph, otherwise: Graph) -> None:
        self._runners = _Runner("otherwise", otherwise), _Runner("then", then)
        self.then, self.otherwise, self.result_count = then, otherwise, len(then.outputs)
        if (len(then.inputs), self.result_count) != (len(otherwise.inputs), len(otherwise.outputs)):
            raise LayerError("the two graphs must have equally many inputs, and outputs")

    def _results(self, inputs: list[Array]) -> Sequence[Array]:
        return self._runners[bool(_single(inputs[0], "condition"))](inputs[1:])

    def inlined(self, *constants: Array | None) -> Graph | None:
        if constants[0] is None:
            return None
        chosen = self.then if _single(constants[0], "condition") else self.otherwise
        return Graph([Value(), *chosen.inputs], chosen.nodes, chosen.outputs)

    def output_shape(self, *shapes: Shape) -> list[Shape] | None:
        if any(is_symbolic(*shape) for shape in shapes):
            return None  # the branch that is not taken must add no guards
        try:
            first, second = (
                [value.shape for value in specialize(graph, shapes[1:]).results]
                for graph in (self.then, self.otherwise)
            )
        except PlanerError:  # that is an error only if the branch is taken
            return None
        known: list[Any] = first
        return known if first == second and None not in first else None


class Loop(_Control):
    """From `[count, condition, *carried, *fixed]`: runs a graph while both allow another round.

    The results are the carried values after the last round, and then the stacked ones.

    Args:
        body: The graph of one round. It takes `[round, condition, *carried, *fixed]`, where
            `round` is an int64 that counts from 0. Its outputs are the tuple
            `(condition, *carried, *stacked)`. Carried values may change their shape.
        stacked: A dict for each output that is collected from every round: the new `axis`, and the
            `dtype` and `shape` of one round's value, which serve where no round runs.
    """

    def __init__(self, body: Graph, stacked: Sequence[Mapping[str, Any]] = ()) -> None:
        self._runner = _Runner("body", body)
        self.body, self.result_count = body, len(body.outputs) - 1
        self.stacked = [_stacking(**entry) for entry in stacked]
        self._carried = self.result_count - len(self.stacked)
        if not 0 <= self._carried <= len(body.inputs) - 2:
            raise LayerError("the body lacks the round, the condition or a carried value")

    def _results(self, inputs: list[Array]) -> Sequence[Array]:
        count, condition, *given = inputs
        carried, fixed, rounds = given[: self._carried], given[self._carried :], []
        for turn in range(int(_single(count, "count"))):
            if not _single(condition, "condition"):
                break
            condition, *results = self._runner([np.array(turn, "i8"), condition, *carried, *fixed])
            carried = results[: self._carried]
            if self.stacked:
                rounds.append(results[self._carried :])
        stacks = [
            _stack(namespace(inputs), [results[position] for results in rounds], **entry)
            for position, entry in enumerate(self.stacked)
        ]
        return [*carried, *stacks]

    def output_shape(self, *shapes: Shape) -> None:
        """Unknown, and never to be found by running the loop on samples."""


def _stacking(axis: int = 0, dtype: str = "float32", shape: Sequence[int] = ()) -> dict[str, Any]:
    sizes = list(integers("shape", shape, least=0))
    return {"axis": integer("axis", axis), "dtype": dtype_name(dtype), "shape": sizes}


def _stack(xp: Any, arrays: list[Array], axis: int, dtype: str, shape: list[int]) -> Array:
    if not arrays:
        return xp.moveaxis(xp.zeros((0, *shape), dtype=dtype), 0, axis)
    return xp.stack(arrays, axis=axis)
