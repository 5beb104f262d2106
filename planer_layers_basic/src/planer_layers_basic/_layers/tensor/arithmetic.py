"""Elementwise arithmetic, comparison and logic, with PyTorch's type promotion."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from planer_core import Array, LayerError, Shape, Value, namespace
from planer_core.sizes import larger, smaller
from planer_layers_basic._kernels.runtime.threads import blockwise
from planer_layers_basic._layers.elementwise import Broadcasting, ShapeKeeping
from planer_layers_basic._layers.standard import BOOL, float_type, kept_type, promoted_type
from planer_layers_basic._support import division, special
from planer_layers_basic._support.arguments import choice, dtype_name
from planer_layers_basic._support.arrays import cast, listed, narrowed, promoted, widened

_Function = Callable[..., Array]


def _library(name: str) -> _Function:
    return lambda xp, *arrays: getattr(xp, name)(*arrays)


def _same_names(names: str) -> dict[str, _Function]:
    return {name: _library(name) for name in names.split()}


def _whole(name: str) -> _Function:
    """A rounding function that leaves integers as they are."""
    return lambda xp, x: getattr(xp, name)(x) if x.dtype.kind == "f" else x


_UNARY_FLOAT: dict[str, _Function] = {
    **_same_names("sqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh"),
    **{
        f"a{name}": _library(f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "rsqrt": lambda xp, x: 1 / xp.sqrt(x),
    "erf": special.erf,
    "erfc": special.erfc,
    "softsign": lambda xp, x: x / (1 + xp.abs(x)),
    "logsigmoid": lambda xp, x: -special.softplus(xp, -x),
}
_UNARY_EXACT: dict[str, _Function] = {
    **_same_names("abs square invert isnan isinf isfinite"),
    **{name: _whole(name) for name in ("floor", "ceil", "trunc")},
    "round": _whole("rint"),
    "frac": lambda xp, x: x - _whole("trunc")(xp, x),
    "sign": lambda xp, x: x if x.dtype == bool else cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "isposinf": lambda xp, x: xp.isinf(x) & (x > 0),
    "isneginf": lambda xp, x: xp.isinf(x) & (x < 0),
    "not": _library("logical_not"),
}
_BINARY_FLOAT = {**_same_names("hypot copysign logaddexp"), "atan2": _library("arctan2")}
_BINARY_EXACT = {
    **_same_names("maximum minimum bitwise_and bitwise_or bitwise_xor left_shift right_shift"),
    **{name: _library(f"logical_{name}") for name in ("and", "or", "xor")},
}
_RELATIONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


_ON_SIZES: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": larger,
    "minimum": smaller,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
}


class Unary(ShapeKeeping):
    """A `function` of each value, by name: "exp", "abs", "erf", "isnan" and so on."""

    family = "arithmetic"

    def __init__(self, function: str) -> None:
        self.function = choice("function", function, [*_UNARY_FLOAT, *_UNARY_EXACT])

    def forward(self, x: Array) -> Array:
        xp, values = namespace(x), x.reshape(x.shape or (1,))
        if self.function in _UNARY_EXACT:
            return _UNARY_EXACT[self.function](xp, values).reshape(x.shape)
        y = blockwise(functools.partial(_UNARY_FLOAT[self.function], xp), widened(values))
        return narrowed(y, x).reshape(x.shape)

    def _result_type(self, *inputs: Value) -> Any:
        if self.function.startswith("is") or self.function == "not":
            return BOOL
        if self.function in _UNARY_FLOAT:
            return float_type(inputs[0].dtype)
        return None if inputs[0].dtype == BOOL else inputs[0].dtype

    def computed_sizes(self, *arrays: Array) -> Any:
        rule: Any = {"abs": abs, "not": operator.not_}.get(self.function)
        return rule and np.frompyfunc(rule, 1, 1)(*arrays)


class Neg(ShapeKeeping):
    """-x."""

    _result_type = kept_type
    family = "arithmetic"

    def forward(self, x: Array) -> Array:
        return namespace(x).negative(x)

    def computed_sizes(self, *arrays: Array) -> Any:
        return -arrays[0]


class Cast(ShapeKeeping):
    """x as the type that `dtype` names, such as "int64". Floats become integers by truncation."""

    family = "arithmetic"
    _cost = 0

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype_name(dtype)

    def forward(self, x: Array) -> Array:
        return cast(x, np.dtype(self.dtype))

    def _result_type(self, *inputs: Value) -> Any:
        return np.dtype(self.dtype)

    def computed_sizes(self, *arrays: Array) -> Any:
        return arrays[0]


class _Operator(Broadcasting):
    """A function of two arrays of one type. If it is associative, it takes any number."""

    _most_inputs: int | None = 2
    _ufunc: str  # the array library's name for it, unless `_combine` is overridden

    def _combine(self, xp: Any, a: Array, b: Array) -> Array:
        return getattr(xp, self._ufunc)(a, b)

    def forward(self, x: Any) -> Array:
        arrays = promoted(listed(x, 2, self._most_inputs))
        return functools.reduce(functools.partial(self._combine, namespace(arrays)), arrays)

    def _on_sizes(self) -> Callable[[Any, Any], Any] | None:
        """The same function of two integers, which may be symbolic."""
        return _ON_SIZES.get(getattr(self, "_ufunc", ""))

    def computed_sizes(self, *arrays: Array) -> Any:
        rule = self._on_sizes()
        return rule and functools.reduce(np.frompyfunc(rule, 2, 1), arrays)


class Add(_Operator):
    """The sum of two or more arrays."""

    _most_inputs = None
    _ufunc = "add"


class Sub(_Operator):
    """a - b."""

    _ufunc = "subtract"


class Mul(_Operator):
    """The product of two or more arrays."""

    _most_inputs = None
    _ufunc = "multiply"


def _floats(x: Array) -> Array:
    return x if x.dtype.kind == "f" else widened(x)


def _divisor(xp: Any, b: Array) -> Array:
    if b.dtype.kind != "f" and not bool(xp.all(b)):
        raise LayerError("integer division by zero")
    return b


def _size_quotient(rounding: str | None, a: Any, b: Any) -> Any:
    if b == 0:
        raise LayerError("integer division by zero")
    return -(-a // b) if rounding == "trunc" and (a < 0) != (b < 0) else a // b


class Div(_Operator):
    """a / b. With `rounding`, "floor" or "trunc", integers stay integers."""

    def __init__(self, rounding: str | None = None) -> None:
        self.rounding = choice("rounding", rounding, (None, "floor", "trunc"))

    def _combine(self, xp: Any, a: Array, b: Array) -> Array:
        if self.rounding is None:
            return xp.divide(_floats(a), _floats(b))
        b = _divisor(xp, b)
        if self.rounding == "floor":
            return division.floor_divide(xp, a, b)
        if a.dtype.kind == "f":
            return xp.trunc(xp.divide(a, b))
        return xp.floor_divide(xp.subtract(a, division.fmod(xp, a, b)), b)

    def _result_type(self, *inputs: Value) -> Any:
        dtype = promoted_type(inputs)
        return float_type(dtype) if self.rounding is None else None if dtype == BOOL else dtype

    def _on_sizes(self) -> Callable[[Any, Any], Any]:
        return functools.partial(_size_quotient, self.rounding)


class Mod(_Operator):
    """The remainder of `Div(rounding)`: "floor" gives the sign of b, and "trunc" that of a."""

    def __init__(self, rounding: str = "floor") -> None:
        self.rounding = choice("rounding", rounding, ("floor", "trunc"))

    def _combine(self, xp: Any, a: Array, b: Array) -> Array:
        rest = division.remainder if self.rounding == "floor" else division.fmod
        return rest(xp, a, _divisor(xp, b))

    def _result_type(self, *inputs: Value) -> Any:
        return None if (dtype := promoted_type(inputs)) == BOOL else dtype

    def _on_sizes(self) -> Callable[[Any, Any], Any]:
        return lambda a, b: a - _size_quotient(self.rounding, a, b) * b


class Pow(_Operator):
    """a ** b."""

    def _combine(self, xp: Any, a: Array, b: Array) -> Array:
        if a.dtype.kind == "i":
            # NumPy raises for negative powers of integers, and PyTorch truncates them.
            vanishes = (b < 0) & (xp.abs(a) != 1)
            return xp.where(vanishes, xp.zeros((), dtype=a.dtype), xp.power(a, xp.abs(b)))
        if xp is np and b.ndim == 0 and b in (2, 3):  # the general power is many times slower
            return a * a if b == 2 else a * a * a
        return xp.power(a, b)

    def _result_type(self, *inputs: Value) -> Any:
        return None if (dtype := promoted_type(inputs)) == BOOL else dtype


class Binary(_Operator):
    """A `function` of `[a, b]`, by name: "maximum", "atan2", "and", "bitwise_or" and so on."""

    def __init__(self, function: str) -> None:
        self.function = choice("function", function, [*_BINARY_EXACT, *_BINARY_FLOAT])
        self._most_inputs = None if function in ("maximum", "minimum") else 2

    def _combine(self, xp: Any, a: Array, b: Array) -> Array:
        if self.function in _BINARY_FLOAT:
            return _BINARY_FLOAT[self.function](xp, _floats(a), _floats(b))
        return _BINARY_EXACT[self.function](xp, a, b)

    def _result_type(self, *inputs: Value) -> Any:
        if self.function in ("and", "or", "xor"):
            return BOOL
        dtype = promoted_type(inputs)
        if self.function in _BINARY_FLOAT:
            return float_type(dtype)
        return None if dtype == BOOL and "shift" in self.function else dtype

    def _on_sizes(self) -> Callable[[Any, Any], Any] | None:
        return _ON_SIZES.get(self.function)


class Compare(_Operator):
    """Compares `[a, b]` by `relation`: "eq", "ne", "lt", "le", "gt" or "ge"."""

    def __init__(self, relation: str) -> None:
        self.relation = choice("relation", relation, _RELATIONS)

    def _combine(self, xp: Any, a: Array, b: Array) -> Array:
        return getattr(xp, _RELATIONS[self.relation])(a, b)

    def _result_type(self, *inputs: Value) -> Any:
        return BOOL

    def _on_sizes(self) -> Any:
        return getattr(operator, self.relation)


class Where(Broadcasting):
    """From `[condition, a, b]`: a where the condition holds, and b elsewhere."""

    def forward(self, x: Any) -> Array:
        condition, *choices = listed(x, 3, 3)
        return namespace(x).where(cast(condition, np.bool_), *promoted(choices))

    def flops(self, *shapes: Shape) -> int:
        return super().flops(*shapes) // 2

    def _result_type(self, *inputs: Value) -> Any:
        return promoted_type(inputs[1:])

    def computed_sizes(self, *arrays: Array) -> Any:
        return np.frompyfunc(lambda holds, a, b: a if holds else b, 3, 1)(*arrays)
