"""Tells from a frame's compiled code what becomes of the value that the frame has just asked for.

Compiled code is there in a notebook and in a frozen program too, and has no layout or aliases to
mislead. In doubt the answer is no, which makes the conversion treat the value as one that matters.
"""

from __future__ import annotations

import dis
import functools
import inspect
import logging
import warnings
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
# A truth value passes through these on its way to the jump that tests it.
_KEEP_TRUTH = ("PRECALL", "CALL", "TO_BOOL", "UNARY_NOT", "COPY", "EXTENDED_ARG", "NOP")
_LOADS_NAME = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


def _current(frame: FrameType) -> tuple[Sequence[dis.Instruction], int]:
    """A frame's instructions, and the position of the one that it is running."""
    instructions = _instructions(frame.f_code)
    return instructions, _position(instructions, frame.f_lasti)


def _position(instructions: Sequence[dis.Instruction], offset: int) -> int:
    return sum(instruction.offset <= offset for instruction in instructions) - 1


def comparison(frame: FrameType) -> str:
    """The operator, if the frame is comparing containers, or looking into one."""
    instructions, at = _current(frame)
    operators = {"COMPARE_OP": instructions[at].argval, "CONTAINS_OP": "in"}
    return str(operators.get(instructions[at].opname, ""))


def is_asserted(frame: FrameType) -> bool:
    """Whether the value decides a branch with one side that always raises."""
    instructions, at = _current(frame)
    while instructions[at].opname.startswith(_KEEP_TRUTH):
        at += 1
    if "_IF_" not in instructions[at].opname:
        return False
    sides = at + 1, _position(instructions, instructions[at].argval)
    return any(_always_raises(instructions, side) for side in sides)


def _always_raises(instructions: Sequence[dis.Instruction], start: int) -> bool:
    waiting, seen = [start], set()
    while waiting:
        if (at := waiting.pop()) in seen:
            continue
        seen.add(at)
        instruction = instructions[at]
        if instruction.opname.startswith(("RETURN_", "YIELD_")):
            return False
        if instruction.opcode in _JUMPS:
            waiting.append(_position(instructions, instruction.argval))
        if not instruction.opname.startswith((*_ALWAYS_JUMPS, "RAISE_VARARGS", "RERAISE")):
            waiting.append(at + 1)
    return True


def is_only_shown(frame: FrameType) -> bool:
    """Whether the value goes into a message. A shape's `repr` reads each size as an int."""
    instructions, at = _current(frame)
    if instructions[at].opname.startswith(("FORMAT_", "CONVERT_VALUE")):
        return True
    statement = _call_statement(instructions, at)
    return bool(statement) and _shows(_called(statement, frame))


def _call_statement(instructions: Sequence[dis.Instruction], at: int) -> Sequence[dis.Instruction]:
    """The call around this instruction, if it has no branches and its result is thrown away."""
    end = at
    while instructions[end].opname != "POP_TOP":
        if instructions[end].opcode in _JUMPS or instructions[end].opname.startswith(
            ("STORE_", "RETURN_", "RAISE_", "RERAISE", "YIELD_")
        ):
            return ()
        end += 1
    # Going back, the stack is as low as it ends up only where the statement began.
    start, depth = end, -1
    while depth and start:
        start -= 1
        instruction = instructions[start]
        if instruction.opcode in _JUMPS:
            return ()
        depth += dis.stack_effect(instruction.opcode, instruction.arg)
    return instructions[start:end] if start <= at else ()


def _called(statement: Sequence[dis.Instruction], frame: FrameType) -> Any:
    """What the statement's leading dotted name stands for, found without running any code."""
    first, *rest = (each for each in statement if each.opname not in ("PUSH_NULL", "EXTENDED_ARG"))
    if not first.opname.startswith(_LOADS_NAME):
        return None
    found = {**frame.f_builtins, **frame.f_globals, **frame.f_locals}.get(first.argval)
    for instruction in rest:
        if instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            break
        found = inspect.getattr_static(found, instruction.argval, None)
    return found


def _shows(function: Any) -> bool:
    logs = getattr(function, "__module__", None) == logging.__name__
    return logs or function is print or function is warnings.warn
