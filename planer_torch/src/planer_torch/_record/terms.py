"""Formulas for sizes and tensors, in a normal form: two that are the same object are equal.

Whole numbers are kept as sums, so that `h + pad - h` is `pad`. An `Algebra` also simplifies by what
it was told to assume. Every step is exact; what it cannot simplify merely stays unequal.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from planer_torch._record.numbers import FUNCTIONS


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """`kind` is int, float or bool for a number, and None for a tensor. A term's `serial` is
    greater than those of its parts."""

    op: str
    args: tuple[Any, ...]
    kind: type | None
    serial: int


Table = dict[Any, Term]
# A whole number as the coefficient of each term in it. The constant part is that of None.
_Sum = dict[Any, int]
_LEAVES = ("axis", "size", "item")
_NUMPY_NAMES = {
    **{"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"},
    **{"eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal"},
    **{"lt": "less", "le": "less_equal", "pow": "float_power"},
}


class Algebra:
    """Makes terms. Those of algebras that share a `table` can be compared.

    `nonempty` has the axes that an assumption took to be 1, though it also allowed 0.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self.nonempty: set[Term] = set()
        self._equal: dict[Term, Any] = {}
        self._multiples: dict[Term, tuple[int, _Sum]] = {}  # what n times the term is
        self._residues: dict[tuple[Term, int], int] = {}

    def term(self, op: str, *args: Any, kind: type | None = None) -> Any:
        key = (op, args, tuple(map(type, args)))
        if key not in self._table:
            self._table[key] = Term(op, args, kind, len(self._table))
        return self._equal.get(self._table[key], self._table[key])

    def compute(self, op: str, *args: Any, kind: type = int) -> Any:
        """An op of `Numbers`, or "to", whose result is of this kind."""
        if not any(isinstance(arg, Term) for arg in args):
            return kind(args[0] if op == "to" else FUNCTIONS[op](*args))
        first, last = args[0], args[-1]
        whole = all(_kind(arg) is int for arg in args)
        if op in ("ne", "lt", "le", "ge") and whole:
            swapped = args[::-1] if op in ("lt", "ge") else args
            test = self.compute("eq" if op == "ne" else "gt", *swapped, kind=bool)
            return test if op == "lt" else self.compute("logical_not", test, kind=bool)
        if op == "logical_not" and first.op == op and _kind(first.args[0]) is bool:
            return first.args[0]
        if op == "to" and whole and kind is bool:
            return self.compute("ne", first, 0, kind=bool)
        if op in ("minimum", "maximum") and first is last:
            return first
        if whole and (found := self._of_whole_numbers(op, first, last)) is not None:
            return found
        return self.term(f"to_{kind.__name__}" if op == "to" else op, *args, kind=kind)

    def _of_whole_numbers(self, op: str, first: Any, last: Any) -> Any:
        match op:
            case "add" | "sub":
                return self.total((1, first), (1 if op == "add" else -1, last))
            case "neg":
                return self.total((-1, first))
            case "mul":
                return self.product(first, last)
            case "floor_divide" | "remainder" if isinstance(last, int) and last > 0:
                return self._divided(op, first, last)
            case "eq" | "gt":
                return self._compared(op, self.total((1, first), (-1, last)))
        return None

    def total(self, *parts: tuple[int, Any]) -> Any:
        """The sum of numbers, each with a coefficient."""
        found: _Sum = {}
        for times, number in parts:
            _add(found, times, _as_sum(number))
        for term in [term for term in found if term in self._multiples]:
            times, rest = self._multiples[term]
            if found[term] % times == 0:
                _add(found, found[term] // times, {**rest, term: -times})
        constant = found.pop(None, 0)
        terms = sorted(((n, term) for term, n in found.items() if n), key=lambda p: p[1].serial)
        if not terms:
            return constant
        if not constant and len(terms) == 1 and terms[0][0] == 1:
            return terms[0][1]
        return self.term("sum", constant, *[item for pair in terms for item in pair], kind=int)

    def product(self, *numbers: Any) -> Any:
        times = math.prod(n for n in numbers if isinstance(n, int))
        factors: list[Term] = []
        for number in (n for n in numbers if isinstance(n, Term)):
            if len(parts := _as_sum(number)) == 1:
                [(number, coefficient)] = parts.items()
                times *= coefficient
            factors += number.args if number.op == "product" else [number]
        factors.sort(key=lambda factor: factor.serial)
        rest = self.term("product", *factors, kind=int) if len(factors) > 1 else [*factors, 1][0]
        return self.total((times, rest))

    def _divided(self, op: str, number: Any, divisor: int) -> Any:
        parts = _as_sum(number)
        constant, quotient, rest = parts.pop(None, 0), [], []
        for term, times in parts.items():
            if times % divisor == 0:
                quotient.append((times // divisor, term))
            elif (term, divisor) in self._residues:
                quotient.append((times, self.term("floor_divide", term, divisor, kind=int)))
                constant += times * self._residues[term, divisor]
            else:
                rest.append((times, term))
        left = self.total(*rest, (1, constant % divisor))
        left = self.term(op, left, divisor, kind=int) if rest else FUNCTIONS[op](left, divisor)
        if op == "remainder":
            return left
        return self.total(*quotient, (1, constant // divisor), (1, left))

    def _compared(self, op: str, difference: Any) -> Any:
        """Each comparison of whole numbers is one with 0."""
        if not isinstance(difference, Term):
            return FUNCTIONS[op](difference, 0)
        parts = _as_sum(difference)
        if op == "eq" and parts[_newest(parts)] < 0:
            difference = self.total((-1, difference))
        return self.term(op, difference, 0, kind=bool)

    def assume(self, test: Any, holds: bool = True) -> None:
        """Terms that are made from now on use this."""
        if not isinstance(test, Term):
            return
        self._equal[test] = holds
        first = test.args[0]
        if test.op == "logical_not" and _kind(first) is bool:
            self.assume(first, not holds)
        elif test.op == ("logical_and" if holds else "logical_or"):
            for part in test.args:
                if _kind(part) is bool:
                    self.assume(part, holds)
        elif test.op == "eq" and _kind(first) is int and test.args[1] == 0:
            parts = _as_sum(first)
            term = _newest(parts)
            if holds:
                self._assume_zero(parts)
            elif term.op == "remainder" and term.args[1] == 2 and parts == {term: 1, None: -1}:
                self._assume_zero({term: 1})
        elif test.op == "gt" and _kind(first) is int and test.args[1] == 0 and not holds:
            parts = _as_sum(first)
            term = _newest(parts)
            is_residue = term.op == "remainder" and isinstance(n := term.args[1], int) and n > 0
            if (is_residue or term.op == "axis") and parts == {term: 1}:
                self._assume_zero(parts)  # it cannot be less
            elif term.op == "axis" and parts == {term: 1, None: -1}:
                self.nonempty.add(term)
                self._assume_zero(parts)

    def _assume_zero(self, parts: _Sum) -> None:
        term, common = _newest(parts), math.gcd(*parts.values())
        common *= 1 if parts[term] > 0 else -1
        rest = {other: -n // common for other, n in parts.items() if other is not term}
        if (times := parts[term] // common) > 1:
            self._multiples[term] = times, rest
            return
        value = self._equal[term] = self.total(*[(n, other or 1) for other, n in rest.items()])
        if term.op == "remainder" and isinstance(value, int) and isinstance(term.args[1], int):
            inner, divisor = _as_sum(term.args[0]), term.args[1]
            offset = inner.pop(None, 0)
            if divisor > 0 and list(inner.values()) in ([1], [-1]):
                [(size, sign)] = inner.items()
                residue = self._residues[size, divisor] = sign * (value - offset) % divisor
                quotient = self.term("floor_divide", size, divisor, kind=int)
                if isinstance(quotient, Term) and quotient.op == "floor_divide":
                    self._multiples[quotient] = divisor, {size: 1, None: -residue}


def _kind(number: Any) -> type | None:
    return number.kind if isinstance(number, Term) else type(number)


def _as_sum(number: Any) -> _Sum:
    if not isinstance(number, Term):
        return {None: number}
    if number.op != "sum":
        return {number: 1}
    constant, *rest = number.args
    return {
        **dict(zip(rest[1::2], rest[::2], strict=True)),
        **({None: constant} if constant else {}),
    }


def _add(total: _Sum, times: int, parts: _Sum) -> None:
    for term, coefficient in parts.items():
        total[term] = total.get(term, 0) + times * coefficient


def _newest(parts: _Sum) -> Term:
    terms: list[Term] = [term for term in parts if term is not None]
    return max(terms, key=lambda term: term.serial)


def worked_out(number: Any, known: dict[Term, Any], compute: Callable[..., Any]) -> Any:
    """A number by the ops of `Numbers`. `known` gives the sizes that it follows from, and gains
    each step. None if one of those sizes is missing."""
    if not isinstance(number, Term):
        return number
    needed, waiting = set(), [number]
    while waiting:  # a deep net's formulas would be too deep for recursion
        term = waiting.pop()
        if term not in known and term not in needed:
            needed.add(term)
            if term.op not in _LEAVES:
                waiting += [arg for arg in term.args if isinstance(arg, Term)]
    for term in sorted(needed, key=lambda term: term.serial):
        args = [known.get(arg) if isinstance(arg, Term) else arg for arg in term.args]
        missing = term.op in _LEAVES or any(arg is None for arg in args)
        known[term] = None if missing else _step(term.op, args, compute)
    return known[number]


def _step(op: str, args: list[Any], compute: Callable[..., Any]) -> Any:
    if op == "sum":
        op, args = "add", [args[0], *map(functools.partial(compute, "mul"), args[1::2], args[2::2])]
    elif op == "product":
        op = "mul"
    else:
        return compute(op, *args)
    return functools.reduce(functools.partial(compute, op), args)


def evaluated(number: Any, known: dict[Term, Any]) -> Any:
    """As `worked_out`, for sizes that are NumPy integers or arrays of them."""

    def compute(op: str, *args: Any) -> Any:
        if op.startswith("to_"):
            return np.asarray(args[0]).astype(op.removeprefix("to_"))
        return getattr(np, _NUMPY_NAMES.get(op, op))(*args)

    with np.errstate(all="ignore"):
        return worked_out(number, known, compute)
