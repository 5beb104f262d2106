"""Keeps `torch.export` from tying a model to the example's sizes where the model does not."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from planer_core import leaves
from planer_torch._compat.export_guards import ExportGuards, assume, is_clamped
from planer_torch._compat.export_program import example_size, formula


@contextmanager
def spare_needless_guards(guards: ExportGuards) -> Iterator[None]:
    with guards.only_where_needed(), _Idioms():
        yield


class _Idioms(TorchFunctionMode):
    """Respells idioms that would fail to export, or fix a size, or go unguarded."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        if func is torch.Tensor.contiguous and _has_free_size(args[0]):
            # The method asks about the strides before it calls the op.
            return torch.ops.aten.contiguous.default(*args, **kwargs or {})
        if func in (torch.is_same_size, torch.Tensor.is_same_size):
            return args[0].shape == args[1].shape  # the model's own question, though an op asks it
        if (
            func in (F.avg_pool2d, F.max_pool2d)
            and 1 <= len(args) <= 3
            and _pools_everything(*args, **kwargs or {})
        ):
            pool = torch.mean if func is F.avg_pool2d else torch.amax
            return pool(args[0], (-2, -1), keepdim=True)
        result = func(*args, **kwargs or {})
        if func is torch.Tensor.__getitem__ and any(map(_takes_one, leaves(args[1], slice))):
            return _with_plain_ones(result)
        return result


def _with_plain_ones(tensor: torch.Tensor) -> torch.Tensor:
    """Allowing for empty input, export does not see that `x[-1:]` has one row and can broadcast."""
    for axis, size in enumerate(tensor.shape):
        if isinstance(size, torch.SymInt) and example_size(size) == 1 and is_clamped(formula(size)):
            assume(size == 1)
            tensor = tensor.select(axis, 0).unsqueeze(axis)
    return tensor


def _has_free_size(tensor: torch.Tensor) -> bool:
    return any(isinstance(size, torch.SymInt) for size in tensor.shape)


def _takes_one(part: slice) -> bool:
    start, stop = 0 if part.start is None else part.start, 0 if part.stop is None else part.stop
    return isinstance(start, int) and isinstance(stop, int) and stop - start == 1


def _pools_everything(input: Any, kernel_size: Any, stride: Any = None, **options: Any) -> bool:
    plain = {"padding": 0, "dilation": 1, "ceil_mode": False, "return_indices": False}
    sizes = kernel_size if isinstance(kernel_size, (tuple, list)) else [kernel_size]
    return (
        all(isinstance(size, torch.SymInt) for size in sizes)
        and list(map(str, sizes)) == list(map(str, input.shape[-2:]))
        and all(plain.get(name) == given for name, given in options.items())
    )
