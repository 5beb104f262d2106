"""Chooses the input size that a report is for: the one that was asked for, or a usual one."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress

from planer_core import Graph, InputError, PlanerError, Shape, Value, leaves
from planer_core.tools import shape_problem, specialize
from planer_layers_basic.graphs._measuring import measured_shapes

_USUAL_SIZES = (224, 256, 64, 512, 416, 32)
_USUAL_VOLUME_SIZES = (64, 32, 96, 128, 16)


def with_shapes(graph: Graph, shapes: Sequence[Sequence[int]] | None = None) -> Graph:
    """The graph that summaries and drawings show: specialized, with every shape that can be found.

    Given shapes are checked against the graph's inputs. Without any, usual sizes are tried, and if
    the graph accepts none of them it is returned as it is.
    """
    if shapes is not None:
        return specialize(graph, checked_shapes(graph, shapes), measure=measured_shapes)
    guesses = [list(_guesses(graph, value)) for value in graph.inputs]
    for attempt in range(max(map(len, guesses), default=1)):
        with suppress(PlanerError):
            return with_shapes(graph, [options[attempt % len(options)] for options in guesses])
    return graph


def is_assumed(source: Graph, shown: Graph, shapes: Sequence[Sequence[int]] | None) -> bool:
    """Whether `with_shapes` chose an input size that neither the caller nor the model gave."""
    return shapes is None and [v.shape for v in source.inputs] != [v.shape for v in shown.inputs]


def checked_shapes(graph: Graph, shapes: Sequence[Sequence[int]]) -> list[Shape]:
    if len(shapes) != len(graph.inputs):
        names = ", ".join(repr(value.name) for value in graph.inputs)
        raise InputError(f"give one shape for each input ({names}), not {len(shapes)}")
    checked = []
    for value, given in zip(graph.inputs, shapes, strict=True):
        try:
            shape = tuple(map(operator.index, getattr(given, "shape", given)))
        except TypeError:
            raise InputError(f"a shape is a tuple such as (1, 3, 64, 64), not {given!r}") from None
        if min(shape, default=0) < 0:
            raise InputError(f"the shape {shape} has a negative size")
        if value.shape is not None and (problem := shape_problem(value.shape, shape)):
            raise InputError(f"input {value.name!r}: {problem}")
        checked.append(shape)
    return checked


def _guesses(graph: Graph, value: Value) -> Iterator[Shape]:
    # A net built by hand declares nothing, but its first layers' arguments hold the channel count.
    readers = [node.layer for node in graph.nodes[:8] if node.layer is not None]
    counts = [n for layer in readers for n in leaves(layer.para(), int) if type(n) is int and n > 0]
    ranks = (4, 2, 3, 5) if value.shape is None else (len(value.shape),)
    for rank in ranks:
        declared = (None,) * rank if value.shape is None else value.shape
        channels_free = rank > 1 and declared[1] is None
        for channels in list(dict.fromkeys([*counts[:4], 3, 1])) if channels_free else [1]:
            for size in _USUAL_SIZES if rank < 5 else _USUAL_VOLUME_SIZES:
                usual = (1, channels, *[size] * rank)
                yield tuple(usual[axis] if n is None else n for axis, n in enumerate(declared))
