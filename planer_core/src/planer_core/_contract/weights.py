"""How a weight of any type is stored in the flat float vector.

A float32 array takes one value an element. Any other takes one value, 0 to 255, for each of its
little-endian bytes, which is exact even where the vector is stored as float16.
"""

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.errors import LayerError


def stored_size(array: Array) -> int:
    return int(array.size if array.dtype == np.float32 else array.size * array.itemsize)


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
    return frozen(array.astype(declared.dtype, copy=False))
