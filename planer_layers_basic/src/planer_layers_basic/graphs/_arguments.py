"""Takes a call to a converted net in the form that its source model takes.

`meta["arguments"]` lays that out: an input is its position, a container is a dict of its parts, and
a value that the net holds fixed is its `repr`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from planer_core import Graph, InputError, leaves
from planer_core.tools import Recorder, arrays_in, contains, did_you_mean, listed_names, unpacked


def from_source_arguments(
    graph: Graph, inputs: tuple[Any, ...], named: Mapping[str, Any]
) -> list[Any] | None:
    """An array for each input. A call in another form gives None, or raises an InputError."""
    layout, errors = graph.meta["arguments"], []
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
    if errors:
        raise errors[0]
    return None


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
        arrays = list(arrays_in(given))
        if len(arrays) != len(positions):
            raise InputError(f"{path} must hold {len(positions)} arrays, and holds {len(arrays)}")
        return dict(zip(positions, arrays, strict=True))
    if extra or missing:
        fault = f"lacks {listed_names(missing)}"
        if extra:
            fault = f"cannot have {extra[0]!r}{did_you_mean(extra[0], layout)}"
        takes = listed_names(list(layout)) or "nothing"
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
