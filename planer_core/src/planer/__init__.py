"""Planer: neural-network inference in plain NumPy.

Layers and converters come from plugins, which are imported when one of their names is first used.
"""

import importlib as _importlib
from typing import TYPE_CHECKING
from typing import Any as _Any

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
_GRAPHS = f"{_BASIC}.graphs"
_LAZY = {
    "configure": _BASIC,
    "predict": "planer_tools",
    "quantize": "planer_tools",
    "set_recipe": "planer_tools",
    "read_image": "planer_tools",
    "write_image": "planer_tools",
    "run_tiled": "planer_tools",
    "generate": "planer_text",
    "InferenceSession": "planer_tools.onnxruntime",
    "torch2planer": "planer_torch",
    "Detector": "planer_layers_detection",
    # Those of `Net`, and of other modules.
    "Net.profile": "planer_tools",
    "Net.show": "planer_tools",
    "Net.summary": "planer_tools",
    "Net.to_networkx": "planer_tools",
    "__main__.main": "planer_tools._cli",
    "onnxruntime.alias": "planer_tools.onnxruntime._aliases",
    "planer_core.testing.check_format": "planer_tools.testing",
    "planer_core.testing.check_layer": "planer_tools.testing",
    "planer_core.testing.check_source": "planer_tools.testing",
    "planer_core.testing.check_task": "planer_tools.testing",
    "planer_core.Builder": _GRAPHS,
    "planer_core.Lowered": _GRAPHS,
    "planer_core.find_converters": _GRAPHS,
    "planer_core.lower": _GRAPHS,
    "planer_core.tools.list_plugins": "planer_tools.plugins",
    "planer_core.tools.padded_sides": _GRAPHS,
    "planer_core.tools.replacing": "planer_tools._replacing",
    "planer_core.tools.signature": _GRAPHS,
    "planer_core.tools.with_shapes": _GRAPHS,
    # The readers of model files, for saying what to install.
    **dict.fromkeys((".json", ".pla"), _BASIC),
    **dict.fromkeys((".pt", ".pt2"), "planer_torch"),
    **dict.fromkeys((".yaml", ".yml", ".zip"), "planer_bioimageio"),
    ".cfg": "planer_layers_detection",
    ".onnx": "planer_onnx",
}


def _lazy(name: str) -> _Any:
    """What a name of the table, or a basic layer's name, stands for."""
    module = _LAZY.get(name, _BASIC)
    try:
        return getattr(_importlib.import_module(module), name.rpartition(".")[2])
    except ModuleNotFoundError as error:
        ours = error.name == module.partition(".")[0]
        missing = str(error.name).replace("_", "-") if ours else error.name
        wanted = name.removesuffix(".alias").replace("__main__.main", "__main__")
        wanted = wanted if wanted.startswith("planer_") else f"planer.{wanted}"
        raise PluginError(f"{wanted} needs a package: install {missing}") from error


if TYPE_CHECKING:
    from planer_layers_basic import *  # noqa: F403
    from planer_layers_detection import Detector as Detector
    from planer_text import generate as generate
    from planer_tools import predict as predict
    from planer_tools import quantize as quantize
    from planer_tools import read_image as read_image
    from planer_tools import run_tiled as run_tiled
    from planer_tools import set_recipe as set_recipe
    from planer_tools import write_image as write_image
    from planer_tools.onnxruntime import InferenceSession as InferenceSession
    from planer_torch import torch2planer as torch2planer

    __version__: str
else:

    def __getattr__(name):
        if name == "__all__":
            return [*_OWN, *_installed("planer_tools"), *_basic_names()]
        if name == "__version__":
            return _importlib.import_module("importlib.metadata").version("planer-core")
        if name in _LAZY or (not name.startswith("_") and name in _basic_names()):
            return _lazy(name)
        if name[:1].isupper() and not _basic_names():
            # Probably a layer. `from planer import` would drop the advice from an AttributeError.
            return _lazy(name)
        raise AttributeError(f"module 'planer' has no attribute {name!r}")

    def __dir__():
        # Only what is installed: help() and completion get every name that is listed.
        return sorted({*__getattr__("__all__"), *_installed(*_LAZY.values())})

    def _installed(*modules):
        find = _importlib.import_module("importlib.util").find_spec
        names = [name for name in _LAZY if "." not in name and _LAZY[name] in modules]
        return [name for name in names if find(_LAZY[name].partition(".")[0])]

    def _basic_names():
        try:
            return _lazy("__all__")
        except PluginError:
            return []
