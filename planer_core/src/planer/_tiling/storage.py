"""Reads tiles from, and writes blocks to, arrays in memory or on disk."""

import contextlib
import mmap
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from planer._files import replacing
from planer_core import Array, FileError, InputError, Shape
from planer_core.tools import require

_ZARR_CHUNK_SIDE = 512


def release(array: Any) -> None:
    """Drop a mapped file's pages, which count as this process's memory until then."""
    mapped = _mapping(array)
    # Edits to a copy-on-write mapping are only in those pages.
    if mapped is not None and mapped.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapped.base.madvise(mmap.MADV_DONTNEED)


def _mapping(array: Any) -> Any:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def _location(item: Any) -> str | None:
    """The file or Zarr folder behind an array, or the path itself."""
    if (mapped := _mapping(item)) is not None:
        item = mapped.filename
    elif root := getattr(getattr(item, "store", None), "root", None):
        item = Path(root, item.path)
    return os.path.realpath(item) if isinstance(item, (str, os.PathLike)) else None


def _overlap(a: Any, b: Any) -> bool:
    mapped = _mapping(a), _mapping(b)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and mapped[0] is mapped[1]:
        return bool(np.shares_memory(a, b))
    if mapped[0] is not None and mapped[1] is not None:
        first, second = sorted(mapped, key=lambda each: each.offset)
        if first.offset + first.nbytes <= second.offset:
            return False
    return a is b or (_location(a) is not None and _location(a) == _location(b))


def check_apart(x: Any, targets: Sequence[Any]) -> None:
    for position, target in enumerate(targets):
        if target is not None and any(_overlap(target, o) for o in (x, *targets[:position])):
            raise InputError("out must not overlap the input or another output")


@contextlib.contextmanager
def destination(target: Any, shape: Shape, dtype: np.dtype[Any]) -> Iterator[list[Array]]:
    """A list that holds the array to fill, and afterwards the array to return."""
    if target is None:
        yield [np.empty(shape, dtype)]
    elif isinstance(target, (str, os.PathLike)):
        with _new_file(Path(target), shape, dtype) as holder:
            yield holder
    else:
        if tuple(getattr(target, "shape", ())) != shape:
            found = getattr(target, "shape", type(target).__name__)
            raise InputError(f"out must be a path, or an array of shape {shape}; got {found}")
        if not np.can_cast(dtype, target.dtype, "same_kind" if dtype.kind == "f" else "safe"):
            raise InputError(f"out holds {target.dtype}, which would lose the {dtype} result")
        writable = target.flags.writeable if isinstance(target, np.ndarray) else True
        if not writable or getattr(target, "read_only", False):
            raise InputError("out is read-only")
        yield [target]
        if isinstance(target, np.memmap):
            target.flush()


@contextlib.contextmanager
def _new_file(path: Path, shape: Shape, dtype: np.dtype[Any]) -> Iterator[list[Array]]:
    """Fills a file under a scratch name, so that an interrupted run leaves no half-made result."""
    if path.suffix not in (".npy", ".zarr"):
        raise InputError(f"out must name a .npy file or a .zarr folder, not {str(path)!r}")
    if path.is_dir():
        raise FileError(f"{path} already exists: remove it, or pass the opened array as out")
    if path.suffix == ".npy":
        with replacing(path) as scratch:
            holder: list[Array] = [np.lib.format.open_memmap(scratch, "w+", dtype, shape)]
            _check_space(scratch)
            yield holder
            holder.pop().flush()  # Windows cannot rename a file that is still mapped
        holder.append(np.load(path, mmap_mode="r+"))
    else:
        zarr = require("zarr", "writing a .zarr folder")
        side = _ZARR_CHUNK_SIDE if len(shape) < 5 else _ZARR_CHUNK_SIDE // 8
        chunks = tuple(max(1, min(n, side if i > 1 else 1)) for i, n in enumerate(shape))
        with replacing(path) as scratch:
            holder = [
                zarr.open_array(str(scratch), mode="w-", shape=shape, chunks=chunks, dtype=dtype)
            ]
            yield holder
        holder[0] = zarr.open_array(str(path), mode="r+")


def _check_space(path: Path) -> None:
    """A full disk under a mapped file kills the process without an error."""
    if shutil.disk_usage(path).free < path.stat().st_size:
        raise OSError(f"it needs {path.stat().st_size} bytes, and the disk has less free")
