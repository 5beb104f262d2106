"""Symbolic sizes: integer expressions of a net's input sizes, so that one plan serves many.

While a net is planned, a `Size` takes the place of each free size above 1:

    tokens = shape[1]           # s1
    values = tokens * 384       # arithmetic builds the expression 384*s1
    if tokens <= 512: ...       # a comparison answers for the call at hand, and records a guard
    range(tokens)               # whatever needs a real integer pins the size

The plan is used again for all sizes that pass its guards. A size is a polynomial with integer
coefficients. Its factors are atoms: input sizes, quotients, extremes and results of functions.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from planer_core._contract.errors import LayerError

Terms: TypeAlias = dict[tuple[int, ...], int]
"""The coefficient of each product of atoms, which are given by their sorted numbers."""

planning: ContextVar[Any] = ContextVar("planer_guards", default=None)
"""The `Guards` that answer comparisons."""


class Atom(NamedTuple):
    """`function(*operands)`, or without a function the variable whose position is the operand."""

    function: Callable[..., Any] | None
    operands: tuple[Any, ...]


class Pool:
    """The sizes of one plan. Equal expressions are one object, and are computed only once."""

    def __init__(self) -> None:
        self.atoms: dict[int, Atom] = {}
        self.alone: dict[int, Size] = {}
        """Each atom as a size."""
        self.results: dict[Hashable, Any] = {}
        self._numbers = itertools.count()

    def size(self, terms: Terms) -> Any:
        terms = {atoms: factor for atoms, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        if (found := self.results.get(key)) is None:
            found = self.results.setdefault(key, Size(self, next(self._numbers), terms))
        return found

    def atom(self, function: Callable[..., Any] | None, *operands: Any) -> Size:
        key = function, *[(each.number,) if type(each) is Size else each for each in operands]
        if (number := self.results.get(key)) is None:
            number = next(self._numbers)
            self.atoms[number] = Atom(function, operands)
            self.alone[number] = self.size({(number,): 1})
            number = self.results.setdefault(key, number)
        return self.alone[number]


def _terms(size: Any) -> Terms:
    return size.terms if type(size) is Size else {(): size}


def _sum(pool: Pool, a: Any, b: Any) -> Any:
    terms = dict(_terms(a))
    for atoms, factor in _terms(b).items():
        terms[atoms] = terms.get(atoms, 0) + factor
    return pool.size(terms)


def _difference(pool: Pool, a: Any, b: Any) -> Any:
    return a + b * -1


def _product(pool: Pool, a: Any, b: Any) -> Any:
    terms: Terms = {}
    for (left, m), (right, n) in itertools.product(_terms(a).items(), _terms(b).items()):
        atoms = tuple(sorted(left + right))
        terms[atoms] = terms.get(atoms, 0) + m * n
    return pool.size(terms)


def _exact_quotient(pool: Pool, a: Any, b: Any) -> Any:
    """Long division of polynomials. It is None if that leaves a remainder."""

    def leading(size: Any) -> tuple[tuple[int, ...], int]:
        return max(_terms(size).items(), key=lambda term: (len(term[0]), term[0][::-1]))

    divisor, divisor_factor = leading(b)
    quotient: Any = 0
    while type(a) is Size or a:
        atoms, factor = leading(a)
        rest = list(atoms)
        for atom in divisor:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % divisor_factor:
            return None
        step = pool.size({tuple(rest): factor // divisor_factor})
        quotient, a = quotient + step, a - step * b
    return quotient


def _quotient(pool: Pool, a: Any, b: Any) -> Any:
    """Floor division, in a form that makes a chain of strides one quotient."""
    if type(b) is Size:
        if (exact := _exact_quotient(pool, a, b)) is not None:
            return exact
        if common := set.intersection(*map(set, (*_terms(a), *b.terms))):
            factor = pool.alone[min(common)]
            return (a // factor) // (b // factor)
        return pool.atom(operator.floordiv, a, b)
    if b < 0:
        return -a // -b
    whole = pool.size({key: n // b for key, n in a.terms.items() if not key or n % b == 0})
    rest = a - whole * b
    if type(rest) is not Size:
        return whole
    constant, varying = rest.terms.get((), 0), {key: n for key, n in rest.terms.items() if key}
    if max(varying.values()) < 0:
        return whole - (b - 1 - rest) // b
    if (shared := math.gcd(b, *varying.values())) > 1:
        return whole + (rest // shared) // (b // shared)
    ((atoms, multiple), *others) = varying.items()
    function, operands = pool.atoms[atoms[0]]
    is_nested = not others and multiple == len(atoms) == 1 and function is operator.floordiv
    if is_nested and type(operands[1]) is int:
        return whole + (operands[0] + constant * operands[1]) // (operands[1] * b)
    return whole + pool.atom(operator.floordiv, rest, b)


def _remainder(pool: Pool, a: Any, b: Any) -> Any:
    return a - a // b * b


def _arithmetic(symbolic: Callable[..., Any] | None, plain: Callable[..., Any]) -> tuple[Any, Any]:
    """An operator and its reflection. With a float, or without a symbolic form, it pins."""

    def method(self: Size, other: Any, reflected: bool = False) -> Any:
        if type(other) is not int and type(other) is not Size:
            if hasattr(other, "__len__"):
                return NotImplemented
            other = operator.index(other) if hasattr(other, "__index__") else other
        if symbolic is None or type(other) not in (int, Size):
            return plain(other, int(self)) if reflected else plain(int(self), other)
        key = symbolic, reflected, self.number, (other.number,) if type(other) is Size else other
        results = self.pool.results
        if (found := results.get(key)) is None:
            a, b = (other, self) if reflected else (self, other)
            found = results[key] = symbolic(self.pool, a, b)
        return found

    return method, lambda self, other: method(self, other, True)


def _guards() -> Any:
    if (guards := planning.get()) is None:
        raise LayerError("a symbolic size has a value only while a net is planned")
    return guards


def _is_at_least_zero(difference: Any) -> bool:
    is_plain = type(difference) is not Size
    return bool(difference >= 0 if is_plain else _guards().is_at_least_zero(difference))


class Size:
    """An integer that may differ from call to call.

    It is no subclass of `int`, which would let its value escape without a guard. It has no hash,
    since a cache would keep an answer without the guards on which that rests.
    """

    __slots__ = "number", "pool", "terms"
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, pool: Pool, number: int, terms: Terms) -> None:
        self.pool, self.number, self.terms = pool, number, terms

    __add__, __radd__ = _arithmetic(_sum, operator.add)
    __sub__, __rsub__ = _arithmetic(_difference, operator.sub)
    __mul__, __rmul__ = _arithmetic(_product, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(_quotient, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(_remainder, operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(None, operator.truediv)
    __pow__, __rpow__ = _arithmetic(None, operator.pow)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __eq__(self, other: object) -> bool:
        guards, is_number = planning.get(), hasattr(other, "__float__")
        if self is other or guards is None or not is_number or hasattr(other, "__len__"):
            return self is other
        return bool(guards.are_equal(self, other))

    def __bool__(self) -> bool:
        return self != 0

    def __ge__(self, other: Any) -> bool:
        return _is_at_least_zero(self - other)

    def __le__(self, other: Any) -> bool:
        return _is_at_least_zero(other - self)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __index__(self) -> int:
        return int(_guards().pin(self))

    def __float__(self) -> float:
        return float(int(self))

    def __repr__(self) -> str:
        return self.text(self._atom_text)

    def text(self, atom_text: Callable[[int], str]) -> str:
        """As Python writes it, given the text for the atom of each number."""
        terms = [
            "*".join([str(factor)] * (abs(factor) != 1 or not atoms) + [*map(atom_text, atoms)])
            for atoms, factor in self.terms.items()
        ]
        signs = ["-" * (factor == -1 and bool(atoms)) for atoms, factor in self.terms.items()]
        return " + ".join(map(operator.add, signs, terms)).replace("+ -", "- ")

    def _atom_text(self, number: int) -> str:
        function, operands = self.pool.atoms[number]
        if function is None:
            return f"s{operands[0]}"
        if function is operator.floordiv:
            a, b = (text if text.isalnum() else f"({text})" for text in map(repr, operands))
            return f"({a} // {b})"
        sizes = [each for each in operands if type(each) is Size or function in (max, min)]
        return f"{function.__name__.strip('_')}({', '.join(map(repr, sizes))})"


def is_symbolic(*sizes: Any) -> bool:
    """Whether any of these is a `Size`."""
    return Size in map(type, sizes)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes are sure to be equal. It adds no guard, so False proves nothing."""
    difference = a - b
    if type(difference) is Size and (guards := planning.get()) is not None:
        difference = guards.simplified(difference)
    return type(difference) is not Size and difference == 0


def _extreme(function: Callable[..., Any], a: Any, b: Any) -> Any:
    low = high = difference = a - b
    if type(difference) is Size:
        low, high = _guards().bounds(difference)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (function is max) else b
    return difference.pool.atom(function, a, b)


def larger(a: Any, b: Any) -> Any:
    """`max(a, b)` without a guard."""
    return _extreme(max, a, b)


def smaller(a: Any, b: Any) -> Any:
    """`min(a, b)` without a guard."""
    return _extreme(min, a, b)


def derived(function: Callable[..., int], *operands: Any) -> Any:
    """`function(*operands)` without a guard: it is called anew, with integers, for each size."""
    if function is operator.floordiv or not is_symbolic(*operands):
        return function(*operands)
    if function in (max, min):
        return _extreme(function, *operands)
    return next(each for each in operands if type(each) is Size).pool.atom(function, *operands)


def broadcast_shapes(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    """NumPy's function of this name, for symbolic sizes too."""
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                shown = " and ".join(str(tuple(each)) for each in shapes)
                raise LayerError(f"the shapes {shown} cannot be broadcast together")
    return tuple(result)
