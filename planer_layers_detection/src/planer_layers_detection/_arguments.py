"""Checks on the arguments and inputs of this package's layers."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Integral
from typing import Any

from planer_core import Array, LayerError


def whole(name: str, given: Any, least: int = 1) -> int:
    if not isinstance(given, Integral) or int(given) < least:
        raise LayerError(f"{name} must be a whole number, at least {least}, and is {given!r}")
    return int(given)


def two(name: str, given: Any) -> tuple[Any, Any]:
    """One entry for each of two axes or sides, from a pair or from one entry for both."""
    if not isinstance(given, (list, tuple)):
        return given, given
    if len(given) != 2:
        raise LayerError(f"{name} must be one number or two, and is {given!r}")
    return given[0], given[1]


def whole_pair(name: str, given: Any, least: int = 1) -> tuple[int, int]:
    first, second = two(name, given)
    return whole(name, first, least), whole(name, second, least)


def choice(name: str, given: str, options: Collection[str]) -> str:
    if given not in options:
        raise LayerError(f"{name} must be one of {', '.join(map(repr, options))}, and is {given!r}")
    return given


def inputs(x: Any, usage: str, *counts: int) -> list[Array]:
    """A layer's inputs as a list, which must have one of these lengths."""
    arrays = x if isinstance(x, list) else [x]
    if len(arrays) not in counts:
        raise LayerError(f"it takes {usage}, and was given {len(arrays)} arrays")
    return arrays
