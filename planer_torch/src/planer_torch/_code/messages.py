"""Tells whether a value that a model asks for goes only into messages.

In doubt the answer is no, which makes the conversion treat the value as one that matters.
"""

from __future__ import annotations

import builtins
import inspect
import io
import logging
from collections.abc import Collection, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from planer_torch._code import bytecode
from planer_torch._code.bytecode import CALLS, IDLE, LOADS_ATTRIBUTE, Callee, Listing

_PACKAGES_THAT_SHOW = frozenset({"logging", "warnings", "_warnings", "pprint", "loguru", "tqdm"})
# PyTorch's functions whose text is a message or a label. Their tests are watched where they ask.
_TAKE_A_MESSAGE = frozenset({"_assert", "_assert_async", "_check", "record_function"})
# These do nothing but give a result.
_PURE_FUNCTIONS = (str, repr, format, int, float, bool, round, abs, min, max, sum, len, tuple, list)
_PURE_METHODS = frozenset(
    {"format", "join", "replace", "strip", "upper", "lower", "ljust", "rjust", "center", "zfill"}
    | {"item", "tolist", "numpy", "numel", "stride"}
)
_PURE_STEPS = (
    *("FORMAT_", "CONVERT_VALUE", "BUILD_", "BINARY_", "UNARY_", "COMPARE_OP", "INPLACE_"),
    *LOADS_ATTRIBUTE,
)
_ADDS_TO = ("append", "add", "extend")


class _Code(NamedTuple):
    """Some code, and the names that it sees. Only code that is running has a `frame`."""

    listing: Listing
    scope: Mapping[str, Any]
    frame: FrameType | None = None


def _code_of(frame: FrameType) -> tuple[_Code, int]:
    listing, at = bytecode.running(frame)
    return _Code(listing, {**frame.f_builtins, **frame.f_globals, **frame.f_locals}, frame), at


def is_only_shown(frame: FrameType, ran: Mapping[CodeType, dict[str, Any]]) -> bool:
    """Whether what the frame has just asked for ends in messages, and nowhere else.

    `ran` is the code that may read what the frame stores, with its globals.
    """
    if _package(frame.f_globals.get("__name__")) in _PACKAGES_THAT_SHOW:
        return True
    return guards_only_messages(frame) or _Flow(ran).asked(frame)


def guards_only_messages(frame: FrameType, or_raises: bool = False) -> bool:
    """Whether the frame's question decides only if some messages are shown."""
    code, at = _code_of(frame)
    listing, steps = code.listing, code.listing.steps
    jump = listing.branch(at)
    if jump is None or listing.depths[jump + 1] != listing.depths[listing.target(jump)]:
        return False
    guarded = range(jump + 1, end := listing.target(jump))
    outside = steps[:jump] + steps[end:]
    read_outside = {name for step in outside if "LOAD_" in step.opname for name in _names(step)}

    def is_quiet(at: int) -> bool:
        name = steps[at].opname
        if name == "POP_TOP":
            return steps[at - 1].opname in CALLS and _shows(listing.callee(at - 1, code.scope))
        if name == "STORE_FAST":
            return steps[at].argval not in read_outside
        if name in bytecode.RAISES:
            return or_raises
        stays = all(jump < to <= end for to, _ in listing.following(at))
        return stays and not name.startswith(("STORE_", "DELETE_", "RETURN_", "YIELD_"))

    return bool(guarded) and all(map(is_quiet, guarded))


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _names(step: Any) -> Collection[Any]:
    """From Python 3.13, one instruction can name two variables."""
    return step.argval if "_FAST_" in step.opname and type(step.argval) is tuple else [step.argval]


def _shows(callee: Callee) -> bool:
    function, owner = callee.function, callee.owner
    if function is print or (isinstance(owner, io.IOBase) and callee.name == "write"):
        return True
    if isinstance(owner, (logging.Logger, logging.LoggerAdapter)) or owner is logging.getLogger:
        return True
    package = _package(getattr(function, "__module__", None))
    return package in _PACKAGES_THAT_SHOW or (package == "torch" and callee.name in _TAKE_A_MESSAGE)


def _is_pure(callee: Callee) -> bool:
    if len(callee.path) == 1:  # by name too, since `int` and `float` may have stand-ins
        return isinstance(callee.function, (type, type(len))) and any(
            callee.name == pure.__name__ for pure in _PURE_FUNCTIONS
        )
    return callee.name in _PURE_METHODS and not inspect.ismethod(callee.function)


