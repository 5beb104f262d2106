"""Takes arrays as people pass them, and says what is wrong with those that cannot work."""

import functools
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array, namespace, owner
from planer_core._contract.errors import InputError, describe
from planer_core._contract.graph import Value
from planer_core._contract.shapes import shape_problem

_shape_problem = functools.lru_cache(maxsize=256)(shape_problem)


def prepare(given: Any, spec: Value) -> Array:
    """`given` as an array of the input's type, on the device where it was. It is never changed."""
    wanted = np.dtype(np.float32) if spec.dtype is None else spec.dtype
    if wanted.kind == "O":
        return _sequence(given, spec.name)
    is_array = type(given) is np.ndarray or owner((given,))
    array = given if is_array else host_array(given, spec.name)
    if array.dtype.kind not in "biuf":
        raise InputError(f"input {spec.name!r} must hold real numbers, and holds {array.dtype}")
    if spec.shape is not None and (problem := _shape_problem((*spec.shape,), (*array.shape,))):
        raise InputError(f"input {spec.name!r}: {problem}")
    if array.dtype == wanted:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(wanted)
        if not np.can_cast(array.dtype, wanted) and _lost_values(array, cast):
            raise InputError(f"input {spec.name!r} has values that {wanted} cannot hold")
    return cast


def _sequence(given: Any, name: str) -> Array:
    """A list of arrays, or None for an optional one that is absent, as it flows through a net."""
    if not (given is None or isinstance(given, (list, tuple))):
        raise InputError(f"input {name!r} must be a list of arrays, not a {type(given).__name__}")
    arrays = [item if owner((item,)) else host_array(item, name) for item in given or ()]
    if any(array.dtype.kind not in "biuf" for array in arrays):
        raise InputError(f"input {name!r} must hold arrays of real numbers")
    holder = np.empty((), object)
    holder[()] = None if given is None else tuple(arrays)
    return holder


def _lost_values(array: Array, cast: Array) -> bool:
    if cast.dtype.kind == "f":
        xp = namespace(array)
        return bool((xp.isinf(cast) & xp.isfinite(array)).any())
    return bool((cast != array).any())


def host_array(given: Any, name: str) -> Array:
    if isinstance(given, np.ndarray) and bool(np.any(getattr(given, "mask", False))):
        raise InputError(f"input {name!r} has masked values: fill them first")
    try:
        if hasattr(given, "detach"):  # a PyTorch tensor
            given = given.detach()
            given = given.float() if str(given.dtype).endswith("bfloat16") else given
        return np.asarray(given)
    except Exception as error:
        raise InputError(f"input {name!r} is not an array: {describe(error)}") from error
