"""A Darknet .weights file: a short header, then float32 values in the order of the layers."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from planer_core import InputError, Layer, MissingFileError, ModelError

_VERSION = struct.Struct("<3i")


def load_weights(source: Any, slots: Sequence[tuple[Layer, str]]) -> None:
    """Fill the named weights in order, from a path, bytes or an open file that fits exactly."""
    label = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "the weights data"
    with _opened(source) as file:
        start = _header_size(file.read(_VERSION.size), label)
        needed = start + 4 * sum(getattr(layer, name).size for layer, name in slots)
        if (size := file.seek(0, os.SEEK_END)) != needed:
            fault = "short: it is cut off or" if size < needed else "long: it is"
            raise ModelError(
                f"{label} has {size:,} bytes, and this network needs {needed:,}. "
                f"It is too {fault} from another model"
            )
        file.seek(0)
        data = file.read()
    for layer, name in slots:
        declared = getattr(layer, name)
        values = np.frombuffer(data, "<f4", declared.size, start)
        setattr(layer, name, values.reshape(declared.shape))
        start += values.nbytes


def _opened(source: Any) -> IO[bytes]:
    if isinstance(source, (str, os.PathLike)):
        try:
            return open(source, "rb")
        except FileNotFoundError:
            raise MissingFileError(
                f"{os.fspath(source)}: no such file. Put the weights there, or pass weights=PATH"
            ) from None
    data = source.read() if hasattr(source, "read") else source
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise InputError(
            f"weights must be a path, bytes or a binary file, not {type(data).__name__}"
        )
    return io.BytesIO(data)


def _header_size(data: bytes, label: str) -> int:
    """The version is followed by the count of images seen, which took 32 bits before 0.2."""
    if len(data) < _VERSION.size:
        raise ModelError(f"{label} is too short: it has only {len(data)} bytes")
    major, minor, _ = _VERSION.unpack_from(data)
    if not (0 <= major < 1000 and 0 <= minor < 1000):
        raise ModelError(f"{label} is not a Darknet weights file: it begins with {data[:12]!r}")
    return _VERSION.size + (8 if major * 10 + minor >= 2 else 4)
