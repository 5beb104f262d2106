"""Arithmetic on sizes, with Python's meaning: exact integers, and floats in double precision."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from planer_core import Value, map_leaves
from planer_torch._record.log import Log, Step
from planer_torch._record.symbols import Axis, Number, examples

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{n: getattr(operator, n) for n in ("add", "sub", "mul", "neg", "abs", "pow")},
    **{n: getattr(operator, n) for n in ("eq", "ne", "lt", "le", "gt", "ge")},
    "div": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "minimum": min,
    "maximum": max,
    "sqrt": math.sqrt,
    "floor": lambda a: float(math.floor(a)),
    "ceil": lambda a: float(math.ceil(a)),
    "round": lambda a: float(round(a)),
    "logical_and": lambda a, b: bool(a and b),
    "logical_or": lambda a, b: bool(a or b),
    "logical_not": operator.not_,
}
# The names that Python, TorchScript and torch.export have for the same things.
_ALIASES = {
    **dict.fromkeys(("truediv", "true_divide"), "div"),
    **dict.fromkeys(("min", "sym_min"), "minimum"),
    **dict.fromkeys(("max", "sym_max"), "maximum"),
    **dict.fromkeys(("not_", "__not__", "sym_not"), "logical_not"),
    **dict.fromkeys(("sym_sqrt", "_sym_sqrt"), "sqrt"),
    **dict.fromkeys(("and_", "__and__", "bitwise_and"), "logical_and"),
    **dict.fromkeys(("or_", "__or__", "bitwise_or"), "logical_or"),
    "floordiv": "floor_divide",
    "mod": "remainder",
}
_CASTS: dict[str, type] = {
    **dict.fromkeys(("int", "sym_int", "trunc"), int),
    **dict.fromkeys(("float", "sym_float"), float),
}
_DTYPES = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(np.float64)}


def is_arithmetic(name: str, operands: list[Any]) -> bool:
    """Whether `Numbers.compute` can do this."""
    kinds = {type(operand) for operand in examples(operands)}
    if _ALIASES.get(name) in ("logical_and", "logical_or"):
        return kinds == {bool}
    if _ALIASES.get(name) in ("minimum", "maximum") and len(operands) != 2:
        return False
    known = name in FUNCTIONS or name in _ALIASES or name in _CASTS or name == "reciprocal"
    return known and bool(kinds) and kinds <= _DTYPES.keys()


class Numbers:
    """Records each distinct computation once. Plain numbers give a plain number."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._known: dict[Any, Number] = {}

    def compute(self, name: str, *operands: Any) -> Any:
        name = _ALIASES.get(name, name)
        if name in _CASTS:
            return self.cast(operands[0], _CASTS[name])
        if name == "reciprocal":
            inverse = self.compute("div", 1, *operands)
            if isinstance(inverse, Number):
                inverse.origin = (name, *operands)
            return inverse
        if name == "mul" and getattr(operands[0], "origin", [""])[0] == "reciprocal":
            # The tracer writes `a / n` as `(1 / n) * a`, which can round below a whole number.
            return self.compute("div", operands[1], operands[0].origin[1])
        if name in ("floor", "ceil", "round"):
            if not isinstance(examples(operands[0]), float):
                return operands[0]
            return self.cast(self._record(name, operands), int)
        if name in ("eq", "ne") and _same_size(*operands):
            return name == "eq"
        kinds = {type(operand) for operand in examples(operands)}
        result = type(FUNCTIONS[name](*examples(operands)))
        if not name.startswith("logical"):
            kind = float if float in (result, *kinds) else int
            operands = tuple(self.cast(operand, kind) for operand in operands)
        return self._record(name, operands)

    def reduce(self, name: str, operands: Iterable[Any]) -> Any:
        """Combine one or more numbers with an op that takes two."""
        return functools.reduce(functools.partial(self.compute, name), operands)

    def size(self, tensor: Value, dim: int, axis: Axis) -> Number:
        """One size of a tensor, which the net reads at run time."""
        args = {"input": tensor, "dim": dim}
        number = self.node("size", args, axis.example, lambda given: given["input"].shape[dim])
        number.axis, number.from_data = axis, axis.from_data
        return number

    def choose(self, test: Any, if_true: Any, if_false: Any) -> Any:
        taken, other = self.cast(test, int), self.cast(self.compute("logical_not", test), int)
        compute = self.compute
        return compute("add", compute("mul", taken, if_true), compute("mul", other, if_false))

    def cast(self, number: Any, kind: type) -> Any:
        if not isinstance(number, Number):
            return kind(number)
        if type(number.example) is kind:
            return number
        args = {"input": number, "dtype": _DTYPES[kind]}
        return self.node("to", args, kind(number.example), lambda given: kind(given["input"]))

    def _record(self, name: str, operands: tuple[Any, ...]) -> Any:
        function = FUNCTIONS[name]
        example = function(*examples(operands))
        if not any(isinstance(operand, Number) for operand in operands):
            return example
        names = ("input", "exponent" if name == "pow" else "other")[: len(operands)]
        args = dict(zip(names, operands, strict=True))
        result = self.node(name, args, example, lambda given: function(*map(given.get, names)))
        result.origin = (name, *operands)
        return result

    def node(
        self, name: str, args: dict[str, Any], example: Any, run: Callable[[dict[str, Any]], Any]
    ) -> Number:
        """The number that op `aten::name` gives for these numbers, values and literals."""
        key = (name, *[(type(item), item) for item in args.values()])
        if key not in self._known:
            from_data = any(isinstance(item, Number) and item.from_data for item in args.values())
            value = Value(shape=(), dtype=_DTYPES[type(example)])
            defaults = {"alpha": 1} if name in ("add", "sub") else {}
            args = {**map_leaves(args, Number, lambda number: number.value), **defaults}
            self.log.add(f"aten::{name}", Step(run, args), (value,), **defaults)
            self._known[key] = Number(example, value, from_data)
        return self._known[key]


def _same_size(one: Any, other: Any) -> bool:
    if not (isinstance(one, Number) and isinstance(other, Number)):
        return False
    return one.axis is not None and one.axis is other.axis
