"""Reads the compiled code around the instruction that a frame is running.

Compiled code is there in a notebook and in a frozen program too, and has no layout or aliases to
mislead.
"""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
from collections.abc import Mapping
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})
ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
RAISES = ("RAISE_VARARGS", "RERAISE")
CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX", "CALL_METHOD")
LOADS_NAME = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")
LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
IDLE = ("PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "RESUME")
# A truth value passes through these on its way to the jump that tests it.
_KEEP_TRUTH = (*IDLE, "TO_BOOL", "UNARY_NOT", "COPY")


class Callee(NamedTuple):
    """What a call names. `path` is empty unless that is a dotted name, and `name` is its end."""

    path: tuple[dis.Instruction, ...]
    name: str
    function: Any = None
    owner: Any = None


class Listing:
    """The instructions of some code, by position, with the depth of the stack before each."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.steps = code, tuple(dis.get_instructions(code))
        self._offsets = [step.offset for step in self.steps]
        self.depths: list[int] = []
        depth, after_jumps = 0, dict[int, int]()
        for at, step in enumerate(self.steps):
            self.depths.append(depth := after_jumps.get(at, depth))
            if step.opcode in JUMPS:
                after_jumps.setdefault(self.target(at), depth + self.effect(at, jump=True))
            depth += self.effect(at)

    def position(self, offset: int) -> int:
        return bisect.bisect_right(self._offsets, offset) - 1

    def target(self, at: int) -> int:
        return self.position(self.steps[at].argval)

    def effect(self, at: int, jump: bool = False) -> int:
        """How the stack grows. Python 3.11 splits a call in two, which counts as one here."""
        step = self.steps[at]
        if step.opname in ("PRECALL", "CALL"):
            return -1 - (step.arg or 0) if step.opname == "CALL" else 0
        return dis.stack_effect(step.opcode, step.arg, jump=jump)

    def following(self, at: int) -> list[tuple[int, bool]]:
        """The instructions that can come next, and whether by a jump."""
        step = self.steps[at]
        ends = step.opname.startswith((*ALWAYS_JUMPS, *RAISES, "RETURN_VALUE", "RETURN_CONST"))
        return [(at + 1, False)] * (not ends) + (
            [(self.target(at), True)] if step.opcode in JUMPS else []
        )

    def branch(self, at: int) -> int | None:
        """The jump that this instruction decides, by asking for a truth value or by giving one."""
        at += self.steps[at].opname in CALLS
        while self.steps[at].opname in (*_KEEP_TRUTH, "CALL"):
            at += 1
        return at if "_IF_" in self.steps[at].opname else None

    def callee(self, call: int, scope: Mapping[str, Any]) -> Callee:
        """What a call calls, found without running any code."""
        base = self.depths[call] + self.effect(call) - 1
        has_two_slots = "PUSH_NULL" in dis.opmap or self.steps[call].opname == "CALL_METHOD"
        end = call
        while end and self.depths[end - 1] > base + has_two_slots:
            end -= 1
        start = end - 1
        while start > 0 and self.depths[start] > base:
            start -= 1
        while self.steps[end].opname in (*LOADS_ATTRIBUTE, "EXTENDED_ARG"):
            end += 1
        first, *rest = [s for s in self.steps[start:end] if s.opname not in (*IDLE, "PUSH_NULL")]
        name = str([first, *rest][-1].argval)
        if not first.opname.startswith(LOADS_NAME):
            return Callee((), name)
        owner, found = None, scope.get(first.argval)
        for step in rest:
            if step.opname not in LOADS_ATTRIBUTE:
                return Callee((), name, owner=found)
            owner, found = found, _attribute(found, step.argval)
        return Callee((first, *rest), name, found, owner)

    def keywords(self, call: int) -> tuple[str, ...]:
        """The names of a call's last arguments."""
        before = [step for step in self.steps[call - 3 : call] if step.opname != "PRECALL"][-1]
        named = before.opname == "KW_NAMES" or self.steps[call].opname.endswith("_KW")
        return self.code.co_consts[before.arg or 0] if named else ()


def _attribute(owner: Any, name: str) -> Any:
    found = inspect.getattr_static(owner, name, None)
    is_method = isinstance(found, FunctionType) and not isinstance(owner, (type, ModuleType))
    return MethodType(found, owner) if is_method and hasattr(type(owner), name) else found


listing = functools.lru_cache(maxsize=256)(Listing)


def running(frame: FrameType) -> tuple[Listing, int]:
    """A frame's code, and the position of the instruction that it is running."""
    code = listing(frame.f_code)
    at = code.position(frame.f_lasti)
    return code, at + (code.steps[at].opname == "PRECALL")


def comparison(frame: FrameType) -> str:
    """The operator, if the frame is comparing containers, or looking into one."""
    code, at = running(frame)
    operators = {"COMPARE_OP": code.steps[at].argval, "CONTAINS_OP": "in"}
    return str(operators.get(code.steps[at].opname, ""))


def is_asserted(frame: FrameType) -> bool:
    """Whether the frame's question decides a branch with a side that always raises."""
    code, at = running(frame)
    jump = code.branch(at)
    return jump is not None and any(_always_raises(code, side) for side, _ in code.following(jump))


def _always_raises(code: Listing, start: int) -> bool:
    waiting, seen = [start], set()
    while waiting:
        if (at := waiting.pop()) not in seen:
            seen.add(at)
            if code.steps[at].opname.startswith(("RETURN_", "YIELD_")):
                return False
            waiting += [position for position, _ in code.following(at)]
    return True
