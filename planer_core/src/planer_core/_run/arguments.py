"""Matches the arguments of a call, by position and by name, with a graph's inputs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from planer_core._contract.errors import InputError, did_you_mean
from planer_core._contract.graph import Graph, Value
from planer_core._contract.layer import Recorder
from planer_core._contract.trees import contains, leaves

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
    `meta["arguments"]` lays out: an input is its position, a container is a dict of its parts, and
    a value that the net holds fixed is its `repr`.
    """
    layout, errors = graph.meta.get("arguments"), []
    if not named and len(inputs) == len(graph.inputs) and {*map(type, inputs)} == {np.ndarray}:
        places = [*layout.values()] if isinstance(layout, dict) else []
        if len(places) < len(inputs) or places == [*range(len(inputs))]:
            return list(inputs)
    if isinstance(layout, dict):
        # A mapping is all the arguments by name, or else the first of them.
        as_first = inputs or ({**named},), named if inputs else {}
        for positional, by_name in unpacked(inputs, named), as_first:
            arguments = dict(zip(layout, positional, strict=False))
            if len(arguments) == len(positional) and not arguments.keys() & by_name.keys():
                try:
                    found = _matched(layout, {**arguments, **by_name}, "")
                except InputError as error:
                    errors.append(error)
                else:
                    if found.keys() == set(range(len(graph.inputs))):
                        return [found[position] for position in sorted(found)]
    try:
        return _by_input(graph.inputs, inputs, named)
    except InputError as error:
        raise (errors[0] if errors else error) from None


def _matched(layout: Any, given: Any, path: str) -> dict[int, Any]:
    """The arrays in an argument, by their inputs' positions."""
    if isinstance(layout, int):
        return {layout: given}
    if not isinstance(layout, dict):
        if layout not in (repr(given), object.__repr__(given)):
            raise InputError(
                f"{path} was fixed as {layout!s:.60} when the model was converted, and cannot be "
                f"{given!r:.60}: leave it out, or convert again"
            )
        return {}
    parts, positions = _parts(given, layout), list(leaves(layout, int))
    extra = [key for key, part in parts.items() if key not in layout and part is not None]
    # A fixed value may be left out, but a container of nothing else is one such value.
    needed = [key for key in layout if contains(layout[key], int)] or list(layout)
    missing = [key for key in needed if key not in parts]
    is_ordered = isinstance(given, (Iterable, Recorder)) and not isinstance(given, Mapping)
    # A cache, or one flat list, gives its arrays in order.
    if is_ordered and (extra or missing or not layout) and (positions or not layout):
        arrays = list(_arrays(given))
        if len(arrays) != len(positions):
            raise InputError(f"{path} must hold {len(positions)} arrays, and holds {len(arrays)}")
        return dict(zip(positions, arrays, strict=True))
    if extra or missing:
        fault = f"lacks {_listed(missing)}"
        if extra:
            fault = f"cannot have {extra[0]!r}{did_you_mean(extra[0], layout)}"
        takes = _listed(list(layout)) or "nothing"
        raise InputError(f"{path or 'the call'} must hold {takes}, and {fault}")
    found: dict[int, Any] = {}
    for key in (key for key in layout if key in parts):
        found |= _matched(layout[key], parts[key], f"{path}.{key}" if path else key)
    return found


def _parts(container: Any, keys: Iterable[str]) -> dict[str, Any]:
    if isinstance(container, Recorder) or hasattr(container, "__array__"):
        return {}
    if isinstance(container, Mapping):
        return {str(key): part for key, part in container.items()}
    if isinstance(container, Sequence):
        return {str(position): part for position, part in enumerate(container)}
    return {key: getattr(container, key) for key in keys if hasattr(container, key)}


def _by_input(
    specs: Sequence[Value], inputs: tuple[Any, ...], named: Mapping[str, Any]
) -> list[Any]:
    inputs, named = unpacked(inputs, named)
    names = [spec.name for spec in specs]
    takes = f"the net takes {len(names)} input(s) ({_listed(names)})"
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
        raise InputError(f"{takes}, and the call lacks {_listed(missing)}")
    return [given[name] for name in names]


def _group(key: str, argument: Any, names: list[str]) -> dict[str, Any] | None:
    """The inputs `key_0`, `key_1`, ... from nested arrays. None if the net has no such inputs."""
    numbered = (f"{key}_{position}" for position in itertools.count())
    members = list(itertools.takewhile(names.__contains__, numbered))
    if not members:
        return None
    arrays = list(_arrays(argument))
    if len(arrays) != len(members):
        raise InputError(
            f"{key} must hold {len(members)} arrays in tuples or lists, and holds {len(arrays)}"
        )
    return dict(zip(members, arrays, strict=True))


def _arrays(tree: Any) -> Iterator[Any]:
    # A mapping is not opened: the names of the inputs do not say which key belongs to which.
    whole = isinstance(tree, (Recorder, str, Mapping)) or hasattr(tree, "shape")
    if isinstance(tree, Iterable) and not whole:
        for item in tree:
            yield from _arrays(item)
    elif tree is not None:
        yield tree


def _listed(names: list[str]) -> str:
    many = len(names) > _NAMES_SHOWN
    return ", ".join([*names[: _NAMES_SHOWN - 2], "...", names[-1]] if many else names)
