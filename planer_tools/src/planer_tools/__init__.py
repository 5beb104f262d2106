"""Planer's command, recipes, pictures, tiling and reports. Users reach them through `planer`.

Plugins import the names of `_api` from here. They load on first use, so that
`planer.onnxruntime` starts without them.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from planer_tools._api import *  # noqa: F403
else:

    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("planer_tools._api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'planer_tools' has no attribute {name!r}")
