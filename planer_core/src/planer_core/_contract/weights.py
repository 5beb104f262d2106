"""How a weight of any type is stored in the flat float vector.

A float32 array takes one value an element. Any other takes one value, 0 to 255, for each of its
little-endian bytes, which is exact even where the vector is stored as float16.
"""

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.errors import LayerError

HALVES = {"float16": np.dtype([("float16", "<f2")]), "bfloat16": np.dtype([("bfloat16", "<u2")])}
"""The types of float32 weights that are held in 16 bits. NumPy refuses to compute with them."""
LARGE = 1 << 15
"""Values in a matrix that is worth holding narrowly, and only once."""


def as_float32(array: Array) -> Array:
    """A weight that is held in 16 bits, widened. Any other is returned as it is."""
    if array.dtype == HALVES["bfloat16"]:
        return np.left_shift(array["bfloat16"], 16, dtype=np.uint32).view(np.float32)
    return array["float16"].astype(np.float32) if array.dtype.names else array


def as_halves(array: Array) -> Array:
    """A float32 array in the first of `HALVES` that holds every bit of it, or else as it is."""
    if array.dtype != np.float32:
        return array
    for form, dtype in HALVES.items():
        for part in array.flat[:: array.size // 61 + 1], array.reshape(-1):  # a sample is quick
            bits = part.view(np.uint32)
            with np.errstate(all="ignore"):
                halves = (part if form == "float16" else bits >> 16).astype(dtype)
            if not np.array_equal(as_float32(halves).view(np.uint32), bits):
                break
        else:
            return frozen(halves.reshape(array.shape))
    return array


def stored_size(array: Array) -> int:
    return int(array.size if array.dtype == np.float32 or array.dtype.names else array.nbytes)


def to_values(array: Array) -> Array:
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    return flat if array.dtype == np.float32 else flat.view(np.uint8).astype(np.float32)


def from_values(values: Array, like: Array) -> Array:
    values = np.asarray(values)
    if like.dtype == np.float32:
        return values.reshape(like.shape)
    with np.errstate(invalid="ignore"):
        octets = values.astype(np.uint8)
    if not np.array_equal(octets, values) or (like.dtype == bool and (octets > 1).any()):
        raise LayerError(f"its weights are not the bytes of a {like.dtype} array")
    return octets.view(like.dtype.newbyteorder("<")).reshape(like.shape)


def frozen(array: Array) -> Array:
    """A contiguous array that nobody can write to: the same one where that already holds."""
    owner = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    if (owner is None or isinstance(owner, bytes)) and array.flags.c_contiguous:
        return array
    array = np.array(array, order="C")
    array.flags.writeable = False
    return array


def checked_weight(given: Array, declared: Array, label: str) -> Array:
    """`given` as the new contents of a declared weight."""
    array = np.asarray(given)
    if array.shape != declared.shape:
        raise LayerError(f"{label} has shape {declared.shape}, and was given {array.shape}")
    return frozen(array.astype(np.float32 if declared.dtype.names else declared.dtype, copy=False))
