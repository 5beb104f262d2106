"""Stands in for a Python value that differs from call to call, and shows what depends on it."""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch

from planer_core import leaves, map_leaves

_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_BUILT_IN = (bool, int, float, str, list, tuple, dict, set, deque)


class Observer(Protocol):
    def decide(self, outcome: bool) -> bool:
        """The model branches on state. Returns the way that it is to go."""

    def lose(self, name: str) -> None:
        """The state of this name becomes a plain value, which cannot be followed."""

    def taint(self, tensor: torch.Tensor, name: str) -> None:
        """The tensor depends on the state of this name."""


class Unknown:
    """Acts as the value that it wraps, and whatever is worked out from it is unknown too.

    Its own attributes have odd names, since all others are the value's.
    """

    __slots__ = ("_appended_", "_parts_")
    _parts_: tuple[Any, str, Observer]
    _appended_: list[Any]

    def __init__(self, value: Any, name: str, observer: Observer) -> None:
        object.__setattr__(self, "_parts_", (value, name, observer))
        object.__setattr__(self, "_appended_", [])

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        kind = type(value_of(self))
        return kind if kind in _BUILT_IN else Unknown

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._appended_.clear()
        return self._append_ if name == "append" else _apply(getattr, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _apply(setattr, self, name, value)

    def _append_(self, item: Any) -> None:
        _apply(lambda holder: holder.append(item), self)
        self._appended_.append(item)

    def __getitem__(self, key: Any) -> Any:
        """What was just appended is known, whatever came before it."""
        if self._appended_ and type(key) is int and key == -1:
            return self._appended_[-1]
        found, (holder, _, observer) = _apply(operator.getitem, self, key), self._parts_
        # No proxy can answer `is None`, so where None may turn up, that is a branch here.
        has_gaps = isinstance(holder, (list, deque)) and any(item is None for item in holder)
        return None if has_gaps and observer.decide(value_of(found) is None) else found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _apply(lambda call, args, kwargs: call(*args, **kwargs), self, args, kwargs)

    def __bool__(self) -> bool:
        return self._parts_[2].decide(bool(value_of(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(_apply(operator.contains, self, item))

    def __iter__(self) -> Iterator[Any]:
        return iter([unknown(item, *self._parts_[1:]) for item in _lost(list, self)])

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs and not list(leaves(kwargs["out"], Unknown)):
            _lost(id, self)
        return _apply(lambda args, kwargs: getattr(ufunc, method)(*args, **kwargs), args, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _apply(lambda args, kwargs: function(*args, **kwargs), args, kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _apply(lambda args, kwargs: function(*args, **kwargs), args, kwargs or {})


def value_of(item: Any) -> Any:
    return item._parts_[0] if type(item) is Unknown else item


def name_of(item: Unknown) -> str:
    return item._parts_[1]


def unknown(value: Any, name: str, observer: Observer) -> Any:
    """A tensor stays a tensor, which the observer follows. It may also be known by other ways."""
    if isinstance(value, torch.Tensor):
        observer.taint(value := value.clone(), name)
    return value if isinstance(value, (torch.Tensor, Unknown)) else Unknown(value, name, observer)


def length(item: Any, plain: Callable[[Any], int] = len) -> Any:
    """Stands in for `len`, which lets no object give anything but an int."""
    return _apply(plain, item) if type(item) is Unknown else plain(item)


def _apply(function: Callable[..., Any], *args: Any) -> Any:
    """In another call the same step may succeed, so even its failure is only an unknown value."""
    _, name, observer = next(leaves(args, Unknown))._parts_
    plain = [
        map_leaves(arg, Unknown, value_of) if list(leaves(arg, Unknown)) else arg for arg in args
    ]
    try:
        return unknown(function(*plain), name, observer)
    except Exception:
        return Unknown(None, name, observer)


def _lost(function: Callable[..., Any], item: Unknown, *args: Any) -> Any:
    value, name, observer = item._parts_
    observer.lose(name)
    return function(value, *args)


def _define_methods() -> None:
    def define(name: str, function: Any, way: Any = _apply) -> None:
        setattr(Unknown, f"__{name}__", lambda *args: way(function, *args))

    for name in _OPERATORS.split():
        function = getattr(operator, f"__{name}__")
        define(name, function)
        define(f"i{name}", getattr(operator, f"__i{name}__"))
        define(f"r{name}", lambda right, left, function=function: function(left, right))
    for name in "lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert":
        define(name, getattr(operator, name))
    for function in operator.setitem, operator.delitem, next, round, divmod:
        define(function.__name__, function)
    for function in math.floor, math.ceil, math.trunc:
        define(function.__name__, function)
    for function in int, float, str, repr, format, hash, len, operator.index:
        define(function.__name__, function, _lost)
    define("array", np.asarray, _lost)


_define_methods()
