"""Selects the array library that nets compute on, and connects to it when it is first used."""

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from planer_core._contract import arrays
from planer_core._contract.arrays import BY_ARRAY_TYPE, Array, Backend, to_host
from planer_core._contract.errors import BackendError, PlanerError, describe
from planer_core._plugins.registry import BACKENDS, registry

_lock = threading.RLock()
_by_module: dict[int, Backend] = {}
_DISTRIBUTIONS = {"cupy": "cupy-cuda12x, or the build for your CUDA", "dpnp": "dpnp"}
# None stands for NumPy.
_default: Backend | None = None
_override: ContextVar[Backend | None] = ContextVar("planer_backend")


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


def current() -> Backend | None:
    return _override.get(_default)


def _library(backend: Backend | None) -> Library:
    return Library(np if backend is None else backend.module)


def _discover(array: Any) -> Backend | None:
    """The backend for an array whose library was never selected, if a plugin offers one."""
    package = type(array).__module__.partition(".")[0]
    if package in sys.modules and registry().named(BACKENDS, package):
        backend = _resolve(package)
        return backend if type(array) in BY_ARRAY_TYPE else None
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
        BY_ARRAY_TYPE[type(probe)] = backend
    return backend


arrays.discover = _discover
