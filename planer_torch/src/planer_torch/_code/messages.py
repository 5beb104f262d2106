"""Tells whether a value that a model asks for goes only into messages.

In doubt the answer is no, which makes the conversion treat the value as one that matters.
"""

from __future__ import annotations

import builtins
import inspect
import io
import logging
from collections.abc import Mapping, Sequence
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
_DEEPEST_HELPER = 3
_LOADS_LOCAL = ("LOAD_FAST", "STORE_FAST_LOAD_FAST")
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
    """Whether the frame's question decides only if messages are shown, or also if it raises."""
    code, at = _code_of(frame)
    listing, steps = code.listing, code.listing.steps
    jump = listing.branch(at)
    if jump is None or listing.depths[jump + 1] != listing.depths[listing.target(jump)]:
        return False
    guarded = range(jump + 1, end := listing.target(jump))
    outside = steps[:jump] + steps[end:]
    read_outside = {name for step in outside if "LOAD_" in step.opname for name in _names(step)}

    def stays_inside(at: int) -> bool:
        if steps[at].opname.startswith("STORE_FAST"):
            return read_outside.isdisjoint(_names(steps[at]))
        leaves = steps[at].opname.startswith("RETURN_")
        return not leaves and all(jump < to <= end for to, _ in listing.following(at))

    quiet = (stays_inside(at) and _is_quiet(code, at, or_raises, _DEEPEST_HELPER) for at in guarded)
    return bool(guarded) and all(quiet)


def _is_quiet(code: _Code, at: int, or_raises: bool, depth: int) -> bool:
    """Whether an instruction changes nothing but local variables, and at most shows a message."""
    steps = code.listing.steps
    name = steps[at].opname
    if name == "POP_TOP":  # a call that is made for its effect
        if steps[at - 1].opname not in CALLS:
            return steps[at - 1].opname == "END_FOR"
        callee = code.listing.callee(at - 1, code.scope)
        helper = _code_in(callee.function) if depth else None
        return _shows(callee) or (
            helper is not None
            and all(
                _is_quiet(helper, i, or_raises, depth - 1) for i in range(len(helper.listing.steps))
            )
        )
    if name in LOADS_ATTRIBUTE:  # PyTorch's methods that write in place end like this
        return not steps[at].argval.endswith("_") or steps[at].argval.endswith("__")
    if name in bytecode.RAISES:
        return or_raises
    is_kept = name.startswith(("STORE_", "DELETE_", "YIELD_")) and "_FAST" not in name
    return not is_kept and not _is_in_place(steps[at])


def _is_in_place(step: Any) -> bool:
    augmented = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    return bool(augmented or step.opname.startswith("INPLACE_"))


def _code_in(function: Any) -> _Code | None:
    """The code of a Python function or method."""
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        return None
    scope = vars(builtins) | plain.__globals__
    if inspect.ismethod(function):
        scope |= dict.fromkeys(plain.__code__.co_varnames[:1], function.__self__)
    return _Code(bytecode.listing(plain.__code__), scope)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _names(step: Any) -> Sequence[Any]:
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
    if len(callee.path) == 1:  # by name too, since `int` and `float` may have proxies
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
            step = listing.steps[at]
            if step.opname == "SWAP":
                waiting.append((at + 1, {0: step.argval - 1, step.argval - 1: 0}.get(above, above)))
            elif step.opname == "LIST_APPEND" and not above:  # on into the list
                waiting.append((at + 1, step.argval - 1))
            elif above >= _operands(listing, at):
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
        if _is_in_place(step):
            is_text = code.listing.steps[at - 1].opname.startswith(("BUILD_STRING", "FORMAT_"))
            return is_text and self._on_stack(code, at + 1)  # anything else may be a write
        if name.startswith(_PURE_STEPS):
            return self._on_stack(code, at + 1)
        if name in ("STORE_FAST", "STORE_FAST_LOAD_FAST"):
            return self._read(code, _names(step)[0], _LOADS_LOCAL)
        if name == "STORE_ATTR" and above == 1:
            return self._stored(code, step.argval, LOADS_ATTRIBUTE)
        if frame is not None and frame.f_back is not None:
            if name == "YIELD_VALUE" and frame.f_code.co_name == "<genexpr>":
                return self.asked(frame.f_back)
            if name == "RETURN_VALUE":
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
        if inner := _code_in(function):
            parameter = above is not None and _parameter(function, code.listing, call, above)
            return bool(parameter) and self._read(inner, parameter, _LOADS_LOCAL)
        if callee.name not in _ADDS_TO or len(callee.path) < 2 or above is None:
            return False
        holder = callee.path[-2]
        if "LOAD_FAST" not in holder.opname:
            return self._stored(code, holder.argval, (*LOADS_ATTRIBUTE, *bytecode.LOADS_NAME))
        is_own = holder.argval not in inspect.getargs(code.listing.code).args
        return is_own and self._read(code, holder.argval, _LOADS_LOCAL)

    def _stored(self, code: _Code, name: str, loads: tuple[str, ...]) -> bool:
        """The value is kept under a name that any of the model's code may read."""
        others = [
            _Code(bytecode.listing(other), vars(builtins) | scope)
            for other, scope in self._ran.items()
            if other != code.listing.code and name in other.co_names + other.co_freevars
        ]
        by_text = any(name in other.co_consts for other in self._ran)  # as `getattr` reads
        return not by_text and all(self._read(each, name, loads) for each in (code, *others))

    def _read(self, code: _Code, name: Any, loads: tuple[str, ...]) -> bool:
        """The value is what each of these loads of a name gives."""
        return all(
            self._on_stack(code, at + 1, above)
            for at, step in enumerate(code.listing.steps)
            if step.opname.startswith(loads) and step.opname != "LOAD_FAST_AND_CLEAR"
            for above, loaded in enumerate(reversed(_names(step)))
            if loaded == name and not ("STORE" in step.opname and above)
        )


def _parameter(function: Any, caller: Listing, call: int, above: int) -> str | None:
    """The plain variable in which a Python function gets the argument under `above` others."""
    step, keywords = caller.steps[call], caller.keywords(call)
    count, above = step.arg or 0, above - step.opname.endswith("_KW")
    if step.opname == "CALL_FUNCTION_EX" or above >= count:
        return None
    code = function.__code__
    own, rest, more = inspect.getargs(code)
    if above < len(keywords):
        name = keywords[-1 - above] if keywords[-1 - above] in own else more
    else:
        position = count - 1 - above + inspect.ismethod(function)
        name = own[position] if position < code.co_argcount else rest
    return None if name in code.co_cellvars else name


def _operands(listing: Listing, at: int) -> int:
    """How many values an instruction takes off the stack, or else looks at."""
    step = listing.steps[at]
    name = step.opname
    if name in LOADS_ATTRIBUTE or "_OR_POP" in name:
        return 1
    if name in IDLE or name.startswith(("LOAD_", "PUSH_NULL", *bytecode.ALWAYS_JUMPS)):
        return 0
    if name.startswith(("STORE_", "POP_", "END_FOR", "LIST_", "RETURN_", "RAISE_")):
        return max(-listing.effect(at), 1)
    if name.startswith(("COPY", "ROT_", "DUP_")):
        return step.arg or 4
    return max(1 - listing.effect(at), 0 if name.startswith("BUILD_") else 1)
