"""Large matrices that stay as narrow in memory as they are in the model, and read as float32."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from planer_core import Array, WeightCache
from planer_core.tools import as_float32

_widened = WeightCache()


@dataclass(eq=False, repr=False)
class Blocks:
    """A matrix of `(level - zero) * scale`, with a zero and a scale for each block of each row.

    `octets` is (rows, blocks, bytes), and a byte holds one level, or two with the low bits first.
    `scales` is (rows, blocks, 1), and so is `zeros` unless it is one number. Where there are 16
    `codes`, they stand for the levels. A row's last block may reach beyond `shape`.
    """

    shape: tuple[int, int]
    bits: int
    octets: Array
    scales: Array
    zeros: Array
    codes: Array = None

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<blocks of {self.bits} bits{list(self.shape)}>"

    def __getitem__(self, rows: Any) -> Array:
        levels = self.octets[rows]
        if self.bits == 4:
            pairs = np.stack([levels & 15, levels >> 4], -1)
            levels = pairs.reshape(*levels.shape[:-1], 2 * levels.shape[-1])
        values = levels.astype(np.float32) if self.codes is None else self.codes[levels]
        values -= self.zeros[rows] if self.zeros.ndim else self.zeros
        values *= self.scales[rows]
        *outer, blocks, size = values.shape
        return np.ascontiguousarray(values.reshape(*outer, blocks * size)[..., : self.shape[1]])


def is_narrow(matrix: Any) -> bool:
    return type(matrix) is Blocks or (type(matrix) is np.ndarray and bool(matrix.dtype.names))


def float_rows(matrix: Any, rows: Any = slice(None)) -> Array:
    """Some rows of a matrix as float32, in an array that nothing else keeps."""
    with np.errstate(all="ignore"):
        return as_float32(matrix[rows])


def floats(matrix: Any) -> Array:
    """The matrix as read-only float32. A narrow one is widened once, and kept beside it."""
    if not is_narrow(matrix):
        return matrix
    wide = _widened.get([matrix], lambda: float_rows(matrix))
    wide.flags.writeable = False
    return wide


class ReadsAsFloats:
    """An attribute that may hold a narrow matrix, or a tuple of them. `vars` has what it holds."""

    def __set_name__(self, cls: Any, name: str) -> None:
        self._name, cls._narrow_weights = name, (name,)

    def __set__(self, layer: Any, held: Any) -> None:
        vars(layer)[self._name] = held

    def __get__(self, layer: Any, cls: Any = None) -> Any:
        if layer is None:
            return self
        if self._name not in vars(layer):
            raise AttributeError(self._name)
        held = vars(layer)[self._name]
        return tuple(map(floats, held)) if type(held) is tuple else floats(held)
