"""The `converter` decorator, which ties a function to the source ops that it converts."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from planer_core._contract.errors import InputError
from planer_core._contract.layer import Layer
from planer_core._contract.pattern import Op, pattern_ops

# A bare word is for importers whose ops have no namespace. ONNX's domains have dots.
_OP_NAME = r"module::\S+|[^:\s]+::[^.:\s]+|[^.:\s]+"


@dataclass(frozen=True, eq=False)
class Converter:
    """A function, and the op names or patterns that it turns into layers."""

    name: str
    targets: tuple[str | Op, ...]
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        _check_targets(self.targets)
        if not isinstance(self.name, str) or not callable(self.function):
            raise InputError("a converter needs a name and a function")

    @cached_property
    def _parameters(self) -> tuple[inspect.Parameter, ...]:
        return tuple(inspect.signature(self.function).parameters.values())[1:]


def converter(
    *targets: str | Op | type, name: str | None = None
) -> Callable[[Callable[..., Any]], Converter]:
    """Make `function(builder, **arguments)` the converter of op names, patterns or module classes.

    It receives the op's arguments, or the pattern's captures, by name, and returns the resulting
    value (a tuple for several). It declines by returning None, or by raising UnsupportedError with
    the reason. An op whose other arguments are not at their defaults is not offered to it.
    """
    if any(isinstance(target, type) and issubclass(target, Layer) for target in targets):
        raise InputError("@converter(...) takes what it converts, not the layer that it makes")
    ops = tuple(
        f"module::{target.__module__}.{target.__qualname__}" if isinstance(target, type) else target
        for target in targets
    )
    _check_targets(ops)
    return lambda function: Converter(name or function.__name__, ops, function)


def _check_targets(targets: Any) -> None:
    if not (isinstance(targets, tuple) and targets) or not all(
        isinstance(target, (str, Op)) for target in targets
    ):
        raise InputError("@converter(...) takes op names, Op patterns or module classes")
    for op in *targets, *pattern_ops(targets):
        if isinstance(op, str) and not re.fullmatch(_OP_NAME, op):
            raise InputError(
                f"no op can be named {op!r}: write namespace::name without an overload, "
                "as in 'aten::add'"
            )
