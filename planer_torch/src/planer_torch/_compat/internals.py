"""What both front ends need to know of operators, tensors and modules."""

from __future__ import annotations

from typing import Any

import torch

from planer_torch._compat.lookup import member


def schema(op: Any) -> Any:
    """An overload's name and arguments. Converters take the arguments by those names."""
    return member(op, "_schema")


def shares_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Compares the storages themselves, since all empty ones have the same address."""
    return bool(
        member(one.untyped_storage(), "_cdata") == member(other.untyped_storage(), "_cdata")
    )


def write_count(tensor: torch.Tensor) -> int:
    """Grows with each write in place, even one that leaves the values as they were."""
    return int(member(tensor, "_version"))


def uncompiled(model: Any) -> Any:
    """The module inside the wrapper from `torch.compile`, which neither front end can enter."""
    return member(model, "_orig_mod") if type(model).__name__ == "OptimizedModule" else model


def forget_unknown_sizes(context: Any) -> None:
    """A failed run on fake tensors leaves sizes behind that export would look for in the result."""
    member(member(context, "_shape_env"), "pending_fresh_unbacked_symbols").clear()
