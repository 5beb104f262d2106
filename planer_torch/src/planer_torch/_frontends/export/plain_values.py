"""Gives a model real text, and real types, for the placeholders that export runs it on."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from planer_core import UnsupportedError
from planer_torch._code import messages
from planer_torch._code.authors import MACHINERY, Ran, asker, site_of
from planer_torch._compat.lookup import package_of
from planer_torch._compat.size_casts import is_placeholder
from planer_torch._frontends.disguise import disguised
from planer_torch._model.source import Source
from planer_torch._record.conditions import refusal

_NUMBERS: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_TENSOR = torch.empty(0)


@contextmanager
def as_plain_values(source: Source) -> Iterator[None]:
    with ExitStack() as stack:
        for kind, plain in _NUMBERS.items():
            methods: Any = _as_text(kind, plain, source.ran)
            stack.enter_context(mock.patch.multiple(kind, **methods))
        stack.enter_context(_TensorsAsText(source.ran))
        stack.enter_context(disguised(source, _ordinary, *_NUMBERS))
        yield


def _ordinary(item: Any) -> Any:
    if type(item) in _NUMBERS:
        return _NUMBERS[type(item)]()
    is_plain = isinstance(item, torch.Tensor) and not isinstance(item, (nn.Parameter, nn.Buffer))
    return _TENSOR if is_plain and is_placeholder(item) else item


def _matters(frame: FrameType, ran: Ran) -> bool:
    """Whether the text that is being made is the model's, and more than a message."""
    return package_of(frame) not in MACHINERY and not messages.is_only_shown(frame, ran)


def _as_text(kind: type, plain: type, ran: Ran) -> dict[str, Any]:
    """The text of a size would be its symbol. Taking its value instead makes a guard."""
    symbol: Any = kind.__repr__

    def formatted(number: Any, spec: str = "") -> str:
        return format(plain(number), spec) if _matters(sys._getframe(1), ran) else symbol(number)

    return {"__repr__": formatted, "__format__": formatted}


class _TensorsAsText(TorchFunctionMode):
    def __init__(self, ran: Ran) -> None:
        super().__init__()
        self._ran = ran

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.Tensor.__format__, torch.Tensor.__repr__) and is_placeholder(args[0]):
            if _matters(asker(), self._ran):
                raise UnsupportedError(refusal([site_of(asker())]))
            return "tensor(...)"
        return func(*args, **kwargs or {})
