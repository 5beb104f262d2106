"""The backend shim: which array library computes, and how arrays get there and back."""

from __future__ import annotations

import importlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from planer_core._contract.errors import BackendError, PlanerError, describe

Array: TypeAlias = Any
"""An array of NumPy or of another backend."""


@dataclass(eq=False)
class Backend:
    """An array library, and what it needs beyond NumPy's API."""

    module: Any
    to_device: Callable[[Array], Array]
    to_host: Callable[[Array], Array]
    _moved: dict[int, Array] = field(default_factory=dict, init=False, repr=False)

    def _resident(self, array: Array) -> Array:
        """The device's copy of a weight, kept for as long as the weight lives."""
        with _lock:
            if id(array) not in self._moved:
                self._moved[id(array)] = self.to_device(np.array(array, order="C"))
                weakref.finalize(array, self._moved.pop, id(array), None)
            return self._moved[id(array)]

    def _adopt(self, array: Array) -> Array:
        """The array on this device, wherever it was."""
        if type(array) in _by_type:
            return array
        return self.to_device(np.asarray(array, order="C"))


class Library(ModuleType):
    """An array module with `asnumpy` and `cpu` added. The module itself is left as it is."""

    def __init__(self, module: Any) -> None:
        super().__init__(getattr(module, "__name__", "backend"))
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def __dir__(self) -> list[str]:
        return [*dir(self._module), "asnumpy", "cpu"]

    @staticmethod
    def asnumpy(array: Array) -> Array:
        """The array as a NumPy array."""
        return to_host(array)

    cpu = asnumpy


_lock = threading.RLock()
_by_module: dict[int, Backend] = {}
_by_type: dict[type, Backend] = {}
_HOST_TYPES = (np.ndarray, np.generic, int, float)
_DISTRIBUTIONS = {"cupy": "cupy-cuda12x, or the build for your CUDA", "dpnp": "dpnp"}
# None stands for NumPy.
_default: Backend | None = None
_override: ContextVar[Backend | None] = ContextVar("planer_backend")


def core(module: Any = None) -> Any:
    """Compute on this array library, or the one of this name, from now on; return the library.

    Without an argument, return the current library.
    """
    global _default
    if module is not None:
        _default = _resolve(module)
    return _library(current() if module is None else _default)


@contextmanager
def use_backend(module: Any) -> Iterator[Any]:
    """Like `core`, for one block and for this thread alone."""
    backend = _resolve(module)
    token = _override.set(backend)
    try:
        yield _library(backend)
    finally:
        _override.reset(token)


def namespace(x: Any) -> Any:
    """The array library of an array, or of a list of arrays."""
    backend = owner(x if isinstance(x, (list, tuple)) else (x,))
    return np if backend is None else backend.module


def current() -> Backend | None:
    return _override.get(_default)


def owner(arrays: Iterable[Any]) -> Backend | None:
    """The backend of the device arrays among these; None if all are on the host."""
    found = None
    for array in arrays:
        backend = _by_type.get(type(array))
        if backend is None and not isinstance(array, _HOST_TYPES):
            backend = _discover(array)
        if backend is not None and found not in (None, backend):
            raise BackendError("arrays of two different backends were given in one call")
        found = backend or found
    return found


def to_host(array: Array) -> Array:
    backend = owner((array,))
    return np.asarray(array if backend is None else backend.to_host(array))


def forget(arrays: Iterable[Array]) -> None:
    """Drop the device copies of weights that have changed."""
    with _lock:
        for array in arrays:
            for backend in _by_module.values():
                backend._moved.pop(id(array), None)


def unshared(array: Array, others: Iterable[Array]) -> Array:
    """A host array that is writable and overlaps none of the others: a copy only if needed."""
    if array.flags.writeable and not any(
        isinstance(other, np.ndarray) and np.may_share_memory(array, other) for other in others
    ):
        return array
    return array.copy()


def _library(backend: Backend | None) -> Library:
    return Library(np if backend is None else backend.module)


def _discover(array: Any) -> Backend | None:
    """The backend for an array whose library was never selected, if a plugin offers one."""
    from planer_core._plugins.registry import BACKENDS, registry

    package = type(array).__module__.partition(".")[0]
    if package in sys.modules and registry().named(BACKENDS, package):
        backend = _resolve(package)
        return backend if type(array) in _by_type else None
    return None


def _resolve(wanted: Any) -> Backend | None:
    if isinstance(wanted, Library):
        wanted = wanted._module
    name = wanted if isinstance(wanted, str) else getattr(wanted, "__name__", repr(wanted))
    try:
        module = importlib.import_module(wanted) if isinstance(wanted, str) else wanted
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and name in _DISTRIBUTIONS
        hint = f" (pip install {_DISTRIBUTIONS[name]})" if missing else ""
        raise BackendError(
            f"the array library {name!r} is not usable: {describe(error)}{hint}"
        ) from error
    if module is np:
        return None
    with _lock:
        if id(module) not in _by_module:
            _by_module[id(module)] = _connect(module, name)
        return _by_module[id(module)]


def _connect(module: Any, name: str) -> Backend:
    from planer_core._plugins.registry import BACKENDS, registry

    lacking = [call for call in ("asarray", "matmul", "zeros") if not hasattr(module, call)]
    if lacking:
        raise BackendError(f"{name!r} is not an array library: it lacks {', '.join(lacking)}")
    try:
        plugin = registry().only(BACKENDS, name)
        if plugin is None:
            backend = Backend(module, module.asarray, getattr(module, "asnumpy", np.asarray))
        else:
            backend = plugin.call("planer_backend")
        probe = backend.to_device(np.zeros(1, np.float32))
        backend.to_host(probe + probe)
    except PlanerError:
        raise
    except Exception as error:
        raise BackendError(f"{name!r} has no usable device: {describe(error)}") from error
    if type(probe) is not np.ndarray:
        _by_type[type(probe)] = backend
    return backend
