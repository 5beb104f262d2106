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
    return isinstance(array, np.ndarray) and array.dtype == object


def namespace(x: Any) -> Any:
    """The array library of an array, or of a list of arrays."""
    backend = owner(x if isinstance(x, (list, tuple)) else (x,))
    return np if backend is None else backend.module


def owner(arrays: Iterable[Any]) -> Backend | None:
    """The backend of the device arrays among these; None if all are on the host."""
    found = None
    for array in arrays:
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


def unshared(array: Array, others: Iterable[Array]) -> Array:
    """A host array that is writable and overlaps none of the others: a copy only if needed."""
    if array.flags.writeable and not any(
        isinstance(other, np.ndarray) and np.may_share_memory(array, other) for other in others
    ):
        return array
    return array.copy()
