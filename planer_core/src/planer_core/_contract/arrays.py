"""Arrays of NumPy and of other libraries: where they are, and how they move between the two."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from planer_core._contract.cache import WeightCache
from planer_core._contract.errors import BackendError

Array: TypeAlias = Any
"""An array of NumPy or of another backend."""


@dataclass(eq=False)
class Backend:
    """An array library, and what it needs beyond NumPy's API."""

    module: Any
    to_device: Callable[[Array], Array]
    to_host: Callable[[Array], Array]

    def _resident(self, array: Array) -> Array:
        """The device's copy of a weight, kept for as long as the weight lives."""
        with _lock:
            copies: dict[Backend, Array] = _device_copies.get([array], dict)
            if self not in copies:
                copies[self] = self.to_device(np.array(array, order="C"))
            return copies[self]

    def _adopt(self, array: Array) -> Array:
        """The array on this device, wherever it was."""
        if type(array) in BY_ARRAY_TYPE or is_sequence(array):
            return array
        return self.to_device(np.asarray(array, order="C"))


_lock = threading.RLock()
_device_copies = WeightCache()
BY_ARRAY_TYPE: dict[type, Backend] = {}
_HOST_TYPES = (np.ndarray, np.generic, int, float)
discover: Callable[[Any], Backend | None] = lambda array: None  # noqa: E731
"""Finds the backend for an array of a new type. `_plugins.backends` sets this callback."""


def is_sequence(array: Any) -> bool:
    """A sequence of arrays flows as a 0-d object array on the host, which holds a tuple."""
    return isinstance(array, np.ndarray) and array.dtype.kind == "O"


def namespace(x: Any) -> Any:
    """The array library of an array, or of a list of arrays."""
    backend = owner(x if isinstance(x, (list, tuple)) else (x,))
    return np if backend is None else backend.module


def owner(arrays: Iterable[Any]) -> Backend | None:
    """The backend of the device arrays among these; None if all are on the host."""
    found = None
    for array in arrays:
        if type(array) is np.ndarray:
            continue
        backend = BY_ARRAY_TYPE.get(type(array))
        if backend is None and not isinstance(array, _HOST_TYPES):
            backend = discover(array)
        if backend is not None and found not in (None, backend):
            raise BackendError("arrays of two different backends were given in one call")
        found = backend or found
    return found


def to_host(array: Array) -> Array:
    backend = owner((array,))
    return np.asarray(array if backend is None else backend.to_host(array))


def forget_device_copies(arrays: Iterable[Array]) -> None:
    """Drop the device copies of weights that have changed."""
    for array in arrays:
        _device_copies.get([array], dict).clear()


def unshared(arrays: Iterable[Array], others: Iterable[Array]) -> list[Array]:
    """Writable host arrays that overlap neither each other nor `others`: copies only if needed."""
    # By the array that owns their memory, or under 0 if none does. A decoder has sixty of each.
    seen: dict[int, list[Array]] = {0: []}
    for other in others:
        if isinstance(other, np.ndarray):
            seen.setdefault(_memory_of(other), []).append(other)
    found = []
    for array in arrays:
        kin = seen.setdefault(memory := _memory_of(array), [])
        rivals = kin + seen[0] if memory else [x for group in seen.values() for x in group]
        if not array.flags.writeable or (
            rivals and any(np.may_share_memory(array, rival) for rival in rivals)
        ):
            array = array.copy()
        else:
            kin.append(array)
        found.append(array)
    return found


def _memory_of(array: Array) -> int:
    base = array if array.base is None else array.base
    return id(base) if type(base) is np.ndarray and base.flags.owndata else 0
