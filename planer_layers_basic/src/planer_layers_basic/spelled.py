"""Activations that models spell out in several ops, as converters for any source format."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection
from typing import Any

import planer_layers_basic as layers
from planer_core import Capture, Converter, Layer, OneOf, Op, Value
from planer_layers_basic.graphs import Builder

__all__ = ["activation_converters"]

_TOLERANCE = 2e-6  # some exporters round their constants to seven digits


def activation_converters(op: Callable[..., Any]) -> list[Converter]:
    """The converters that turn a spelled-out SiLU, hard swish, hard sigmoid, Mish or GELU into
    one layer. They are named `spelled_silu`, `spelled_hard_swish` and so on.

    `op(name, *operands)` gives the source format's pattern for one step of a formula. It is an
    `Op` for "add", "mul", "div", "pow", "exp", "log", "log1p", "erf", "tanh", "sigmoid" and
    "softplus", and may be a `OneOf` for "relu6" and "hardsigmoid". After their input, those two
    get the constants that a more general op would need: the bounds 0 and 6, and the slope 1/6.
    """
    x, serial = Capture("x", lambda given: isinstance(given, Value)), itertools.count()

    def number(wanted: float) -> Capture:
        return Capture(f"number{next(serial)}", lambda given: _is_close(given, wanted))

    def plus(first: Any, second: Any) -> Any:
        return op("add", first, second).either_order()

    def times(first: Any, second: Any) -> Any:
        return op("mul", first, second).either_order()

    def over(operand: Any, divisor: float) -> list[Op]:
        return [op("div", operand, number(divisor)), times(operand, number(1 / divisor))]

    def gated(gate: Any, divisor: float) -> list[Op]:
        """`x * gate / divisor`, wherever the brackets are."""
        inner = times(x, OneOf(*over(gate, divisor))), times(OneOf(*over(x, divisor)), gate)
        return [*over(times(x, gate), divisor), *inner]

    one, cubic, root = number(1), number(0.044715), number(math.sqrt(2 / math.pi))
    sigmoid = op("sigmoid", OneOf(x, times(x, one)))
    ramp = op("relu6", plus(x, number(3)), number(0), number(6))
    exp = op("exp", x)
    softplus = OneOf(op("softplus", x), op("log1p", exp), op("log", plus(exp, one)))
    erf = op("erf", OneOf(*over(x, math.sqrt(2))))
    cube = OneOf(op("pow", x, number(3)), times(times(x, x), x))
    square_term = times(times(x, cubic), x)
    polynomial = OneOf(
        times(plus(x, OneOf(times(cube, cubic), times(square_term, x))), root),
        times(times(x, root), plus(square_term, number(1))),
    )
    hard_swish = [*gated(ramp, 6), times(x, op("hardsigmoid", x, number(1 / 6)))]
    return [
        _rule("silu", layers.SiLU, [times(x, sigmoid)]),
        _rule("hard_swish", layers.HardSwish, hard_swish),
        _rule("hard_sigmoid", layers.HardSigmoid, over(ramp, 6)),
        _rule("mish", layers.Mish, [times(x, op("tanh", softplus))]),
        _rule("gelu", layers.GELU, gated(plus(erf, one), 2)),
        _rule(
            "tanh_gelu", lambda: layers.GELU("tanh"), gated(plus(op("tanh", polynomial), one), 2)
        ),
    ]


def _rule(name: str, layer: Callable[[], Layer], patterns: list[Op]) -> Converter:
    def convert(builder: Builder, x: Value, **numbers: Any) -> Any:
        constants = [number for number in numbers.values() if isinstance(number, Value)]
        fits = _keeps_type_and_rank(x, constants, builder.node.outputs[0])
        return builder.add(layer(), x) if fits else None

    return Converter(f"spelled_{name}", tuple(patterns), convert)


def _is_close(given: Any, wanted: float) -> bool:
    """Whether an argument is this number. Some exporters give a constant axes of size 1."""
    if isinstance(given, Value) and given.constant is not None and given.constant.size == 1:
        given = given.constant.item()
    return isinstance(given, (int, float)) and math.isclose(given, wanted, rel_tol=_TOLERANCE)


def _keeps_type_and_rank(x: Value, constants: Collection[Value], result: Value) -> bool:
    """Unlike the layer, the ops may round integers, widen the type or add a constant's axes."""
    typed = [value for value in (x, result) if value.dtype is not None] or constants
    dtypes = {value.dtype for value in typed if value.dtype is not None}
    one_float_type = len(dtypes) <= 1 and all(dtype.kind == "f" for dtype in dtypes)
    return one_float_type and all(len(c.shape or ()) <= len(x.shape or ()) for c in constants)
