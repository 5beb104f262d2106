"""Lets a traced size pass through `int`, `float` and NumPy's rounding, and stay a traced size.

Python and NumPy give a tensor no say in what these return, so the functions themselves are
replaced while a model is traced.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol
from unittest import mock

import numpy as np
import torch


class Sizes(Protocol):
    def is_size(self, item: Any) -> bool: ...


@contextmanager
def casts_keeping_sizes(namespaces: Iterable[dict[str, Any]], sizes: Sizes) -> Iterator[None]:
    """`namespaces` are the globals of the modules in which `int` and `float` are replaced."""
    casts = {kind.__name__: _proxy(kind, sizes) for kind in (int, float)}
    with ExitStack() as stack:
        for name in "ceil", "floor":
            stack.enter_context(mock.patch.object(np, name, _rounding(name, sizes)))
        for namespace in namespaces:
            for name in casts.keys() - namespace.keys():
                namespace[name] = casts[name]
                stack.callback(namespace.pop, name)
        yield


def _rounding(name: str, sizes: Sizes) -> Callable[..., Any]:
    original = getattr(np, name)

    def rounded(number: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not sizes.is_size(number):
            return original(number, *args, **kwargs)
        return getattr(number * 1.0, name)() * 1.0

    return rounded


def _proxy(kind: type, sizes: Sizes) -> type:
    class Cast(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if len(args) != 1 or kwargs or not sizes.is_size(args[0]):
                return kind(*args, **kwargs)
            return args[0] * 1.0 if kind is float else math.trunc(args[0] * 1)

        def __instancecheck__(cls, item: Any) -> bool:
            if sizes.is_size(item):
                return bool(item.is_floating_point()) == (kind is float)
            return isinstance(item, kind)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, kind)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is kind

        def __hash__(cls) -> int:
            return hash(kind)

    return Cast(kind.__name__, (kind,), {"dtype": np.dtype(kind)})


def is_placeholder(item: Any) -> bool:
    """Whether a tensor or size is one of those that `torch.export` runs a model on."""
    return not torch.is_tensor(item) or type(item).__module__.startswith("torch._subclasses")
