"""Turns the guards of an exported program, which are Python source, into run-time conditions."""

from __future__ import annotations

import ast
from typing import Any

from planer_torch._errors import CaptureError
from planer_torch._record.numbers import is_arithmetic
from planer_torch._record.recorder import Recorder
from planer_torch._record.symbols import Tracked

_OPERATORS: dict[Any, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"},
    **{ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.USub: "neg", ast.Not: "logical_not"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.And: "logical_and", ast.Or: "logical_or"},
}


class Guards:
    """`inputs` maps each way in which a guard may spell an input, such as `L['x']`, to it."""

    def __init__(self, recorder: Recorder, inputs: dict[str, Any]) -> None:
        self._recorder, self._inputs = recorder, inputs

    def require(self, code: str, site: str, reported: bool) -> None:
        try:
            holds = self._evaluate(ast.parse(code, mode="eval").body)
        except (KeyError, SyntaxError, TypeError) as error:
            raise CaptureError(f"cannot check the exported program's guard {code}") from error
        text = code
        for spelling in sorted(self._inputs, key=len, reverse=True):
            if isinstance(given := self._inputs[spelling], Tracked):
                text = text.replace(spelling, given.value.name)
        text = text.replace(".size()", ".shape")
        text = text if len(text) < 200 else f"{text[:200]}..."
        self._recorder.conditions.require(holds, f"{text} ({site})", reported)

    def _evaluate(self, node: ast.expr) -> Any:
        numbers, evaluate = self._recorder.numbers, self._evaluate
        match node:
            case ast.Constant(value):
                return value
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return numbers.compute(_OPERATORS[type(op)], evaluate(left), evaluate(right))
            case ast.UnaryOp(op, operand):
                return numbers.compute(_OPERATORS[type(op)], evaluate(operand))
            case ast.BoolOp(op, values):
                return numbers.reduce(_OPERATORS[type(op)], map(evaluate, values))
            case ast.IfExp(test, body, orelse):
                return numbers.choose(*map(evaluate, (test, body, orelse)))
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(dim))):
                return self._recorder.size(self._inputs[ast.unparse(tensor)], dim)
            case ast.Call(ast.Attribute(tensor, "is_integer"), []):
                return numbers.compute(
                    "eq", evaluate(tensor), numbers.compute("floor", evaluate(tensor))
                )
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), args):
                operands = [evaluate(argument) for argument in args]
                if len(operands) > 1 and is_arithmetic(name, operands[:2]):
                    return numbers.reduce(name, operands)
                return numbers.compute(name, *operands)
        return self._inputs[ast.unparse(node)]
