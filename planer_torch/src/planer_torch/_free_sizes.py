"""Keeps `torch.export` from tying a model to the example's sizes where the model does not.

To work out a result's strides, PyTorch asks questions about sizes, and each answer becomes a
guard. A net has no strides. Such a guard must be kept from forming rather than dropped later,
since PyTorch goes on to settle the model's own questions from the guards that it has.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import sympy  # type: ignore[import-untyped]
import torch
import torch.nn.functional as F
from torch import _meta_registrations
from torch.fx.experimental import _config
from torch.overrides import TorchFunctionMode
from torch.utils._sympy.functions import Max, Min, Mod, PythonMod

from planer_torch._symbols import find

TORCH = os.path.dirname(torch.__file__) + os.sep
_PLUMBING = (__file__, os.path.dirname(_config.__file__))
# No result's shape depends on what these ask: they choose strides, or check what layers check too.
_WITHOUT_EFFECT = frozenset(
    {"meta_copy_", "conv", "calc_conv_nd_return_shape", "pool2d_shape_check", "_pad2d_common"}
)


@contextmanager
def sizes_left_free() -> Iterator[None]:
    original = _meta_registrations.pooling_output_shape_pad_lr

    def pooled_size(size: Any, kernel: int, before: int, after: int, *options: Any) -> Any:
        """With `ceil_mode`, PyTorch's own formula branches on the size."""
        stride, dilation, ceil_mode = options
        extra = stride - 1 if ceil_mode else 0
        count = original(size, kernel, before, after + extra, stride, dilation, False)  # type: ignore[no-untyped-call]
        if after + extra <= dilation * (kernel - 1) or not ceil_mode:
            return count
        return torch.sym_min(count, (size + before - 1) // stride + 1)

    with (
        mock.patch.object(_meta_registrations, "pooling_output_shape_pad_lr", pooled_size),
        # This checks limits that the caller states, of which there are none, and is fragile.
        mock.patch("torch.export._trace.produce_guards_and_solve_constraints"),
        _recurrent_ops_not_unrolled(),
        # Otherwise export assumes that no size is 0 or 1, and does not say where that mattered.
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
    ):
        yield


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
            op = getattr(torch.ops.aten, name).input
            stack.callback(op._dispatch_cache.clear)
            kernel = {torch._C.DispatchKey.CompositeImplicitAutograd: shapes}
            stack.enter_context(mock.patch.dict(op.py_kernels, kernel))
            op._dispatch_cache.clear()
        yield


@contextmanager
def spare_needless_guards(sizes: Any, sites: dict[Any, str]) -> Iterator[None]:
    """`sizes` is the ShapeEnv of one export. `sites` gets the lines of the model's guards."""
    guarded = sizes.evaluate_expr

    def evaluate(question: Any, *args: Any, **kwargs: Any) -> Any:
        askers, frame = _askers()
        if askers:
            with sizes.suppress_guards():
                answer = guarded(question, *args, **kwargs)
            if not _WITHOUT_EFFECT.isdisjoint(askers) or _is_general_case(question, answer):
                return answer
        count = len(sizes.guards)
        answer = guarded(question, *args, **kwargs)
        if not askers and not (file := frame.f_code.co_filename).startswith((TORCH, "<string>")):
            site = f"{os.path.basename(file)}:{frame.f_lineno}"
            sites.update((guard.expr, site) for guard in sizes.guards[count:])
        return answer

    with mock.patch.object(sizes, "evaluate_expr", evaluate), _Idioms():
        yield


class _Idioms(TorchFunctionMode):
    """Respells idioms that would fail to export, or fix a size, or go unguarded."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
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
        if func is torch.Tensor.__getitem__ and any(map(_takes_one, find(args[1], slice))):
            return _with_plain_ones(result)
        return result


def _with_plain_ones(tensor: torch.Tensor) -> torch.Tensor:
    """Allowing for empty input, export does not see that `x[-1:]` has one row and can broadcast."""
    for axis, size in enumerate(tensor.shape):
        if isinstance(size, torch.SymInt) and size.node.hint == 1 and size.node.expr.has(Max, Min):
            torch._check(size == 1)
            tensor = tensor.select(axis, 0).unsqueeze(axis)
    return tensor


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


def _askers() -> tuple[list[str], FrameType]:
    """The functions inside one of PyTorch's ops that are asking, and the model's frame.

    There are none if the model asks. Python code always asks through SymBool, SymInt or `_assert`.
    """
    frame, names, through = sys._getframe(), [], []
    while frame.f_back is not None:
        file = frame.f_code.co_filename
        if file == torch.__file__:
            through.append(frame.f_code.co_name)
        elif frame.f_code is _with_plain_ones.__code__:
            names.append(frame.f_code.co_name)
        elif not file.startswith(_PLUMBING):
            if not file.startswith(TORCH) or file.startswith(TORCH + "nn" + os.sep):
                break
            names.append(frame.f_code.co_name)
        frame = frame.f_back
    if "_assert" in through:
        return [], frame
    return names or ([] if through else ["a compiled op"]), frame


def _is_general_case(question: Any, answer: Any) -> bool:
    """Inside an op, equal sizes and sizes of 1 are short cuts: the other path is always right."""
    if isinstance(question, sympy.StrictGreaterThan) and question.rhs == 1:
        return bool(answer)
    if not isinstance(question, (sympy.Eq, sympy.Ne)) or question.has(sympy.Mod, Mod, PythonMod):
        return False
    return bool(answer) == isinstance(question, sympy.Ne)
