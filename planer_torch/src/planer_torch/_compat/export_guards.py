"""Watches the questions about sizes that an export asks, since each answer becomes a guard.

To work out a result's strides, PyTorch asks such questions too, and a net has no strides. Their
guards must be kept from forming rather than dropped later, since PyTorch goes on to answer the
model's own questions from the guards that it has. It has no hook for that, so the method that
answers is wrapped, and the call stack tells who asks.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import sympy  # type: ignore[import-untyped]
import torch
from torch.export import ExportedProgram

from planer_torch._compat.export_program import guards_code
from planer_torch._compat.lookup import PYTORCH_FOLDER, member, private
from planer_torch._errors import CaptureError

_SYMBOLIC_SIZES = os.path.join(PYTORCH_FOLDER, "fx", "experimental")
_MODULES = os.path.join(PYTORCH_FOLDER, "nn", "")
# Planer's own code stands between the model and PyTorch, and asks for the model.
_GO_BETWEENS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, _SYMBOLIC_SIZES)
# No result's shape depends on what these ask: they choose strides, or check what layers check too.
# If PyTorch renames one, its guards form again: the net then refuses more sizes, but is not wrong.
_WITHOUT_EFFECT = frozenset(
    {"meta_copy_", "conv", "calc_conv_nd_return_shape", "pool2d_shape_check", "_pad2d_common"}
)


class ExportGuards:
    """The guards of the export that made `inputs`, which stand in for the example."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self._shapes = [tensor.shape for tensor in inputs]
        self._sizes = member(member(inputs[0], "fake_mode"), "shape_env")
        self._guards = member(self._sizes, "guards")
        self._sites: dict[Any, str] = {}

    @contextmanager
    def only_where_needed(self) -> Iterator[None]:
        guarded = member(self._sizes, "evaluate_expr")
        unguarded = member(self._sizes, "suppress_guards")

        def evaluate(question: Any, *args: Any, **kwargs: Any) -> Any:
            askers, frame = _askers()
            if askers:
                with unguarded():
                    answer = guarded(question, *args, **kwargs)
                if not _WITHOUT_EFFECT.isdisjoint(askers) or _is_general_case(question, answer):
                    return answer
            count, file = len(self._guards), frame.f_code.co_filename
            answer = guarded(question, *args, **kwargs)
            if not askers and not file.startswith((PYTORCH_FOLDER, "<string>")):
                site = f"{os.path.basename(file)}:{frame.f_lineno}"
                self._sites.update((guard.expr, site) for guard in self._guards[count:])
            return answer

        with mock.patch.object(self._sizes, "evaluate_expr", evaluate):
            yield

    def hold_for(self, inputs: Sequence[torch.Tensor]) -> bool:
        actual: dict[Any, Any] = {}
        for shape, tensor in zip(self._shapes, inputs, strict=True):
            for size, given in zip(shape, tensor.shape, strict=True):
                if isinstance(size, torch.SymInt):
                    # The size's own symbol: `expr` gives what the guards have made it equal to.
                    actual[member(size.node, "_expr")] = sympy.Integer(given)
                elif size != given:
                    return False
        return all(guard.expr.xreplace(actual) != sympy.false for guard in self._guards)

    def listed(self, program: ExportedProgram) -> list[tuple[str, str | None]]:
        """Each guard as code, with the model's line that made it, if one did."""
        codes = guards_code(program)
        if len(codes) != len(self._guards):  # PyTorch leaves out those that it cannot spell
            raise CaptureError(
                f"torch.export made {len(self._guards)} assumptions about sizes and states only "
                f"{len(codes)}, so the net could not check them all"
            )
        sites = [self._sites.get(guard.expr) for guard in self._guards]
        return list(zip(codes, sites, strict=True))


def assume(condition: Any) -> None:
    """Make a guard that is not the model's own, and let PyTorch reason from it."""
    private("torch._check")(condition)


def is_clamped(formula: Any) -> bool:
    """Whether a size has a `min` or a `max` in it. PyTorch has its own classes for them."""
    return bool(formula.has(_function("Min"), _function("Max")))


def _function(name: str) -> Any:
    return private(f"torch.utils._sympy.functions.{name}")


def _askers() -> tuple[list[str], FrameType]:
    """The functions inside one of PyTorch's ops that are asking, and the model's frame.

    There are none if the model asks. Python code always asks through SymBool, SymInt or `_assert`.
    """
    frame, names, through = sys._getframe(), [], []
    while frame.f_back is not None:
        file = frame.f_code.co_filename
        if file == torch.__file__:
            through.append(frame.f_code.co_name)
        elif frame.f_code is assume.__code__:
            names.append(frame.f_code.co_name)
        elif not file.startswith(_GO_BETWEENS):
            if not file.startswith(PYTORCH_FOLDER) or file.startswith(_MODULES):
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
    if not isinstance(question, (sympy.Eq, sympy.Ne)):
        return False
    if question.has(sympy.Mod, _function("Mod"), _function("PythonMod")):
        return False
    return bool(answer) == isinstance(question, sympy.Ne)
