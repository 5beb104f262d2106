"""Keeps a result from being written over the input that later tiles still have to read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import InputError
from planer_tools._tiling.storage import mapping


def check_apart(inputs: Sequence[Any], targets: Sequence[Any]) -> None:
    given = [target for target in targets if target is not None]
    for position, target in enumerate(given):
        if any(_overlap(target, other) for other in (*inputs, *given[:position])):
            raise InputError("out must not overlap the input or another output")


def _overlap(target: Any, other: Any) -> bool:
    a, b = _unwrapped(target), _unwrapped(other)
    mapped = mapping(a), mapping(b)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and mapped[0] is mapped[1]:
        return bool(np.shares_memory(a, b))
    if mapped[0] is not None and mapped[1] is not None:
        first, second = sorted(mapped, key=lambda each: each.offset)
        if first.offset + first.nbytes <= second.offset:
            return False
    if a is b or (_identity(a) is not None and _identity(a) == _identity(b)):
        return True
    return hasattr(a, "shape") and hasattr(b, "shape") and _writes_through(a, b)


def _unwrapped(item: Any) -> Any:
    """The NumPy array whose memory a PyTorch tensor or an xarray shows."""
    if hasattr(item, "detach") and getattr(item, "is_cpu", False):
        return item.detach().numpy() if "bfloat" not in str(item.dtype) else item
    held = getattr(getattr(item, "variable", None), "_data", None)
    return held if isinstance(held, np.ndarray) else item


def _identity(item: Any) -> object:
    """The file or Zarr folder behind an array or a path, by whichever name it was reached."""
    if (mapped := mapping(item)) is not None:
        item = mapped.filename
    elif isinstance(root := getattr(getattr(item, "store", None), "root", None), (str, Path)):
        item = Path(root, item.path)
    if not isinstance(item, (str, os.PathLike)):
        return None
    status = os.stat(item) if os.path.exists(item) else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else os.path.realpath(item)


def _writes_through(target: Any, other: Any) -> bool:
    """Whether the other's first value changes with the target's, which is then put back.

    Stores such as HDF5's and Zarr's have no common way to say where their values are.
    """
    corner = (slice(0, 1),) * len(target.shape)

    def first(array: Any) -> Any:
        return np.array(array[(slice(0, 1),) * len(array.shape)].tolist()).ravel().tobytes()

    kept, before = np.array(target[corner]), first(other)
    try:
        target[corner] = (kept == 0).astype(kept.dtype)
        return bool(first(other) != before)
    finally:
        target[corner] = kept
