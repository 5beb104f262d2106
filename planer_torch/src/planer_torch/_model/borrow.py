"""Uses the caller's module, and gives it back exactly as it was.

A deep copy would not do: closures and hooks keep pointing at the original, and many modules
cannot be copied.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

HALF = (torch.float16, torch.bfloat16)


@contextmanager
def attributes_restored(model: nn.Module) -> Iterator[None]:
    """Undo what happens to each module's attributes, and to the lists and dicts among them."""
    holders: list[Any] = [vars(module) for module in model.modules()]
    holders += [v for state in holders for v in state.values() if isinstance(v, (dict, list, set))]
    saved = [
        (holder, dict(holder) if isinstance(holder, dict) else list(holder)) for holder in holders
    ]
    try:
        yield
    finally:
        for holder, contents in saved:
            if not _same_items(holder, contents):
                holder.clear()
                (holder.extend if isinstance(holder, list) else holder.update)(contents)


def _same_items(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        one, other = [*one, *one.values()], [*other, *other.values()]
    return len(one) == len(other) and all(a is b for a, b in zip(one, other, strict=True))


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
def borrowed(model: nn.Module) -> Iterator[None]:
    """The model in eval mode, in float32 and on the CPU, working on copies of its tensors."""
    modules = list(model.modules())
    loose = [v for m in modules for v in vars(m).values() if isinstance(v, torch.Tensor)]
    tensors = dict.fromkeys([*model.parameters(), *model.buffers(), *loose])
    narrowed = narrowed_types(list(model.parameters()))
    saved: list[tuple[torch.Tensor, torch.Tensor, bool]] = []
    modes = [(module, module.training) for module in modules if hasattr(module, "training")]
    copies: dict[Any, torch.Tensor] = {}
    with attributes_restored(model):
        try:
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
            yield
        finally:
            for tensor, data, requires_grad in saved:
                tensor.data = data
                with torch.inference_mode(data.is_inference()):
                    tensor.requires_grad_(requires_grad)
            for module, training in modes:
                module.training = training


def _has_history(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and not item.is_leaf
