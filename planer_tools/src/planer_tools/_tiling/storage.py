"""Reads tiles from, and writes blocks to, arrays in memory or on disk."""

import contextlib
import glob
import math
import mmap
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from planer_core import Array, FileError, InputError, Shape
from planer_core.tools import require
from planer_tools._replacing import replacing

Where: TypeAlias = tuple[slice, ...]
"""A part of an array: a start and a stop along every axis."""

_ZARR_CHUNK_SIDE = 512
_SCRATCH_BYTES_IN_MEMORY = 1 << 26


def sizes(where: Where) -> Shape:
    return tuple(part.stop - part.start for part in where)


def read(array: Any, where: Where) -> Any:
    """A part of any array. That of a mapped file is copied, and the file's pages are released."""
    block = array[where]
    if mapping(array) is not None:
        block = np.array(block)
        release(array)
    return block


def release(array: Any) -> None:
    """Drop a mapped file's pages, which count as this process's memory until then."""
    mapped = mapping(array)
    # Edits are only in those pages, in a copy-on-write mapping and under Emscripten.
    if mapped is None or mapped.mode == "c" or sys.platform == "emscripten":
        return
    if hasattr(mmap, "MADV_DONTNEED"):
        mapped.base.madvise(mmap.MADV_DONTNEED)


def mapping(array: Any) -> Any:
    """The memory map that an array is a view of, if it is one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


class FileArray:
    """An array in an open file, from an offset on.

    It is not mapped: Pyodide loses writes to a map, Windows cannot rename or delete a mapped file,
    and a full disk under one kills the process.
    """

    def __init__(self, file: IO[bytes], offset: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._file, self._offset, self.shape, self.dtype = file, offset, shape, dtype

    def _runs(self, where: Where, block: Array) -> Iterator[Array]:
        """Seeks to each part of the block that is contiguous in the file."""
        split = max((k for k, size in enumerate(block.shape) if size != self.shape[k]), default=0)
        strides = [math.prod(self.shape[k + 1 :]) * self.dtype.itemsize for k in range(block.ndim)]
        corner = self._offset + sum(p.start * n for p, n in zip(where, strides, strict=True))
        rows = block.reshape(math.prod(block.shape[:split]), -1)
        for index, row in zip(np.ndindex(block.shape[:split]), rows, strict=True):
            self._file.seek(corner + sum(map(int.__mul__, index, strides)))
            yield row.view(np.uint8)

    def __setitem__(self, where: Where, block: Array) -> None:
        for run in self._runs(where, np.asarray(block, self.dtype, order="C")):
            self._file.write(run.data)

    def __getitem__(self, where: Where) -> Array:
        block = np.empty(sizes(where), self.dtype)
        for run in self._runs(where, block):
            run[:] = np.frombuffer(self._file.read(len(run)), np.uint8)
        return block


def scratch_array(shape: Shape, dtype: np.dtype[Any]) -> Any:
    """Zeros, in a temporary file if they are many."""
    if (size := math.prod(shape) * dtype.itemsize) <= _SCRATCH_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    check_space(Path(tempfile.gettempdir()), shape, dtype)
    file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the array)
    file.truncate(size)
    weakref.finalize(array := FileArray(file, 0, shape, dtype), file.close)
    return array


def check_space(folder: Path, shape: Shape, dtype: np.dtype[Any]) -> None:
    needed, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(folder).free
    if free < needed:
        raise OSError(f"it needs {needed:,} bytes, and the disk has {free:,} free")


@contextlib.contextmanager
def new_npy(path: Path, shape: Shape, dtype: np.dtype[Any]) -> Iterator[FileArray]:
    with replacing(path) as scratch:
        check_space(scratch.parent, shape, dtype)
        with scratch.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            yield FileArray(file, file.tell(), shape, dtype)


def check_target(target: Any, shape: Shape, dtype: np.dtype[Any]) -> None:
    """Raise unless one of `run_tiled`'s `out` can take a result."""
    if isinstance(target, (str, os.PathLike)):
        if Path(target).suffix not in (".npy", ".zarr"):
            raise InputError(f"out must name a .npy file or a .zarr folder, not {str(target)!r}")
        if Path(target).is_dir():
            raise FileError(f"{target} already exists: remove it, or pass the opened array as out")
    elif target is not None:
        if tuple(getattr(target, "shape", ())) != shape:
            found = getattr(target, "shape", type(target).__name__)
            raise InputError(f"out must be a path, or an array of shape {shape}; got {found}")
        if not np.can_cast(dtype, target.dtype, "same_kind" if dtype.kind == "f" else "safe"):
            raise InputError(f"out holds {target.dtype}, which would lose the {dtype} result")
        writable = target.flags.writeable if isinstance(target, np.ndarray) else True
        if not writable or getattr(target, "read_only", False):
            raise InputError("out is read-only")
        if sys.platform == "emscripten" and mapping(target) is not None:
            raise InputError("Pyodide loses writes to a memory map: pass a path as out")


@contextlib.contextmanager
def destination(target: Any, shape: Shape, dtype: np.dtype[Any]) -> Iterator[Any]:
    """The array to fill. A path gets its name only when the block succeeds."""
    if target is None:
        yield np.empty(shape, dtype)
    elif not isinstance(target, (str, os.PathLike)):
        yield target
        if isinstance(target, np.memmap):
            target.flush()
    elif Path(target).suffix == ".npy":
        with new_npy(Path(target), shape, dtype) as array:
            yield array
    else:
        zarr = require("zarr", "writing a .zarr folder")
        side = _ZARR_CHUNK_SIDE if len(shape) < 5 else _ZARR_CHUNK_SIDE // 8
        chunks = tuple(max(1, min(n, side if i > 1 else 1)) for i, n in enumerate(shape))
        with replacing(Path(target)) as scratch:
            yield zarr.open_array(str(scratch), mode="w-", shape=shape, chunks=chunks, dtype=dtype)


def opened(target: Any, filled: Any) -> Any:
    """The array to return for a finished destination."""
    if not isinstance(target, (str, os.PathLike)):
        return filled
    path = Path(target)
    if path.suffix == ".zarr":
        return require("zarr", "writing a .zarr folder").open_array(str(path), mode="r+")
    offset = path.stat().st_size - math.prod(filled.shape) * filled.dtype.itemsize
    with open(path, "r+b", opener=_renamable) as file:
        array = np.memmap(file, filled.dtype, "r+", offset, filled.shape)
    if sys.platform == "win32":
        weakref.finalize(array.base, _delete_replaced, path.resolve())
    return array


def _renamable(path: str, flags: int) -> int:
    """Opens a file so that a later run can take its name while this result is still in use."""
    if sys.platform != "win32":
        return os.open(path, flags)
    import _winapi
    import msvcrt

    access, share_everything = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, 7
    handle = _winapi.CreateFile(str(path), access, share_everything, 0, _winapi.OPEN_EXISTING, 0, 0)
    return msvcrt.open_osfhandle(handle, flags)


def _delete_replaced(path: Path) -> None:
    """`replacing` can only move a mapped file aside on Windows. It goes when its map does."""
    for old in path.parent.glob(f"{glob.escape(path.name[-100:])}.{'[0-9a-f]' * 8}.old"):
        with contextlib.suppress(OSError):
            old.unlink()
