"""The base of this package's layers, which tell a plan about symbolic sizes and about types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Layer, Value
from planer_layers_basic._support.arrays import promoted

FLOAT, BOOL, INT = np.dtype(np.float32), np.dtype(bool), np.dtype(np.int64)


class Standard(Layer):
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Another package's subclass may compute anything, and must speak for itself.
        cls.symbolic_sizes |= cls.__module__.startswith("planer_layers_basic.")

    def infer(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        outputs[0].dtype = self._result_type(*inputs)

    def _result_type(self, *inputs: Value) -> Any:
        """That of the first result, or None if it is unknown. Most layers keep a float's type."""
        dtype = inputs[0].dtype
        return dtype if dtype is not None and dtype.kind == "f" else None


def kept_type(layer: Standard, *inputs: Value) -> Any:
    """The `_result_type` of a layer that keeps any type."""
    return inputs[0].dtype


def float_type(dtype: Any) -> Any:
    """What a layer gives that computes in floats, whatever it is given."""
    return FLOAT if dtype is not None and dtype.kind in "biu" else dtype


def promoted_type(inputs: Sequence[Value]) -> Any:
    dtypes: list[Any] = [value.dtype for value in inputs]
    if not dtypes or any(dtype is None or dtype.kind == "O" for dtype in dtypes):
        return None
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if any(value.shape is None for value in inputs):  # an array without axes counts for less
        return None
    return promoted([np.empty(0 if v.shape else (), v.dtype) for v in inputs])[0].dtype
