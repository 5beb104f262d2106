"""Finds the tensors in a model's arguments, also inside mappings and caches, and swaps them."""

from __future__ import annotations

import copy
import gc
from collections.abc import Callable, Iterator, MutableMapping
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


def opened(argument: Any, name: str, note: Callable[[str], None]) -> Any:
    """An argument in the form that `arrays` and `filled` take. `note` hears of what stays fixed."""
    if isinstance(argument, _ARRAYS):
        return argument
    if isinstance(argument, (tuple, list)):
        items = [opened(item, name, note) for item in argument]
        if hasattr(argument, "_fields"):
            return type(argument)(*items)
        return items if isinstance(argument, list) else tuple(items)
    if isinstance(argument, MutableMapping):
        contents = {key: opened(item, name, note) for key, item in argument.items()}
        return _Opened(contents, lambda items: _with_items(argument, items))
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
    if _holds_tensors(argument):
        note(
            f"the argument {name} is a {kind} that holds tensors, which the net keeps as "
            "constants. To make them inputs, pass them in a tuple, a list or a dict"
        )
    return argument


def arrays(tree: Any) -> Iterator[Any]:
    """The tensors and arrays in opened arguments."""
    for item in leaves(tree, (*_ARRAYS, _Opened)):
        yield from arrays(item.contents) if isinstance(item, _Opened) else [item]


def filled(tree: Any, inputs: Iterator[Any]) -> Any:
    """Opened arguments as the model takes them, with these in place of their arrays."""

    def fill(item: Any) -> Any:
        is_opened = isinstance(item, _Opened)
        return item.rebuild(filled(item.contents, inputs)) if is_opened else next(inputs)

    return map_leaves(tree, (*_ARRAYS, _Opened), fill)


def _with_items(mapping: MutableMapping[Any, Any], items: dict[Any, Any]) -> Any:
    """A mapping of the same class, as the model may use its attributes."""
    if not hasattr(mapping, "copy"):  # then a shallow copy may share the caller's items
        return items
    own = copy.copy(mapping)
    for key, item in items.items():
        own[key] = item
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
