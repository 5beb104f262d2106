"""Planer: neural-network inference in plain NumPy.

Layers and converters come from plugins, which are imported when one of their names is first used.
"""

import importlib as _importlib
from typing import TYPE_CHECKING

from planer_core import BackendError as BackendError
from planer_core import ConversionError as ConversionError
from planer_core import FileError as FileError
from planer_core import InputError as InputError
from planer_core import Layer as Layer
from planer_core import LayerError as LayerError
from planer_core import MissingFileError as MissingFileError
from planer_core import ModelError as ModelError
from planer_core import Net as Net
from planer_core import PlanerError as PlanerError
from planer_core import PluginError as PluginError
from planer_core import UnsupportedError as UnsupportedError
from planer_core import core as core
from planer_core import optimizers_off as optimizers_off
from planer_core import read_net as read_net
from planer_core import register_plugin as register_plugin
from planer_core import use_backend as use_backend

_OWN = [name for name in globals() if name[0] != "_" and name != "TYPE_CHECKING"]
_BASIC = "planer_layers_basic"
_LAZY = {
    "predict": "planer._recipes.predictor",
    "set_recipe": "planer._recipes.options",
    "run_tiled": "planer._tiling",
    "configure": _BASIC,
    "torch2planer": "planer_torch",
    "InferenceSession": "planer.onnxruntime",
    "Detector": "planer_layers_detection",
}

if TYPE_CHECKING:
    from planer._recipes.options import set_recipe as set_recipe
    from planer._recipes.predictor import predict as predict
    from planer._tiling import run_tiled as run_tiled
    from planer.onnxruntime import InferenceSession as InferenceSession
    from planer_layers_basic import *  # noqa: F403
    from planer_layers_detection import Detector as Detector
    from planer_torch import torch2planer as torch2planer

    __version__: str
else:

    def __getattr__(name):
        if name == "__all__":
            return [*_OWN, "predict", "set_recipe", "run_tiled", *_basic_names()]
        if name == "__version__":
            return _importlib.import_module("importlib.metadata").version("planer-core")
        if name in _LAZY:
            return getattr(_plugin(_LAZY[name], name), name)
        if not name.startswith("_") and name in _basic_names():
            return getattr(_plugin(_BASIC, name), name)
        if name[:1].isupper():
            # Probably a layer. `from planer import` would drop the advice from an AttributeError.
            _plugin(_BASIC, name)
        raise AttributeError(f"module 'planer' has no attribute {name!r}")

    def __dir__():
        # Only what is installed: help() and completion get every name that is listed.
        find = _importlib.import_module("importlib.util").find_spec
        return sorted({*__getattr__("__all__"), *(n for n in _LAZY if find(_LAZY[n]))})

    def _plugin(module, wanted):
        try:
            return _importlib.import_module(module)
        except ModuleNotFoundError as error:
            missing = module.replace("_", "-") if error.name == module else error.name
            raise PluginError(f"planer.{wanted} needs a package: install {missing}") from error

    def _basic_names():
        try:
            return _plugin(_BASIC, "layers").__all__
        except PluginError:
            return []
