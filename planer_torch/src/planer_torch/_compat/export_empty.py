"""Guards a model's tests for an empty size, which export would answer without a guard.

PyTorch's symbols for sizes are positive, so SymPy takes `n == 0` to be false whatever `n` is.
"""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import sympy  # type: ignore[import-untyped]
import torch

from planer_torch._compat.export_program import example_size, formula
from planer_torch._compat.lookup import package_of, private

_NOT_THE_MODEL = ("torch", "sympy", "planer_torch", "planer_core")
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


@contextmanager
def empty_sizes_guarded(inputs: Sequence[Any], guards: dict[str, str]) -> Iterator[None]:
    """`guards` gains the code of each such test, with the model's line."""
    names = {
        formula(size): sympy.Symbol(f"L['inputs'][{position}].size()[{dim}]", integer=True)
        for position, tensor in enumerate(inputs)
        for dim, size in enumerate(tensor.shape)
        if isinstance(size, torch.SymInt)
    }

    def watched(name: str) -> Any:
        original, test = getattr(torch.SymInt, f"__{name}__"), getattr(operator, name)

        def compare(size: torch.SymInt, other: Any) -> Any:
            result, frame = original(size, other), sys._getframe(1)
            if frame.f_code.co_name == "__bool__" and frame.f_back:
                frame = frame.f_back
            if package_of(frame) in _NOT_THE_MODEL or not isinstance(other, (int, torch.SymInt)):
                return result
            gap = size - other
            if isinstance(gap, int) or not formula(gap).free_symbols <= names.keys():
                return result
            if not _hides_empty_case(formula(gap), name):
                return result
            answer = test(example_size(gap), 0)
            printer = private("torch.utils._sympy.printers.PythonPrinter")()
            code = f"{printer.doprint(formula(gap).xreplace(names))} {_COMPARISONS[name]} 0"
            site = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
            guards.setdefault(code if answer else f"not {code}", site)
            return answer

        return compare

    methods = {f"__{name}__": watched(name) for name in _COMPARISONS}
    with mock.patch.multiple(torch.SymInt, **methods):
        yield


def _hides_empty_case(gap: Any, name: str) -> bool:
    """Whether SymPy decides how a formula compares with 0, and an empty size may say otherwise."""
    decided, symbols = sympy.Rel(gap, 0, name), gap.free_symbols
    if decided not in (sympy.true, sympy.false):
        return False
    emptied = [dict.fromkeys(chosen, sympy.S.Zero) for chosen in (symbols, *[[s] for s in symbols])]
    try:
        return any(sympy.Rel(gap.xreplace(sizes), 0, name) != decided for sizes in emptied)
    except (ZeroDivisionError, TypeError):
        return True
