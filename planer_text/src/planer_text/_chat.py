"""Renders a model's chat template. It comes from the model's file, so its work is limited."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from planer_core import InputError, ModelError, PlanerError

# Work is counted in characters made. Each operation and each item costs as much as this many.
_STEP = 200
_ALLOWED = 100_000_000
_left: ContextVar[int] = ContextVar("the work that the template may still do")
# Their results can be far larger than their arguments, so they are paid for in advance.
_AMPLIFYING = {"*", "%", "join", "replace", "indent", "format", "format_map", "tojson", "translate"}
_AMPLIFYING |= {"center", "ljust", "rjust", "zfill", "expandtabs", "to_bytes", "sum", "round"}
_LEFT_OUT = ("batch", "slice", "wordwrap", "urlize", "pprint")
_COUNTED = (nodes.Filter, nodes.Call, nodes.Concat, nodes.BinExpr, nodes.Getitem, nodes.Test)


def _spend(work: int) -> None:
    _left.set(_left.get() - work)
    if _left.get() < 0:
        raise ModelError("the chat template does too much work: give the prompt as a string")


def _size(value: Any) -> int:
    """About the length of a value as text."""
    if isinstance(value, jinja2.utils.Namespace):
        value = object.__getattribute__(value, "_Namespace__attrs")
    if isinstance(value, (list, tuple, dict)):
        _spend(_STEP * len(value))
        return sum(map(_size, value.items() if isinstance(value, dict) else value)) + len(value)
    return len(value) if isinstance(value, (str, bytes, range)) else 1


def _pay_for(name: str, subject: Any, *arguments: Any) -> None:
    if name not in _AMPLIFYING or (name == "%" and isinstance(subject, int)):
        return
    sizes = [abs(x) if isinstance(x, int) else _size(x) for x in (subject, *arguments)]
    if name == "join":  # either may be the list, and then only its number of items counts
        sizes = [len(x) if isinstance(x, list) else _size(x) for x in (subject, *arguments)]
    if name in ("%", "format", "format_map"):
        sizes += map(int, re.findall(r"\d{1,18}", f"{subject} {arguments}"))  # any may be a width
    _spend(max(sizes[0], 1) * max(sizes[1:], default=1))


@jinja2.pass_context  # which also keeps Jinja from computing it while it compiles
def _counted(_: Any, value: Any, is_deep: bool) -> Any:
    _spend(_STEP + (_size(value) if is_deep or isinstance(value, (str, bytes)) else 0))
    return value


@jinja2.pass_context
def _counted_items(_: Any, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _spend(_STEP)
        yield item


class _Counting(NodeTransformer):
    """Passes each loop's items, and each value that is made or printed, through a counter."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "counted_items")
        elif isinstance(node, (nodes.Output, nodes.Concat)):
            node.nodes = [_filtered(part, "counted", True) for part in node.nodes]
        elif isinstance(node, (nodes.CallBlock, nodes.FilterBlock, nodes.AssignBlock)):
            for field in {"call", "filter"} & set(node.fields):  # these must stay as they were
                setattr(node, field, getattr(getattr(node, field), "node", None))
        is_literal = isinstance(node, (nodes.List, nodes.Tuple, nodes.Dict))
        if isinstance(node, _COUNTED) or (is_literal and getattr(node, "ctx", "load") == "load"):
            return _filtered(node, "counted", is_literal or isinstance(node, nodes.Add))
        return node


def _filtered(node: nodes.Node, name: str, *arguments: bool) -> nodes.Filter:
    constants = [nodes.Const(each) for each in arguments]
    return nodes.Filter(node, name, constants, [], None, None, lineno=node.lineno)


def _listed(arguments: Iterable[Any]) -> list[Any]:
    return [list(x) if isinstance(x, Iterator) else x for x in arguments]


def _paid_filter(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    skipped = int(hasattr(original, "jinja_pass_arg"))

    @functools.wraps(original)
    def paid(*arguments: Any, **named: Any) -> Any:
        given = _listed(arguments)
        _pay_for(name, *given[skipped:], *named.values())
        return original(*given, **named)

    return paid


def _refuse(message: Any) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {message!s:.300}")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class _Sandbox(ImmutableSandboxedEnvironment):
    """It has the settings and the names that transformers offers to templates."""

    intercepted_binops = frozenset({"*", "%", "**"})

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        del self.globals["lipsum"]
        self.globals["raise_exception"] = _refuse
        self.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        kept = {k: v for k, v in self.filters.items() if k not in _LEFT_OUT} | {"tojson": _to_json}
        self.filters = {k: _paid_filter(k, v) if k in _AMPLIFYING else v for k, v in kept.items()}
        self.filters |= {"counted": _counted, "counted_items": _counted_items}

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            return float(left) ** right  # which overflows, where an integer would fill the memory
        _pay_for(operator, left, right)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        method, given = getattr(function, "__wrapped__", function), _listed(arguments)
        own = [value for key, value in named.items() if not key.startswith("_")]
        _pay_for(getattr(method, "__name__", ""), getattr(method, "__self__", ""), *given, *own)
        return super().call(context, function, *given, **named)


@functools.lru_cache(maxsize=4)
def _compiled(template: str) -> jinja2.Template:
    # `generation` only marks the assistant's part for training.
    template = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", template)
    sandbox = _Sandbox()
    return sandbox.from_string(_Counting().visit(sandbox.parse(template)).set_environment(sandbox))


def rendered(text: Mapping[str, Any], messages: Sequence[Any], **variables: Any) -> str:
    """The prompt that asks for the assistant's next message."""
    for message in messages or [None]:
        if not (isinstance(message, Mapping) and isinstance(message.get("role"), str)):
            raise InputError(
                'a prompt is a string, or a list such as [{"role": "user", "content": "Hello"}], '
                f"and this holds {message!r:.60}"
            )
        if message.get("content") is None and "tool_calls" not in message:
            raise InputError(f"the message {message!r:.60} has no content")
    if not text.get("chat_template"):
        raise InputError("the model has no chat template: give the prompt as a string")
    usual = {"tools": None, "documents": None, "add_generation_prompt": True}
    _left.set(_ALLOWED)
    # Templates copy the text so far for each message.
    _left.set(_ALLOWED + 20 * len(messages) * _size(messages))
    try:
        given = {**text["special_tokens"], **usual, **variables, "messages": messages}
        return _compiled(text["chat_template"]).render(given)
    except PlanerError:
        raise
    except Exception as error:
        raise ModelError(f"the chat template fails on these messages: {error!r:.300}") from None