class _Flow:
    """Follows a value through expressions, variables, attributes and calls.

    Each method says whether the value ends in messages from there on.
    """

    def __init__(self, ran: Mapping[CodeType, dict[str, Any]]) -> None:
        self._ran = ran
        self._seen: set[tuple[Any, ...]] = set()

    def asked(self, frame: FrameType) -> bool:
        return self._used(*_code_of(frame), above=None)

    def _on_stack(self, code: _Code, at: int, above: int = 0) -> bool:
        """The value lies under `above` others when instruction `at` starts."""
        listing, waiting = code.listing, [(at, above)]
        while waiting:
            at, above = waiting.pop()
            if (key := (listing.code, code.frame, at, above)) in self._seen:
                continue
            self._seen.add(key)
            if above >= _operands(listing, at):
                ways = listing.following(at)
                waiting += [(to, above + listing.effect(at, jump)) for to, jump in ways]
            elif not self._used(code, at, above):
                return False
        return True

    def _used(self, code: _Code, at: int, above: int | None) -> bool:
        """Instruction `at` takes the value. `above` is None if it asked for the value itself."""
        step, frame = code.listing.steps[at], code.frame
        name = step.opname
        if name in CALLS:
            return self._passed(code, at, above)
        if name.startswith("INPLACE_") or (name == "BINARY_OP" and step.argrepr.endswith("=")):
            is_text = code.listing.steps[at - 1].opname.startswith(("BUILD_STRING", "FORMAT_"))
            return is_text and self._on_stack(code, at + 1)  # anything else may be a write
        if name.startswith(_PURE_STEPS):
            return self._on_stack(code, at + 1)
        if name == "STORE_FAST":
            return self._read(code, step.argval, ("LOAD_FAST", "STORE_FAST_LOAD"))
        if name == "STORE_ATTR" and above == 1:
            return self._stored(code, step.argval, LOADS_ATTRIBUTE)
        if frame is not None and frame.f_back is not None:
            if name == "YIELD_VALUE" and frame.f_code.co_name == "<genexpr>":
                return self.asked(frame.f_back)
            in_list = name == "LIST_APPEND" and frame.f_code.co_name == "<listcomp>"
            if name == "RETURN_VALUE" or in_list:
                caller, call = _code_of(frame.f_back)
                gives = caller.listing.steps[call].opname.startswith((*CALLS, *LOADS_ATTRIBUTE))
                return gives and self._on_stack(caller, call + 1)
        return name == "RAISE_VARARGS"

    def _passed(self, code: _Code, call: int, above: int | None) -> bool:
        callee = code.listing.callee(call, code.scope)
        function = callee.function
        is_error = isinstance(function, type) and issubclass(function, BaseException)
        if _shows(callee):
            return True
        if is_error or _is_pure(callee):
            return self._on_stack(code, call + 1)
        if inspect.isfunction(getattr(function, "__func__", function)):
            return above is not None and self._received(function, code.listing, call, above)
        if callee.name not in _ADDS_TO or len(callee.path) < 2 or above is None:
            return False
        holder = callee.path[-2]
        if "LOAD_FAST" not in holder.opname:
            return self._stored(code, holder.argval, (*LOADS_ATTRIBUTE, *bytecode.LOADS_NAME))
        is_own = holder.argval not in inspect.getargs(code.listing.code).args
        return is_own and self._read(code, holder.argval, ("LOAD_FAST",))

    def _received(self, function: Any, caller: Listing, call: int, above: int) -> bool:
        """The value is an argument of a Python function."""
        step, keywords = caller.steps[call], caller.keywords(call)
        count, above = step.arg or 0, above - step.opname.endswith("_KW")
        if step.opname == "CALL_FUNCTION_EX" or above >= count:
            return False
        plain, position = getattr(function, "__func__", function), count - 1 - above
        own, rest, more = inspect.getargs(plain.__code__)
        if above < len(keywords):
            parameter = keywords[-1 - above] if keywords[-1 - above] in own else more
        else:
            position += plain is not function
            parameter = own[position] if position < plain.__code__.co_argcount else rest
        bound = {own[0]: function.__self__} if plain is not function and own else {}
        code = _Code(bytecode.listing(plain.__code__), vars(builtins) | plain.__globals__ | bound)
        escapes = parameter in plain.__code__.co_cellvars
        return not escapes and self._read(code, parameter, ("LOAD_FAST",))

    def _stored(self, code: _Code, name: str, loads: tuple[str, ...]) -> bool:
        """The value is kept under a name that any of the model's code may read."""
        others = [
            _Code(bytecode.listing(other), vars(builtins) | scope)
            for other, scope in self._ran.items()
            if other != code.listing.code and name in other.co_names + other.co_freevars
        ]
        by_text = any(name in other.co_consts for other in self._ran)  # as `getattr` reads
        return not by_text and all(self._read(each, name, loads) for each in (code, *others))

    def _read(self, code: _Code, name: str | None, loads: tuple[str, ...]) -> bool:
        """The value is what each of these loads of a name gives."""
        return all(
            self._on_stack(code, at + 1, above)
            for at, step in enumerate(code.listing.steps)
            if step.opname.startswith(loads)
            for above, loaded in enumerate(reversed(list(_names(step))))
            if loaded == name and not ("STORE" in step.opname and above)
        )


def _operands(listing: Listing, at: int) -> int:
    """How many values an instruction takes off the stack, or else looks at."""
    step = listing.steps[at]
    name = step.opname
    if name in LOADS_ATTRIBUTE or "_OR_POP" in name:
        return 1
    if name in IDLE or name.startswith(("LOAD_", "PUSH_NULL", *bytecode.ALWAYS_JUMPS)):
        return 0
    if name.startswith(("STORE_", "POP_", "LIST_APPEND", "LIST_EXTEND", "RETURN_", "RAISE_")):
        return max(-listing.effect(at), 1)
    if name in ("COPY", "SWAP") or name.startswith(("ROT_", "DUP_")):
        return step.arg or 4
    return max(1 - listing.effect(at), 0 if name.startswith("BUILD_") else 1)
