"""Reads the weights of a .caffemodel, which is a Protocol Buffers message."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np

LAYER, NAME, BLOB, FLOATS = 100, 1, 7, 5  # field numbers in caffe.proto


def read_blobs(path: Path) -> dict[str, list[np.ndarray]]:
    """Each layer's arrays, flat, by the layer's name."""
    blobs = {}
    for layer in map(_fields, _fields(memoryview(path.read_bytes()))[LAYER]):
        floats = [b"".join(_fields(blob)[FLOATS]) for blob in layer[BLOB]]
        blobs[bytes(layer[NAME][0]).decode()] = [np.frombuffer(data, "<f4") for data in floats]
    return blobs


def _fields(message: memoryview) -> dict[int, list[memoryview]]:
    found = defaultdict(list)
    while message:
        key, message = _varint(message)
        size = {1: 8, 5: 4}.get(key & 7)
        if size is None:
            number, message = _varint(message)
            size = number if key & 7 == 2 else 0
        found[key >> 3].append(message[:size])
        message = message[size:]
    return found


def _varint(data: memoryview) -> tuple[int, memoryview]:
    length = next(position for position, byte in enumerate(data, 1) if byte < 128)
    return sum((byte & 127) << 7 * n for n, byte in enumerate(data[:length])), data[length:]
