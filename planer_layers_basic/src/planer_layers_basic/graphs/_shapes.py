"""Chooses the input size that a report is for: the one that was asked for, or a usual one."""

import functools
import operator
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from planer_core import Graph, InputError, PlanerError, Shape, Value, leaves
from planer_core.tools import LAST_EDIT, shape_problem, specialize
from planer_layers_basic.graphs._measuring import measured_shapes

_USUAL_SIZES = (224, 256, 64, 512, 416, 32)
_USUAL_VOLUME_SIZES = (64, 32, 96, 128, 16)
_ANSWERS_KEPT = 64  # for each graph: a search for the next size that it takes asks for dozens
_answers = weakref.WeakKeyDictionary[Graph, tuple[object, Any]]()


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


class Shapes(NamedTuple):
    """Those of a graph's values, each None where it is unknown. `inner` has them by name."""

    inputs: Sequence[Any]
    results: Sequence[Any]
    inner: dict[str, Any]


def shapes_of(graph: Graph, shapes: Sequence[Shape] | None = None, measure: Any = None) -> Shapes:
    """The shapes in `with_shapes(graph, shapes)`, or as `specialize` finds them with `measure`.

    Answers and refusals are kept until a layer is edited, since each picture asks again, and
    working one out can take longer than running the net.
    """
    edit, answer = _answers.get(graph, (None, None))
    if edit is not LAST_EDIT[0]:
        find = functools.partial(_shapes_or_refusal, weakref.ref(graph))
        _answers[graph] = LAST_EDIT[0], (answer := functools.lru_cache(_ANSWERS_KEPT)(find))
    found = answer(None if shapes is None else tuple(map(tuple, shapes)), measure)
    if not isinstance(found, Shapes):
        raise found()
    return found


def _shapes_or_refusal(reference: Any, shapes: Any, measure: Any) -> Any:
    graph = reference()
    try:
        found = (
            specialize(graph, shapes, measure=measure) if measure else with_shapes(graph, shapes)
        )
    except PlanerError as error:  # whose traceback would keep the graph alive
        return functools.partial(type(error), *error.args)
    inner = {value.name: value.shape for node in found.nodes for value in node.outputs}
    return Shapes([x.shape for x in found.inputs], [y.shape for y in found.results], inner)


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
