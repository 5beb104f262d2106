"""Sequences of arrays, as ONNX's loops use them.

A sequence flows through a net as a 0-d object array that holds a tuple, so that its length is no
part of any plan. An absent optional value is such an array that holds None.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from planer_core import Array, LayerError, Shape, Value, namespace
from planer_layers_basic._layers.standard import Standard
from planer_layers_basic._support.arguments import choice, integer
from planer_layers_basic._support.axes import axis_in


def _wrapped(items: Iterable[Array] | None) -> Array:
    holder = np.empty((), object)
    holder[()] = None if items is None else tuple(items)
    return holder


def _is_present(x: Array) -> bool:
    return bool(x.dtype != object or x[()] is not None)


def _items(sequence: Array) -> list[Array]:
    if sequence.dtype != object or not _is_present(sequence):
        raise LayerError("its first input must be a sequence")
    return list(sequence[()])


def _index(position: Array, length: int, last: int) -> int:
    index = int(position.reshape(()))
    if not -length <= index <= last:
        raise LayerError(f"position {index} is out of range for a sequence of {length}")
    return index


def _insert(sequence: Array, item: Array, position: Array | None = None) -> Array:
    items = _items(sequence)
    index = len(items) if position is None else _index(position, len(items), len(items))
    items.insert(index, item.copy())  # the plan may use the input's memory again
    return _wrapped(items)


def _erase(sequence: Array, position: Array | None = None) -> Array:
    items = _items(sequence)
    del items[_index(np.array(-1) if position is None else position, len(items), len(items) - 1)]
    return _wrapped(items)


def _at(sequence: Array, position: Array) -> Array:
    items = _items(sequence)
    return items[_index(position, len(items), len(items) - 1)].copy()


def _get(x: Array) -> Array:
    if not _is_present(x):
        raise LayerError("the optional value is absent")
    return x


def _join(operation: str, axis: int, sequence: Array) -> Array:
    if not (items := _items(sequence)):
        raise LayerError("the sequence is empty")
    xp = namespace(items)
    return getattr(xp, operation)([xp.asarray(item) for item in items], axis=axis)


def _split(operation: str, axis: int, x: Array, sizes: Array | None = None) -> Array:
    before = (slice(None),) * axis_in(axis, x.ndim)
    length = x.shape[axis]
    if operation == "unstack":
        return _wrapped(x[(*before, index, ...)].copy() for index in range(length))
    given: Any = 1 if sizes is None else sizes.tolist()
    if isinstance(given, int) and given > 0:
        given = [min(given, length - start) for start in range(0, length, given)]
    if not isinstance(given, list) or sum(given) != length or min(given, default=0) < 0:
        raise LayerError(f"cannot split a length of {length} into pieces of {given}")
    ends = zip(given, accumulate(given), strict=True)
    return _wrapped(x[(*before, slice(end - size, end))].copy() for size, end in ends)


_PLAIN: dict[str, Callable[..., Array]] = {
    "make": lambda *items: _wrapped(item.copy() for item in items),
    "insert": _insert,
    "erase": _erase,
    "at": _at,
    "length": lambda sequence: np.array(len(_items(sequence)), np.int64),
    "none": lambda: _wrapped(None),
    "has": lambda x: np.array(_is_present(x)),
    "get": _get,
}
_ALONG_AXIS: dict[str, Callable[..., Array]] = {
    "concatenate": _join,
    "stack": _join,
    "split": _split,
    "unstack": _split,
}


class SequenceOp(Standard):
    """One operation on a sequence of arrays. A net takes and returns a sequence as a list.

    Args:
        operation: What to do, with its inputs. These give a sequence: "make" `[*arrays]`, "insert"
            `[sequence, array, position]`, "erase" `[sequence, position]`, "split" `[array, sizes]`
            and "unstack" `[array]`. A position may be left out for the end, and sizes for pieces
            of 1. These give an array: "at" `[sequence, position]`, and "length", "concatenate" and
            "stack" of a sequence. For a value that may be absent, "none" gives an absent one,
            "has" tells whether it is there, and "get" insists that it is.
        axis: The axis along which arrays are joined or cut.
    """

    family = "control"
    unpacks_weights = True  # a file cannot hold a sequence as a constant

    def __init__(self, operation: str, axis: int = 0) -> None:
        self.operation = choice("operation", operation, [*_PLAIN, *_ALONG_AXIS])
        self.axis = integer("axis", axis)

    def forward(self, x: Any) -> Array:
        inputs = x if isinstance(x, list) else [x]
        if self.operation in _PLAIN:
            return _PLAIN[self.operation](*inputs)
        return _ALONG_AXIS[self.operation](self.operation, self.axis, *inputs)

    def output_shape(self, *shapes: Shape) -> Shape | None:
        return None if self.operation in ("at", "get", "concatenate", "stack") else ()

    def _result_type(self, *inputs: Value) -> Any:
        return None
