"""Imports optional packages when they are used, and says what to install when they are absent."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from planer_core._contract.errors import PluginError, describe


def require(module: str, purpose: str, distribution: str | None = None) -> Any:
    """The module. `purpose` starts the error's sentence: "drawing" needs networkx."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        distribution = distribution or module.partition(".")[0]
        raise PluginError(
            f"{purpose} needs {distribution}: pip install {distribution} ({describe(error)})"
        ) from error


def basic_graphs() -> Any:
    """The work on graphs that must know the standard layers, and so is done by their package."""
    return require("planer_layers_basic.graphs", "this work on a net", "planer-layers-basic")


def lazy(name: str) -> Any:
    """What a name in the table of `planer` stands for."""
    return pkgutil.resolve_name("planer:_lazy")(name)


def reader_of(suffix: str) -> str:
    """The distribution that the table names for a model file's suffix, if it names one."""
    return str(pkgutil.resolve_name("planer:_LAZY").get(f".{suffix}", "")).replace("_", "-")


def lazy_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that has names in that table."""

    def find(name: str) -> Any:
        if name.startswith("_") or f"{module}.{name}" not in pkgutil.resolve_name("planer:_LAZY"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return lazy(f"{module}.{name}")

    return find
