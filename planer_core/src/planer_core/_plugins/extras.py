"""Imports optional packages when they are used, and says what to install when they are absent."""

import importlib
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
