"""Checks for constructor arguments, which may come straight from a model file.

Each takes the argument's name and what was given. It returns a plain Python value, or raises a
LayerError that names the argument.
"""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import numpy as np

from planer_core import LayerError
from planer_core.sizes import is_symbolic
from planer_layers_basic._support.axes import spread

_T = TypeVar("_T")
SAME = "same_upper", "same_lower"


def is_list(given: Any) -> bool:
    return isinstance(given, (list, tuple)) or (isinstance(given, np.ndarray) and given.ndim > 0)


def integer(name: str, given: Any, least: int | None = None) -> int:
    """An integer of at least `least`. True, False and floats are not integers."""
    is_kept = type(given) is int or is_symbolic(given)
    if not (is_kept or isinstance(given, numbers.Integral)) or isinstance(given, bool):
        raise LayerError(f"{name} must be an integer, not {given!r}")
    if least is not None and given < least:
        raise LayerError(f"{name} must be at least {least}, not {given}")
    return given if is_kept else int(given)


def _entries(name: str, given: Any, count: int | None) -> tuple[Any, ...]:
    entries = tuple(given) if is_list(given) else (given,) * (1 if count is None else count)
    return entries if count is None else spread(name, entries, count)


def integers(
    name: str, given: Any, least: int | None = None, count: int | None = None
) -> tuple[int, ...]:
    """Integers from a list, which must have `count` if that is given, or from one for all."""
    return tuple(integer(name, item, least) for item in _entries(name, given, count))


def per_axis(name: str, given: Any, least: int) -> int | tuple[int, ...]:
    """One integer for all axes, or one for each."""
    return integers(name, given, least) if is_list(given) else integer(name, given, least)


def optional_sizes(name: str, given: Iterable[Any]) -> tuple[int | None, ...]:
    return tuple(None if item is None else integer(name, item, 0) for item in given)


def pairs(
    name: str, given: Any, least: int | None = None, count: int | None = None
) -> tuple[tuple[int, ...], ...]:
    """A (before, after) pair for each of `count` axes. An integer stands for both, or for all."""
    return tuple(integers(name, item, least, 2) for item in _entries(name, given, count))


def number(name: str, given: Any) -> float:
    """A Python number, from anything that `float` reads. Integers stay exact."""
    # Unlike a NumPy number, a Python one never widens the array that it is combined with.
    if isinstance(given, (np.generic, np.ndarray)) and given.size == 1:
        given = given.item()
    try:
        return given if isinstance(given, int) or is_symbolic(given) else float(given)
    except (TypeError, ValueError):
        raise LayerError(f"{name} must be a number, not {given!r}") from None


def flag(name: str, given: Any) -> bool:
    """True or False, also from 1, 0 or None. Text is an error, since "false" would be true."""
    if is_list(given) or given not in (None, 0, 1):
        raise LayerError(f"{name} must be true or false, not {given!r}")
    return bool(given)


def choice(name: str, given: _T, options: Collection[Any]) -> _T:
    """One of `options`, which are strings or None."""
    if not (given is None or isinstance(given, str)) or given not in options:
        raise LayerError(f"{name} must be one of {', '.join(map(repr, options))}, not {given!r}")
    return given


def dtype_name(given: Any) -> str:
    try:
        dtype = None if given is None else np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.kind not in "biuf":
        raise LayerError(f"dtype must name a boolean, integer or float type, not {given!r}")
    return str(dtype.name)
