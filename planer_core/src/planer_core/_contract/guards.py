"""Guards: the conditions on sizes under which a plan is right, and what follows from them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

from planer_core._contract.sizes import Pool, Size, derived, planning
from planer_core._contract.trees import map_leaves

_T = TypeVar("_T")
_Bounds = tuple[Any, Any]  # integers or infinities, both included
_ANY: _Bounds = -math.inf, math.inf


class Binding:
    """The integers that the sizes of a plan are in one call. `numbers` has its variables."""

    def __init__(self, guards: Guards, numbers: Sequence[int], known: Any = ()) -> None:
        self.guards, self.numbers = guards, numbers
        self._known: dict[int, int] = dict(known)

    def __call__(self, tree: Any) -> Any:
        """A size, a shape or any tree of them, in plain integers."""
        return map_leaves(tree, Size, self.value)

    def value(self, size: Size) -> int:
        if (found := self._known.get(size.number)) is None:
            terms = size.terms.items()
            found = sum([n * math.prod(map(self._atom, atoms)) for atoms, n in terms])
            self._known[size.number] = found
        return found

    def _atom(self, number: int) -> int:
        if (found := self._known.get(number)) is None:
            function, operands = self.guards.pool.atoms[number]
            given = [self.value(each) if type(each) is Size else each for each in operands]
            found = self._known[number] = function(*given) if function else self.numbers[given[0]]
        return found


class Guards:
    """Answers each comparison of sizes as it comes out for `numbers`, and remembers the answer.

    A guard is a range for an expression, or a value that it must not have. An equality also gives
    one of its atoms a substitute, so that sizes which must agree become the same expression. With
    a `parent`, whose variables come first in `numbers`, that one's guards are taken for granted.
    """

    def __init__(self, numbers: Sequence[int], parent: Guards | None = None) -> None:
        self.pool: Pool = parent.pool if parent else Pool()
        self.example = Binding(self, numbers)
        self.ranges: dict[int, Size] = {}
        """The expressions whose `limits` must be checked, by their numbers."""
        self.limits: dict[int, _Bounds] = dict(parent.limits) if parent else {}
        self.nonzero: dict[int, Size] = {}
        self.cause = ""
        """What is being planned, which `pins` names for each size that it fixes."""
        self.pins: list[tuple[Size, int, str]] = []
        self._substitutes: dict[int, Any] = dict(parent._substitutes) if parent else {}
        self._simplified: dict[int, Any] = {}
        self._bounds: dict[int, _Bounds] = {}  # of sizes and of atoms, whose numbers differ
        self._ignores_coincidences = False

    def record(self, function: Callable[[], _T], ignore_coincidences: bool = False) -> _T:
        """Call the function, with these guards answering its comparisons.

        With `ignore_coincidences`, a size never equals a plain integer, unless it must. That suits
        code that searches for patterns, which would otherwise guard against every number it meets.
        """
        context = copy_context()  # so that an interrupt leaves nothing behind
        context.run(planning.set, self)
        self._ignores_coincidences = ignore_coincidences
        try:
            return context.run(function)
        finally:
            self._ignores_coincidences = False

    def variable(self, position: int) -> Size:
        return self.pool.atom(None, position)

    def length(self, size: Any) -> Any:
        """The size of an axis: plain if it is 0 or 1, since those follow rules of their own."""
        size = self.simplified(size)
        if type(size) is not Size:
            return int(size)
        return size if self.bounds(size)[0] >= 2 or size >= 2 else self.pin(size, notes=False)

    def pin(self, size: Size, notes: bool = True) -> int:
        """Serve only the value that the size has now."""
        value, count = self.example.value(size), len(self.pins)
        self._is_zero(size - value)
        if not notes:
            del self.pins[count:]
        return value

    def are_equal(self, a: Size, b: Any) -> bool:
        if type(b) is int and b < self.bounds(self.simplified(a))[0]:  # mostly 0 or 1
            return False
        difference = self.simplified(a - b)
        if self._ignores_coincidences and type(b) is not Size:
            return type(difference) is not Size and difference == 0
        return self._is_zero(difference)

    def is_at_least_zero(self, size: Any) -> bool:
        size = self.simplified(size)
        low, high = self.bounds(size)
        if low >= 0 or high < 0:
            return bool(low >= 0)
        holds = self.example.value(size) >= 0
        self._narrow(size, (0, math.inf) if holds else (-math.inf, -1))
        return holds

    def _is_zero(self, size: Any) -> bool:
        size = self.simplified(size)
        if type(size) is not Size:
            return bool(size == 0)
        low, high = self.bounds(size)
        base, factor, constant = _normal_form(size)
        if low > 0 or high < 0 or constant % factor:
            return False
        if self.example.value(size):
            self.nonzero[size.number] = size
            return False
        self._narrow(size, (0, 0))
        # The latest atom is in no other, so a substitute never leads back to itself.
        latest = max(map(max, filter(None, base.terms)))
        sign = base.terms.get((latest,))
        if sign in (1, -1) and sum(latest in atoms for atoms in base.terms) == 1:
            atom = self.pool.alone[latest]
            substitute, bounds = atom - (base + constant // factor) * sign, self.bounds(atom)
            if type(substitute) is Size:
                self._narrow(substitute, bounds, is_implied=True)
            else:
                self.pins.append((atom, substitute, self.cause))
            self._substitutes[latest] = substitute
        self._simplified = {}
        return True

    def _narrow(self, size: Size, bounds: _Bounds, is_implied: bool = False) -> None:
        base, factor, constant = _normal_form(size)
        low, high = sorted((end - constant) * (1 if factor > 0 else -1) for end in bounds)
        old_low, old_high = self.limits.get(base.number, _ANY)
        low = -_floor(-low, abs(factor))
        self.limits[base.number] = max(low, old_low), min(_floor(high, abs(factor)), old_high)
        self._bounds = {}
        if not is_implied:
            self.ranges[base.number] = base

    def simplified(self, size: Any) -> Any:
        """The size in the fewest atoms that the guards allow, or the integer that they make it."""
        if type(size) is not Size:
            return size
        if (found := self._simplified.get(size.number)) is None:
            found = size
            if self._substitutes:
                terms = size.terms.items()
                found = sum([n * math.prod(map(self._simple_atom, atoms)) for atoms, n in terms])
            if type(found) is Size:
                base, factor, constant = _normal_form(found)
                low, high = self.limits.get(base.number, _ANY)
                found = low * factor + constant if low == high else found
            self._simplified[size.number] = found
        return found

    def _simple_atom(self, number: int) -> Any:
        if number in self._substitutes:
            return self.simplified(self._substitutes[number])
        function, operands = self.pool.atoms[number]
        simple = list(map(self.simplified, operands))
        if function is None or all(map(operator.is_, simple, operands)):
            return self.pool.alone[number]
        return self.simplified(derived(function, *simple))

    def bounds(self, size: Any) -> _Bounds:
        """Limits that the size keeps wherever the guards hold. They need not be the tightest."""
        if type(size) is not Size:
            return size, size
        if (found := self._bounds.get(size.number)) is not None:
            return found
        low = high = 0
        for atoms, factor in size.terms.items():
            term: _Bounds = factor, factor
            for atom in atoms:
                term = _times(term, self._bounds_of_atom(atom))
            low, high = low + term[0], high + term[1]
        base, factor, constant = _normal_form(size)
        least, most = _times(self.limits.get(base.number, _ANY), (factor, factor))
        self._bounds[size.number] = found = max(low, least + constant), min(high, most + constant)
        return found

    def _bounds_of_atom(self, number: int) -> _Bounds:
        if number not in self._bounds:
            function, operands = self.pool.atoms[number]
            low, high = _ANY
            if function in (max, min):
                low, high = map(function, *map(self.bounds, operands))
            elif function is operator.floordiv and type(operands[1]) is int:
                low, high = (_floor(end, operands[1]) for end in self.bounds(operands[0]))
            least, most = self.limits.get(self.pool.alone[number].number, _ANY)
            self._bounds[number] = max(low, least), min(high, most)
        return self._bounds[number]

    def conditions(self, text: Any = repr) -> Iterator[str]:
        """Each guard as Python writes it, given the text for a size."""
        for number, size in self.ranges.items():
            low, high = self.limits[number]
            if low == high:
                yield f"{text(size)} == {low}"
            else:
                lower, upper = f"{low} <= " * (low > -math.inf), f" <= {high}" * (high < math.inf)
                yield lower + text(size) + upper
        for size in self.nonzero.values():
            base, factor, constant = _normal_form(size)
            yield f"{text(base)} != {-constant // factor}"


def _normal_form(size: Size) -> tuple[Size, int, int]:
    """(base, factor, constant), so that multiples and shifts of an expression share one base."""
    key = _normal_form, size.number
    if (found := size.pool.results.get(key)) is None:
        varying = {atoms: n for atoms, n in size.terms.items() if atoms}
        factor = math.gcd(*varying.values()) * (1 if varying[min(varying)] > 0 else -1)
        base = size.pool.size({atoms: n // factor for atoms, n in varying.items()})
        found = size.pool.results[key] = base, factor, size.terms.get((), 0)
    return found


def _floor(end: Any, divisor: int) -> Any:
    return end if type(end) is float else end // divisor


def _times(a: _Bounds, b: _Bounds) -> _Bounds:
    ends = [x * y if x and y else 0 for x in a for y in b]
    return min(ends), max(ends)
