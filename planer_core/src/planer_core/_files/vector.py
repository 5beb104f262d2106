"""The weights file: one flat vector in NumPy's `.npy` format, checked before it is read."""

import io
import os
import threading
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.errors import InputError, ModelError

_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000
_CHUNK, _PART = 1 << 18, 1 << 23  # bytes of a stream, and of a vector, that are read at once


def checksum(vector: Array) -> str:
    return f"crc32:{zlib.crc32(vector):08x}"


def write_vector(file: IO[bytes], vector: Array) -> None:
    # Not np.save: it writes through C's buffers, and can miss a full disk.
    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(vector))
    file.write(vector.view(np.uint8).data)


def read_up_to(file: IO[Any], limit: int) -> bytearray:
    """The next bytes of any stream. Memory follows what is there, not what was asked for."""
    data = bytearray()
    while len(data) < limit and (chunk := file.read(min(_CHUNK, limit - len(data)))):
        data += chunk.encode(errors="surrogatepass") if isinstance(chunk, str) else chunk
    return data


def read_vector(
    file: IO[bytes], count: int, *dtypes: str, each_part: Callable[[Array], object] = len
) -> Array:
    """The read-only array in a `.npy` file that must hold `count` values of one of these types.

    The header and the file's length are checked before anything is allocated. A wrong one is a
    ModelError. `each_part` gets the values as they arrive.
    """
    if isinstance(file, io.TextIOBase):
        raise InputError("open the weights in binary mode")
    shape, dtype = read_header(file)
    if dtype.name not in dtypes:
        raise ModelError(f"it is an array of {dtype.name}, not of {' or '.join(dtypes)}")
    if shape != (count,):
        raise ModelError(
            f"it has shape {shape}, and the graph needs {count} values: "
            "these weights are from another model"
        )
    vector = _read_values(file, shape[0], dtype, each_part)
    vector.flags.writeable = False
    return vector


def read_weights(file: IO[bytes], declared: Mapping[str, Any]) -> Array:
    """The weights that a document declares, as a read-only vector."""
    sums, threads = [0], list[threading.Thread]()

    def add(part: Array) -> None:
        """On another thread, while the next part is read."""
        if threads:
            threads.pop().join()
        thread = threading.Thread(target=lambda: sums.append(zlib.crc32(part, sums.pop())))
        try:
            thread.start()
            threads.append(thread)
        except RuntimeError:  # there are no threads here
            thread.run()

    vector = read_vector(file, declared["count"], declared["dtype"], each_part=add)
    if threads:
        threads.pop().join()
    if f"crc32:{sums[0]:08x}" != declared["checksum"]:
        raise ModelError("its checksum is wrong: it was altered, or is from another model")
    return vector


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    start = bytes(read_up_to(file, 8))
    if not start:
        raise ModelError("it is empty")
    if start == b"version ":
        raise ModelError("it looks like a Git LFS pointer, not the weights: run `git lfs pull`")
    if start[:6] != _MAGIC or start[6:] not in (b"\1\0", b"\2\0", b"\3\0"):
        raise ModelError("it is truncated, or is not a .npy file")
    length = int.from_bytes(read_up_to(file, 2 if start[6] == 1 else 4), "little")
    header = read_up_to(file, min(length, _MAX_HEADER_BYTES))
    try:
        shape, _, dtype = np.lib.format.read_array_header_2_0(
            io.BytesIO(length.to_bytes(4, "little") + header)
        )
    except Exception:
        raise ModelError("its .npy header is truncated or altered") from None
    return shape, dtype


def _read_values(file: Any, count: int, dtype: np.dtype[Any], each_part: Any) -> Array:
    needed = count * dtype.itemsize
    if not (hasattr(file, "readinto") and hasattr(file, "seekable") and file.seekable()):
        file = io.BytesIO(read_up_to(file, needed + 1))
    start = file.tell()
    file.seek(0, os.SEEK_END)
    present = file.tell() - start
    if present > needed:
        raise ModelError("it was altered: there are more bytes after its weights")
    if present < needed:
        raise ModelError(f"it is truncated: it has {present} of its {needed} bytes of weights")
    file.seek(start)
    vector = np.empty(count, dtype.newbyteorder("<"))
    for first in range(0, count, step := _PART // dtype.itemsize):
        remaining = (part := vector[first : first + step]).view(np.uint8).data
        while len(remaining):
            if not (taken := file.readinto(remaining)):
                raise ModelError("it was truncated while it was being read")
            remaining = remaining[taken:]
        each_part(part if dtype == part.dtype else part.byteswap(inplace=True))
    return vector
