"""Answers a model's own code as an ordinary call would, while the model is captured.

Otherwise code that asks whether it is being traced, or whether a size is an int, would take a path
that the model never takes in use, and nothing would show that.
"""

from __future__ import annotations

import dis
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias
from unittest import mock

import torch

from planer_torch._code import bytecode, messages
from planer_torch._code.authors import Ran, is_models_own, site_of
from planer_torch._compat.lookup import available, patched, private
from planer_torch._compat.torchscript import CAPTURE_QUESTIONS
from planer_torch._model.source import Source

# For what stands in for a size or a tensor, an item of the type that it has in an ordinary call.
# For anything else, that item itself.
Ordinary: TypeAlias = Callable[[Any], Any]
_HANDS_ON_THE_ANSWER = re.compile(r"\w*is_\w*(tracing|exporting|compiling)")


@contextmanager
def disguised(source: Source, ordinary: Ordinary, *proxies: type) -> Iterator[None]:
    """`proxies` are the classes of what the front end gives the model in place of sizes."""
    own = {code: scope for code, scope in source.ran.items() if is_models_own(scope)}
    questions = {name: _denying(name, source) for name in CAPTURE_QUESTIONS if available(name)}
    questions["torch.is_tensor"] = _about_ordinary(torch.is_tensor, ordinary)
    imported = {id(private(name)): answer for name, answer in questions.items()}
    built_in = {
        "isinstance": _about_ordinary(isinstance, ordinary),
        "hasattr": _about_ordinary(hasattr, lambda item: _if_number(ordinary(item), item)),
        "type": _type_of_ordinary(ordinary),
    }
    with ExitStack() as stack:
        for name, answer in questions.items():
            stack.enter_context(patched(name, answer))
        for code, scope in own.items():
            for name in code.co_names:
                if name in built_in and name not in scope:
                    scope[name] = built_in[name]
                    stack.callback(scope.pop, name)
                elif id(scope.get(name)) in imported:
                    stack.callback(scope.__setitem__, name, scope[name])
                    scope[name] = imported[id(scope[name])]
        for kind in proxies if _reads_classes(source.ran, own) else ():
            stack.enter_context(_with_ordinary_class(kind, ordinary))
        yield


def _denying(name: str, source: Source) -> Callable[[], Any]:
    """The answer is true only where it skips mere checks and messages, or in trusted code."""
    question = private(name)

    def answer() -> Any:
        truth, frame = question(), sys._getframe(1)
        while frame.f_back and (
            frame.f_globals is globals() or _HANDS_ON_THE_ANSWER.fullmatch(frame.f_code.co_name)
        ):
            frame = frame.f_back
        if not truth or not is_models_own(frame.f_globals):
            return truth
        if messages.guards_only_messages(frame, or_raises=True):
            return truth
        source.denied.setdefault(site_of(frame))
        return False if truth is True else None

    return answer


def _about_ordinary(test: Callable[..., bool], ordinary: Ordinary) -> Callable[..., bool]:
    def answer(item: Any, *args: Any) -> bool:
        return test(ordinary(item) if is_models_own(sys._getframe(1).f_globals) else item, *args)

    return answer


def _if_number(plain: Any, item: Any) -> Any:
    """A tensor may carry attributes of the model's own."""
    return plain if isinstance(plain, (int, float)) else item


def _type_of_ordinary(ordinary: Ordinary) -> type:
    class Meta(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return type(ordinary(args[0])) if len(args) == 1 else type(*args, **kwargs)

        def __instancecheck__(cls, item: Any) -> bool:
            return isinstance(item, type)

    return Meta("type", (type,), {})


def _reads_classes(ran: Ran, own: Ran) -> bool:
    """Whether the model may use `__class__`, as `match` and `functools.singledispatch` do."""
    steps: Iterator[dis.Instruction] = (s for code in own for s in bytecode.listing(code).steps)
    return any(code.co_name == "dispatch" for code in ran) or any(
        step.opname == "MATCH_CLASS" or (step.opname, step.argval) == ("LOAD_ATTR", "__class__")
        for step in steps
    )


def _with_ordinary_class(kind: type, ordinary: Ordinary) -> Any:
    """This slows every attribute of the class, so it is used only where it may be needed."""
    original: Any = kind.__getattribute__

    def attribute(item: Any, name: str) -> Any:
        if name == "__class__":
            scope = sys._getframe(1).f_globals
            if is_models_own(scope) or scope.get("__name__") == "functools":
                return type(ordinary(item))
        return original(item, name)

    return mock.patch.object(kind, "__getattribute__", attribute)
