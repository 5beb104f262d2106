"""Replaces those of PyTorch's shape rules that would tie an export to the example's sizes.

None has a public switch. Each replacement gives the same shapes without branching on a size.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from planer_torch._compat.lookup import available, member, patched, private


@contextmanager
def sizes_left_free() -> Iterator[None]:
    # Otherwise export assumes that no size is 0 or 1, and does not say where that mattered.
    private("torch.fx.experimental._config.backed_size_oblivious")
    any_size = private("torch.fx.experimental._config.patch")(backed_size_oblivious=True)
    with (
        any_size,
        # This checks limits that the caller states, of which there are none, and is fragile.
        patched("torch.export._trace.produce_guards_and_solve_constraints", lambda *_, **__: None),
        patched("torch._subclasses.fake_tensor.FakeTensor.tolist", _to_list),
        patched("torch._meta_registrations.pooling_output_shape_pad_lr", _pooled_size),
        _slices_without_branches(),
        _layouts_not_noted(),
        _recurrent_ops_not_unrolled(),
        _shape_rule(torch.ops.aten.contiguous.default, _contiguous),
    ):
        yield


def _to_list(tensor: torch.Tensor) -> Any:
    """`len` fixes a free length, with a guard.

    PyTorch 2.16 counts the items in C++ without asking for that, and its loop never ends.
    """
    if tensor.dim() == 0:
        return tensor.item()
    return [_to_list(tensor[index]) for index in range(len(tensor))]


def _pooled_size(size: Any, kernel: int, before: int, after: int, *options: Any) -> Any:
    """PyTorch's own formula branches on the size: with `ceil_mode`, and in 2.9 always."""
    stride, dilation, ceil_mode = options
    extra, reach = stride - 1 if ceil_mode else 0, dilation * (kernel - 1)
    count = (size + before + after + extra - reach - 1) // stride + 1
    if not ceil_mode or after + extra <= reach:
        return count
    return torch.sym_min(count, (size + before - 1) // stride + 1)


def _layouts_not_noted() -> Any:
    """Export notes each result's memory format, which nothing reads, in a third of its time."""
    name = "torch.fx.experimental.proxy_tensor._extract_tensor_metadata"
    if not available(name):
        return ExitStack()
    return patched(name, functools.partial(private(name), include_contiguity=False))


def _slices_without_branches() -> Any:
    """PyTorch 2.9 holds `x[:7]` to the side of 7 that the example is on. Later ones clamp."""
    if available("torch._subclasses.fake_impls.slice_forward"):
        return ExitStack()
    rules = private("torch._decomp.decomposition_table")
    return mock.patch.dict(rules, {torch.ops.aten.slice.Tensor: _sliced})


def _sliced(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    sizes, strides = list(x.shape), list(x.stride())
    to_the_end = end is None or statically_known_true(end == sys.maxsize)
    first = 0 if start is None else _position(start, sizes[dim])
    last = sizes[dim] if to_the_end else _position(end, sizes[dim])
    offset = x.storage_offset() + first * strides[dim]
    sizes[dim] = (_not_negative(last - first) + step - 1) // step
    strides[dim] *= step
    return x.as_strided(sizes, strides, offset)


def _position(index: Any, size: Any) -> Any:
    if index < 0:
        return _not_negative(index + size)
    return index if statically_known_true(index <= size) else torch.sym_min(index, size)


def _not_negative(size: Any) -> Any:
    return size if statically_known_true(size >= 0) else torch.sym_max(size, 0)


@contextmanager
def _recurrent_ops_not_unrolled() -> Iterator[None]:
    """To find a recurrent op's shapes, PyTorch runs each step, which fixes the length."""

    def shapes(x: Any, state: Any, *options: Any) -> Any:
        states = state if isinstance(state, (list, tuple)) else [state]
        directions = 2 if options[-2] else 1
        output = x.new_empty((*x.shape[:2], directions * states[0].shape[2]))
        return output, *[each.new_empty(each.shape) for each in states]

    with ExitStack() as stack:
        for name in "lstm", "gru", "rnn_tanh", "rnn_relu":
            stack.enter_context(_shape_rule(getattr(torch.ops.aten, name).input, shapes))
        yield


def _contiguous(x: torch.Tensor, memory_format: Any = torch.contiguous_format) -> torch.Tensor:
    """PyTorch asks if a copy is needed, which ties a crop to whether the example lost anything."""
    return x.clone(memory_format=memory_format)


@contextmanager
def _shape_rule(op: Any, rule: Callable[..., Any]) -> Iterator[None]:
    """For an op that is made of others. The program still holds the op, and not `rule`."""
    kernel = {private("torch._C.DispatchKey.CompositeImplicitAutograd"): rule}
    chosen_kernels = member(op, "_dispatch_cache")
    with mock.patch.dict(member(op, "py_kernels"), kernel):
        chosen_kernels.clear()
        try:
            yield
        finally:
            chosen_kernels.clear()
