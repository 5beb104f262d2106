"""Keeps a model's own code from leaving float32, in which it is converted."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

_CASTS = {
    torch.Tensor.half: torch.float16,
    torch.Tensor.bfloat16: torch.bfloat16,
    torch.Tensor.double: torch.float64,
}
_OLD_NAMES = {"Half": torch.float16, "BFloat16": torch.bfloat16, "Double": torch.float64}


@contextmanager
def in_float32(narrowed: Collection[torch.dtype]) -> Iterator[None]:
    """Autocast does nothing, and a cast to one of these types gives float32."""
    with ExitStack() as stack:
        for name in "__enter__", "__exit__":
            stack.enter_context(mock.patch.object(torch.autocast, name, _idle_in_this_thread(name)))
        if narrowed:
            stack.enter_context(_Narrowing(narrowed))
        yield


def _idle_in_this_thread(name: str) -> Any:
    original, thread = getattr(torch.autocast, name), threading.get_ident()
    return lambda *args: None if threading.get_ident() == thread else original(*args)


class _Narrowing(TorchFunctionMode):
    def __init__(self, narrowed: Collection[torch.dtype]) -> None:
        super().__init__()
        self._narrowed = narrowed

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if _CASTS.get(func) in self._narrowed:
            func = torch.Tensor.float
        if func is torch.Tensor.type and len(args) > 1:  # it also takes `torch.HalfTensor`
            named = [dtype for name, dtype in _OLD_NAMES.items() if f"{name}Tensor" in str(args[1])]
            args = (args[0], *(named or args[1:]))
        keywords = {key: self._changed(given) for key, given in (kwargs or {}).items()}
        return func(*map(self._changed, args), **keywords)

    def _changed(self, given: Any) -> Any:
        is_narrowed = isinstance(given, torch.dtype) and given in self._narrowed
        return torch.float32 if is_narrowed else given
