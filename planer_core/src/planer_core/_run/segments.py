"""A segment is a run of layers whose shapes follow from its inputs. Most nets are a single one."""

from __future__ import annotations

import copy
import itertools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from planer_core._contract.graph import Graph, Value
from planer_core._contract.guards import Guards
from planer_core._contract.sizes import Size
from planer_core._contract.trees import map_leaves
from planer_core._run.contents import Contents
from planer_core._run.plan import Plan
from planer_core._run.specializing import EndOfSegment, SymbolicSpecializer, last_costly
from planer_core._run.variants import Variants

_MOST_READ = 8  # numbers in an input whose contents may be variables, such as a shape or a flag


class Unread(BaseException):
    """Planning needs the contents of an input, which `Segment.sizes` gives from now on."""


class Segment:
    """The nodes of a graph from `start` on, which need the values `inputs`. Its end varies."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.start, self.inputs = graph, 0, graph.inputs
        self.variants: Variants[Plan] = Variants()
        self._last_costly = last_costly(graph.nodes)
        self._last_use = {v: n for n, node in enumerate(graph.nodes) for v in node.inputs}
        self._last_use |= dict.fromkeys(graph.results, len(graph.nodes))
        self._by_start = weakref.WeakValueDictionary[int, Segment]()
        self._read: tuple[int, ...] = ()  # the inputs whose contents are variables

    def sizes(self, arrays: Sequence[Any]) -> tuple[tuple[Hashable, ...], tuple[int, ...]]:
        """What a plan must be made for exactly, and the variables that it may be bound to."""
        kinds: list[Any] = []
        numbers: list[int] = []
        for array in arrays:
            numbers += (shape := array.shape)
            kinds += type(array), array.dtype, len(shape)
        read: tuple[int, ...] = ()
        for position in self._read:
            if _is_readable(array := arrays[position]):
                read += (position,)
                numbers += array.ravel().tolist() + [0] * (_MOST_READ - array.size)
        return (read, *kinds), tuple(numbers)

    def specialize(
        self, arrays: Sequence[Any], read: Sequence[int], guards: Guards, is_plain: bool
    ) -> tuple[Graph, Segment | None]:
        """The segment's graph, and the next segment, whose inputs are that graph's results."""
        firsts = list(itertools.accumulate((len(array.shape) for array in arrays), initial=0))
        inputs = [Value(v.name, None, x.dtype) for v, x in zip(self.inputs, arrays, strict=True)]
        positions = {value: position for position, value in enumerate(inputs)}

        def give_shape(value: Value) -> None:
            """Only when it is first used, so that a value which passes through adds no guard."""
            position = positions[value]
            shape = tuple(arrays[position].shape)
            declared = (not self.start and self.inputs[position].shape) or [None] * len(shape)
            value.shape = tuple(
                size if is_plain or fixed is not None else guards.length(guards.variable(n))
                for n, (size, fixed) in enumerate(zip(shape, declared), firsts[position])  # noqa: B905
            )

        def variables(value: Value) -> list[Size]:
            if (position := positions[value]) not in read:
                self._read = *(n for n in self._read if n != position), position
                raise Unread
            value.shape = tuple(map(int, value.shape or ()))  # type: ignore[arg-type]
            first = firsts[-1] + _MOST_READ * read.index(position)
            return [guards.variable(first + n) for n in range(arrays[position].size)]

        readable = {v for v, x in zip(inputs, arrays, strict=True) if _is_readable(x)}
        contents = Contents(set() if is_plain else readable, variables)
        specializer = SymbolicSpecializer(guards, contents, is_plain)
        known = dict(zip(self.inputs, inputs, strict=True))
        unshaped = known.copy()
        for old in list(unshaped) if is_plain else ():
            give_shape(unshaped.pop(old))
        nodes = self._graph.nodes
        for end in range(self.start, len(nodes)):
            for old in nodes[end].inputs:
                if old in unshaped:
                    give_shape(unshaped.pop(old))
            specializer.may_end = self.start < end <= self._last_costly
            try:
                specializer.add(nodes[end], known)
            except EndOfSegment:
                passed = [value for value in known if self._last_use.get(value, -1) >= end]
                graph = specializer.graph(inputs, [known[value] for value in passed])
                return graph, self._starting_at(end, passed)
        outputs = map_leaves(self._graph.outputs, Value, lambda value: known.get(value, value))
        return specializer.graph(inputs, outputs), None

    def _starting_at(self, start: int, inputs: Sequence[Value]) -> Segment:
        """One for all the plans that end there, so that its own plans serve them all."""
        segment = copy.copy(self)
        segment.start, segment.inputs, segment.variants, segment._read = (
            start,
            inputs,
            Variants(),
            (),
        )
        return self._by_start.setdefault(start, segment)

    def rest(self) -> Graph:
        """All that remains to be run, as it is before planning."""
        return Graph(self.inputs, self._graph.nodes[self.start :], self._graph.outputs)


def _is_readable(array: Any) -> bool:
    return type(array) is np.ndarray and array.size <= _MOST_READ and array.dtype.kind in "iub"
