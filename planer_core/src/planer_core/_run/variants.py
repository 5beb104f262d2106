"""Keeps what was planned under guards, and finishes it for the sizes of each call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from planer_core._contract.cache import cached_property
from planer_core._contract.collector import with_collector_paused
from planer_core._contract.guards import Binding, Guards
from planer_core._contract.sizes import Size

_T = TypeVar("_T")
_TEMPLATES_KEPT, _BINDINGS_KEPT = 16, 64
_BYTES_KEPT = 1 << 24  # by bindings other than the latest. One without `nbytes` counts a seventh.
_compiled = functools.lru_cache(maxsize=64)(compile)  # the segments of a net are often alike


class Template(Generic[_T]):
    """`finish` makes the real thing from a binding. Of that, it will ask mainly for `sizes`."""

    def __init__(
        self, guards: Guards, sizes: Iterable[Size], finish: Callable[[Binding], _T]
    ) -> None:
        self.guards, self.finish = guards, finish
        self._sizes = {size.number: size for size in sizes}

    def bind(self, numbers: Sequence[int]) -> Binding | None:
        """None if the numbers fail a guard."""
        try:
            values = self._function(numbers)
        except Exception:  # such as a division by a size of 0, ahead of the guard against that
            return None
        return None if values is None else Binding(self.guards, numbers, values)

    @cached_property
    def _function(self) -> Callable[[Sequence[int]], dict[int, int] | None]:
        """The guards and the sizes, compiled. It holds no text from a model."""
        lines: list[str] = []
        names: dict[str, Any] = {}
        defined: set[int] = set()

        def text(item: Any) -> str:
            if type(item) is Size:
                return f"({item.text(atom_text)})"
            if type(item) is int:
                return f"({item})" if item < 0 else str(item)
            names[name := f"c{len(names)}"] = item
            return name

        def atom_text(number: int) -> str:
            if number not in defined:
                function, operands = self.guards.pool.atoms[number]
                given = list(map(text, operands))
                if function is None:
                    lines.append(f"a{number} = numbers[{given[0]}]")
                elif function is operator.floordiv:
                    lines.append(f"a{number} = {given[0]} // {given[1]}")
                else:
                    lines.append(f"a{number} = {text(function)}({', '.join(given)})")
                defined.add(number)
            return f"a{number}"

        for condition in self.guards.conditions(text):
            lines.append(f"if not {condition}: return None")
        values = ", ".join(f"{n}: {size.text(atom_text)}" for n, size in self._sizes.items())
        source = "\n    ".join(["def bind(numbers):", *lines, f"return {{{values}}}"])
        exec(_compiled(source, "<binding>", "exec"), names)
        return names["bind"]  # type: ignore[no-any-return]


class Variants(Generic[_T]):
    """The templates that calls have needed, and what the last few of those calls made of them.

    Both are replaced whole and never edited, so that threads, forks and interrupts need no lock.
    A race only repeats some work.
    """

    def __init__(self) -> None:
        self._templates: Sequence[tuple[Hashable, Template[_T]]] = ()
        self._finished: dict[Hashable, tuple[_T, int]] = {}  # with their bytes

    def __len__(self) -> int:
        return len(self._templates)

    def get(
        self,
        key: Hashable,
        numbers: tuple[int, ...],
        make: Callable[..., Template[_T]],
        *given: Any,
    ) -> _T:
        """The result for these numbers. `make(*given)` is called if no template of `key` fits."""
        if (known := self._finished.get((key, numbers))) is not None:
            return known[0]
        for entry in self._templates:
            if entry[0] == key and (binding := entry[1].bind(numbers)):
                break
        else:
            entry = key, with_collector_paused(make, *given)
            binding = entry[1].guards.example
        others = [each for each in self._templates if each is not entry]
        self._templates = entry, *others[: _TEMPLATES_KEPT - 1]
        found = entry[1].finish(binding)
        kept = self._finished.copy()
        total = sum(map(operator.itemgetter(1), kept.values()))
        while total > _BYTES_KEPT or len(kept) >= _BINDINGS_KEPT:
            total -= kept.pop(next(iter(kept)))[1]
        kept[key, numbers] = found, getattr(found, "nbytes", _BYTES_KEPT // 7)
        self._finished = kept
        return found
