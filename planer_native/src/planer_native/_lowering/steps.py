"""The steps that end a fused layer, as the `result` that ends an operation's record."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from planer_core import Node
from planer_layers_basic.engines import View
from planer_layers_basic.fused import Step
from planer_native._lowering.axes import Axes
from planer_native._lowering.builder import NO_VIEW, Builder
from planer_native._runtime import records
from planer_native._runtime.records import Function

Action = tuple[tuple[Function, float, float], View | None]
"""A `step` in C: its function with two numbers, and its operand."""

_BINARY = {
    "add": Function.ADD,
    "sub": Function.SUBTRACT,
    "rsub": Function.SUBTRACT_FROM,
    "mul": Function.MULTIPLY,
    "div": Function.DIVIDE,
    "rdiv": Function.DIVIDE_INTO,
    "max": Function.MAXIMUM,
    "min": Function.MINIMUM,
    "prelu": Function.PRELU,
}


def knows(step: Step) -> bool:
    return step.op in _BINARY or step.op.upper() in Function.__members__


def with_operand(function: Function, operand: View) -> Action:
    return (function, 0, 0), operand


def _unary(function: Function, a: float = 0, b: float = 0) -> Action:
    return (function, a, b), None


@functools.lru_cache(maxsize=1024)
def _without_operand(step: Step) -> tuple[Action, ...]:
    """The step as functions of y alone; none if it needs an operand."""
    match step:
        case "add", (b,):
            return (_unary(Function.AFFINE, 1, b),)
        case "sub", (b,):
            return (_unary(Function.AFFINE, 1, -b),)
        case "rsub", (b,):
            return (_unary(Function.AFFINE, -1, b),)
        case "mul", (a,):
            return (_unary(Function.AFFINE, a, -0.0),)
        case "elu", (alpha, scale, input_scale):
            scaling = _without_operand(Step("mul", (scale,))) if scale != 1 else ()
            return _unary(Function.ELU, alpha, input_scale), *scaling
    return () if step.op in _BINARY else (_unary(Function[step.op.upper()], *step.args),)


def actions_of(builder: Builder, steps: Sequence[Step], node: Node | None = None) -> list[Action]:
    """The steps of a node's fused layer, or steps that take no input."""
    actions: list[Action] = []
    taken = node.layer.parts if node else 0  # type: ignore[union-attr]
    for step in steps:
        if known := _without_operand(step):
            actions += known
        elif step.args:
            actions.append(with_operand(_BINARY[step.op], builder.constant(np.array(step.args[0]))))
        else:
            assert node is not None
            actions.append(with_operand(_BINARY[step.op], builder.read(node.inputs[taken])))
            taken += 1
    return actions


def fitted(builder: Builder, actions: list[Action], y: View, axes: Axes) -> list[Action]:
    """The actions with operands of y's shape, which are dense or constant along its rows."""
    return [
        (code, operand and _fitted(builder, operand, y, axes.order[-1]))
        for code, operand in actions
    ]


def _fitted(builder: Builder, operand: View, y: View, axis: int) -> View:
    spread = operand.broadcast(y.shape)
    if spread.strides[axis] in (0, 1) or y.shape[axis] == 1:
        return spread
    return builder.dense_along(operand, axis - len(y.shape)).broadcast(y.shape)


def result(builder: Builder, y: View, axes: Axes, actions: Sequence[Action] = ()) -> list[int]:
    """The fields of a `result`, for actions that were `fitted`."""
    steps: list[int] = []
    for (function, a, b), operand in actions:
        view = builder.view(operand, axes) if operand else NO_VIEW
        steps += records.step(function=function, a=a, b=b, operand=view)
    return records.result(sizes=axes.sizes(y.shape), y=builder.view(y, axes), steps=steps)
