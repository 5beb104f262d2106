"""Matches the arguments of a call, by position and by name, with a graph's inputs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from planer_core._contract.errors import InputError, did_you_mean
from planer_core._contract.graph import Graph, Value
from planer_core._contract.layer import Recorder
from planer_core._plugins.extras import basic_graphs

_NAMES_SHOWN = 8


def unpacked(
    inputs: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a call. A lone mapping, such as a tokenizer's result, is inputs by name."""
    if len(inputs) == 1 and not named and isinstance(inputs[0], Mapping):
        return (), {str(name): item for name, item in inputs[0].items()}
    return inputs, dict(named)


def in_order(graph: Graph, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> list[Any]:
    """One array for each of the graph's inputs, from a call in either of two forms.

    One form gives the inputs themselves. The other gives the source model's arguments, which
    `meta["arguments"]` lays out.
    """
    layout = graph.meta.get("arguments")
    if not named and len(inputs) == len(graph.inputs) and {*map(type, inputs)} == {np.ndarray}:
        places = [*layout.values()] if isinstance(layout, dict) else []
        if len(places) < len(inputs) or places == [*range(len(inputs))]:
            return list(inputs)
    refusal = None
    if isinstance(layout, dict):
        try:
            if (found := basic_graphs().from_source_arguments(graph, inputs, named)) is not None:
                return found  # type: ignore[no-any-return]
        except InputError as error:
            refusal = error
    try:
        return _by_input(graph.inputs, inputs, named)
    except InputError as error:
        raise (refusal or error) from None


def _by_input(
    specs: Sequence[Value], inputs: tuple[Any, ...], named: Mapping[str, Any]
) -> list[Any]:
    inputs, named = unpacked(inputs, named)
    names = [spec.name for spec in specs]
    takes = f"the net takes {len(names)} input(s) ({listed_names(names)})"
    if len(inputs) > len(names) or (not named and len(inputs) < len(names)):
        raise InputError(f"{takes}, and got {len(inputs)}")
    given = dict(zip(names, inputs, strict=False))
    for key, argument in named.items():
        members = {key: argument} if key in names else _group(key, argument, names)
        if members is None:
            raise InputError(f"{takes}, and none is named {key!r}{did_you_mean(key, names)}")
        for name, item in members.items():
            if name in given:
                raise InputError(f"input {name!r} was given twice")
            given[name] = item
    if missing := [name for name in names if name not in given]:
        raise InputError(f"{takes}, and the call lacks {listed_names(missing)}")
    return [given[name] for name in names]


def _group(key: str, argument: Any, names: list[str]) -> dict[str, Any] | None:
    """The inputs `key_0`, `key_1`, ... from nested arrays. None if the net has no such inputs."""
    numbered = (f"{key}_{position}" for position in itertools.count())
    members = list(itertools.takewhile(names.__contains__, numbered))
    if not members:
        return None
    arrays = list(arrays_in(argument))
    if len(arrays) != len(members):
        raise InputError(
            f"{key} must hold {len(members)} arrays in tuples or lists, and holds {len(arrays)}"
        )
    return dict(zip(members, arrays, strict=True))


def arrays_in(tree: Any) -> Iterator[Any]:
    # A mapping is not opened: the names of the inputs do not say which key belongs to which.
    whole = isinstance(tree, (Recorder, str, Mapping)) or hasattr(tree, "shape")
    if isinstance(tree, Iterable) and not whole:
        for item in tree:
            yield from arrays_in(item)
    elif tree is not None:
        yield tree


def listed_names(names: list[str]) -> str:
    many = len(names) > _NAMES_SHOWN
    return ", ".join([*names[: _NAMES_SHOWN - 2], "...", names[-1]] if many else names)
