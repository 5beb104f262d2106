"""Finds the tensors in a model's arguments, in any kind of container, and swaps them."""

from __future__ import annotations

import copy
import functools
import gc
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from planer_core import UnsupportedError, leaves, map_leaves
from planer_torch._model import caches

_ARRAYS = (torch.Tensor, np.ndarray)


@dataclass(frozen=True)
class _Opened:
    """An object as plain tuples, lists and dicts, and the way to make a new one from such."""

    contents: Any
    rebuild: Callable[[Any], Any]


def opened(argument: Any, name: str, note: Callable[[str], None], *outer: Any) -> Any:
    """An argument in the form that `arrays` and `filled` take. `outer` are its containers."""

    def inner(item: Any) -> Any:
        if any(argument is other for other in outer):
            raise UnsupportedError(f"the argument {name} holds itself: pass its tensors in a dict")
        return opened(item, name, note, *outer, argument)

    if isinstance(argument, _ARRAYS):
        return argument
    if isinstance(argument, (tuple, MutableSequence)):
        return _Opened(list(map(inner, argument)), functools.partial(_with_elements, argument))
    if isinstance(argument, Mapping):
        contents = {key: inner(item) for key, item in argument.items()}
        return _Opened(contents, functools.partial(_with_items, argument))
    kind = type(argument).__name__
    if caches.is_cache(argument):
        if not caches.is_plain(argument):
            raise UnsupportedError(
                f"the argument {name} is a {kind} whose state cannot become inputs of the net. "
                f"{caches.ADVICE}"
            )
        if not (held := caches.tensors(argument)):
            note(
                f"the argument {name} is an empty {kind}, so the net always starts from an empty "
                "one. To feed keys and values back, convert with a cache that the model has filled"
            )
        return _Opened(held, lambda tensors: caches.with_tensors(argument, tensors))
    # The tensors of a module or a function are weights.
    if callable(argument) or not _holds_tensors(argument):
        return argument
    attributes = _attributes(argument)
    if not _holds_tensors(attributes):
        raise UnsupportedError(
            f"the argument {name} holds tensors in a {kind}, where they cannot become inputs of "
            "the net: pass them in a tuple, a list or a dict"
        )
    contents = {key: inner(item) for key, item in attributes.items()}
    return _Opened(contents, functools.partial(_with_attributes, argument))


def layout(tree: Any, positions: Iterator[int]) -> Any:
    """An opened argument as a net's `meta["arguments"]` has it, with its arrays numbered."""
    tree = tree.contents if isinstance(tree, _Opened) else tree
    if isinstance(tree, _ARRAYS):
        return next(positions)
    if isinstance(tree, (tuple, list, dict)):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {str(key): layout(item, positions) for key, item in items}
    # A module's own text does not tell it from one with other weights.
    return object.__repr__(tree) if isinstance(tree, torch.nn.Module) else repr(tree)


def arrays(tree: Any) -> Iterator[Any]:
    """The tensors and arrays in opened arguments."""
    for item in leaves(tree, (*_ARRAYS, _Opened)):
        yield from arrays(item.contents) if isinstance(item, _Opened) else [item]


def filled(tree: Any, inputs: Iterator[Any], made: list[Any]) -> Any:
    """Opened arguments as the model takes them, with these in place of their arrays.

    `made` gains each container.
    """

    def fill(item: Any) -> Any:
        if not isinstance(item, _Opened):
            return next(inputs)
        made.append(item.rebuild(filled(item.contents, inputs, made)))
        return made[-1]

    return map_leaves(tree, (*_ARRAYS, _Opened), fill)


def _with_elements(sequence: Any, items: list[Any]) -> Any:
    """A sequence of the same class, as the model may use its fields or methods."""
    kind = type(sequence)
    if isinstance(sequence, tuple):
        is_compiled = kind.__module__ in ("torch", "torch.return_types")
        return kind(items) if is_compiled else tuple.__new__(kind, items)
    return _with_items(sequence, dict(enumerate(items))) if hasattr(kind, "copy") else items


def _with_items(container: Any, items: dict[Any, Any]) -> Any:
    """A container of the same class, as the model may use its attributes."""
    is_mutable = isinstance(container, (MutableMapping, MutableSequence))
    # Without a `copy` of its own, a shallow copy may share the caller's items.
    if not (is_mutable and hasattr(container, "copy")):
        return items
    own = copy.copy(container)
    for key, item in items.items():
        own[key] = item
    return own


def _attributes(item: Any) -> dict[str, Any]:
    members = inspect.getmembers(type(item), inspect.ismemberdescriptor)
    slots = [name for name, _ in members if hasattr(item, "__slots__") and hasattr(item, name)]
    return {name: getattr(item, name) for name in (*getattr(item, "__dict__", ()), *slots)}


def _with_attributes(item: Any, attributes: dict[str, Any]) -> Any:
    own = copy.copy(item)
    for name, value in attributes.items():
        object.__setattr__(own, name, value)  # a dataclass may be frozen
    return own


def _holds_tensors(argument: Any) -> bool:
    pending, seen = [argument], set()
    while pending:
        item = pending.pop()
        if isinstance(item, _ARRAYS):
            return True
        if id(item) not in seen and not isinstance(item, (type, ModuleType, FunctionType)):
            seen.add(id(item))
            pending += gc.get_referents(item)
    return False
