"""Uses the caller's module, and gives it back exactly as it was.

A deep copy would not do: closures and hooks keep pointing at the original, and many modules
cannot be copied.
"""

from __future__ import annotations

import copy
import io
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from planer_torch._errors import StateError
from planer_torch._model.holdings import Holdings, attributes_restored

HALF = (torch.float16, torch.bfloat16)
# These change with each use, in ways that can be neither seen nor undone.
_SOURCES_OF_VALUES = (
    *(Iterator, random.Random, torch.Generator),
    *(np.random.RandomState, np.random.Generator),
)


def memory_key(tensor: torch.Tensor) -> Any:
    """Equal for tensors that are the same view of the same memory."""
    if tensor.layout != torch.strided:
        return tensor
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def narrowed_types(parameters: Sequence[torch.Tensor]) -> tuple[torch.dtype, ...]:
    """The types that become float32. Double is one only where the weights are double."""
    double = any(parameter.dtype == torch.float64 for parameter in parameters)
    return (*HALF, torch.float64) if double else HALF


@contextmanager
def borrowed(model: nn.Module) -> Iterator[set[torch.dtype]]:
    """The model in eval mode, in float32 and on the CPU, working on copies of its tensors.

    Gives the types that became float32.
    """
    modules = list(model.modules())
    narrowed = narrowed_types(list(model.parameters()))
    saved: list[tuple[torch.Tensor, torch.Tensor, bool]] = []
    modes = [(module, module.training) for module in modules if hasattr(module, "training")]
    copies: dict[Any, torch.Tensor] = {}
    with attributes_restored(model) as holdings:
        tensors = dict.fromkeys([*model.parameters(), *model.buffers(), *holdings.tensors])
        try:
            _copy_sources_of_values(holdings)
            for tensor in (tensor for tensor in tensors if tensor.is_leaf):
                data, requires_grad = tensor.data, tensor.requires_grad
                key = memory_key(tensor)
                if key not in copies:
                    dtype = torch.float32 if data.dtype in narrowed else data.dtype
                    copies[key] = data.to("cpu", dtype, copy=True)
                tensor.requires_grad_(False)
                saved.append((tensor, data, requires_grad))
                tensor.data = copies[key]
            for module in modules:
                state = vars(module)
                state.update({k: v.detach() for k, v in state.items() if _has_history(v)})
                if isinstance(module, nn.DataParallel):
                    module.device_ids = []
            if modes:
                model.eval()
            yield {data.dtype for _, data, _ in saved}.intersection(narrowed)
        finally:
            for tensor, data, requires_grad in saved:
                tensor.data = data
                with torch.inference_mode(data.is_inference()):
                    tensor.requires_grad_(requires_grad)
            for module, training in modes:
                module.training = training


def gives_new_values(item: Any) -> bool:
    """Whether this is an iterator or a source of random numbers."""
    return issubclass(type(item), _SOURCES_OF_VALUES) and not isinstance(item, io.IOBase)


def _copy_sources_of_values(holdings: Holdings) -> None:
    for slot in holdings.slots().values():
        if gives_new_values(slot.item):
            try:
                slot.put(copy.deepcopy(slot.item))
            except (TypeError, NotImplementedError):
                slot.put(_Uncopied(slot.name))


class _Uncopied:
    """In place of a generator, which cannot be copied and must not be used up."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __iter__(self) -> _Uncopied:
        return self

    def __next__(self) -> Any:
        raise StateError.naming([self._name])


def _has_history(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and not item.is_leaf
