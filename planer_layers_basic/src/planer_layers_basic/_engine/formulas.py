"""Works out, for the sizes of one call, whatever was described in symbolic sizes.

formulas = Formulas()
position = formulas.add(Later(range, tokens))
formulas.evaluate(binding)[position]  # range(40)
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from planer_core.sizes import Binding, Size

BINDING = object()
"""As an argument, it becomes the binding."""


class Later:
    """`function(*arguments)`, once the sizes among the arguments are integers."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


class Formulas:
    """Equal formulas become one object. Those without a symbolic size serve all bindings."""

    def __init__(self) -> None:
        self.sizes: dict[int, Size] = {}
        self._values: list[Any] = [None]
        self._positions: dict[Hashable, int] = {id(BINDING): 0}
        self._calls: list[tuple[int, Callable[..., Any], list[int]]] = []
        self._varying = {0}

    def add(self, item: Any) -> int:
        """The position of a size, a `Later`, a tuple of such, or any other object."""
        kind, function = type(item), None
        if kind is Later or isinstance(item, tuple):
            function = item.function if kind is Later else _tuple if kind is tuple else kind
            given = list(map(self.add, item.arguments if kind is Later else item))
            key: Any = function, *given
        else:  # by text, since 0.0 equals -0.0
            key = repr(item) if kind in (int, float, str) else id(item)
        if key not in self._positions:
            self._positions[key] = position = len(self._values)
            if kind is Size:
                self.sizes[position] = item
                self._varying.add(position)
            elif function and not self._varying.isdisjoint(given):
                self._calls.append((position, function, given))
                self._varying.add(position)
            elif function:
                item = function(*[self._values[n] for n in given])
            self._values.append(item)
        return self._positions[key]

    def evaluate(self, binding: Binding) -> list[Any]:
        values = [binding, *self._values[1:]]
        for position, size in self.sizes.items():
            values[position] = binding.value(size)
        for position, function, given in self._calls:
            values[position] = function(*map(values.__getitem__, given))
        return values
