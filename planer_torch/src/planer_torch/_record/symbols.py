"""What stands for a tensor, a size or a number while a model is recorded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch

from planer_core import UnsupportedError, Value, leaves, map_leaves


@dataclass(eq=False)
class Axis:
    """A size that may change. Axes that are the same object always have the same size.

    `label` is set for the axes of inputs. Only those get `fixed`, since the net enforces it.
    """

    example: int
    from_data: bool = False
    label: str = ""
    fixed: bool = False


Size: TypeAlias = int | Axis


def resolved(size: Size) -> Size:
    """The size as a number, if it has been fixed since."""
    return size.example if isinstance(size, Axis) and size.fixed else size


def fix(size: Size) -> None:
    """Note that the model takes no other size here, if the net's inputs can enforce that."""
    if isinstance(size, Axis) and size.label:
        size.fixed = True


@dataclass(eq=False)
class Number:
    """A Python number that is computed at run time, such as a size."""

    example: Any
    value: Value
    from_data: bool = False
    axis: Axis | None = None
    # What the number was made from, where later steps can use that.
    origin: tuple[Any, ...] = ("",)


@dataclass(frozen=True, eq=False)
class Call:
    """An op with its arguments by name. `run` computes it in PyTorch from such arguments."""

    name: str
    args: dict[str, Any]
    run: Callable[[dict[str, Any]], Any]
    op: Any = None
    defaults: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class View:
    """Says that a tensor is result `position` of `call`, and shares its parent's memory."""

    parent: Tracked
    call: Call
    results: list[torch.Tensor]
    position: int


@dataclass(eq=False)
class Tracked:
    """A tensor of the model. `example` has PyTorch's own contents, strides and aliasing.

    `value` holds the contents as of write number `writes` to the memory that it shares.
    """

    example: torch.Tensor
    value: Value
    sizes: tuple[Size, ...]
    from_data: bool = False
    view: View | None = field(default=None, repr=False)
    writes: int = 0

    @property
    def root(self) -> Tracked:
        return self if self.view is None else self.view.parent.root

    @property
    def dims(self) -> list[Size]:
        return [resolved(size) for size in self.sizes]


SYMBOLS = (Tracked, Number)


def contains(tree: Any, kind: Any) -> bool:
    return any(True for _ in leaves(tree, kind))


def examples(tree: Any) -> Any:
    """The tree with PyTorch's own tensors and numbers in place of the symbols."""
    return map_leaves(tree, SYMBOLS, lambda symbol: symbol.example)


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    try:
        return np.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise UnsupportedError(f"the model computes in {dtype}, which NumPy lacks") from None


def frozen_copy(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """The contents as a read-only array that owns its memory, which layers then share."""
    if tensor.layout != torch.strided:
        raise UnsupportedError(f"the model holds a tensor with layout {tensor.layout}")
    array = np.empty(tuple(tensor.shape), numpy_dtype(tensor.dtype))
    torch.from_numpy(array).copy_(tensor)
    array.flags.writeable = False
    return array
