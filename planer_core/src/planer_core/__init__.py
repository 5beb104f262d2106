"""The contract between Planer and its plugins. Users import `planer`."""

from planer_core._contract.arrays import Array, Backend, namespace
from planer_core._contract.cache import WeightCache
from planer_core._contract.converter import Converter, converter
from planer_core._contract.deferred import Deferred, Slot
from planer_core._contract.errors import (
    BackendError,
    ConversionError,
    FileError,
    InputError,
    LayerError,
    MissingFileError,
    ModelError,
    PlanerError,
    PluginError,
    UnsupportedError,
)
from planer_core._contract.graph import Graph, Node, Value
from planer_core._contract.hooks import hookimpl
from planer_core._contract.layer import Layer, parameter
from planer_core._contract.pattern import Capture, Match, OneOf, Op, rewrite
from planer_core._contract.pickling import keep_pickles
from planer_core._contract.shapes import Footprint, Shape, check_shape
from planer_core._contract.trees import leaves, map_leaves, named_leaves
from planer_core._files.vector import read_vector
from planer_core._net.net import Net, read_net
from planer_core._plugins.backends import core, use_backend
from planer_core._plugins.extras import lazy_names
from planer_core._plugins.optimizers import optimizers_off
from planer_core._plugins.registry import register_plugin
from planer_core._run.executor import Executor
from planer_core._run.plan import Plan

__getattr__ = lazy_names(__name__)
__all__ = [
    "Array",
    "Backend",
    "BackendError",
    "Capture",
    "ConversionError",
    "Converter",
    "FileError",
    "Footprint",
    "Graph",
    "InputError",
    "Layer",
    "LayerError",
    "Match",
    "MissingFileError",
    "ModelError",
    "Net",
    "Node",
    "OneOf",
    "Op",
    "Plan",
    "PlanerError",
    "PluginError",
    "Shape",
    "UnsupportedError",
    "Value",
    "WeightCache",
    "check_shape",
    "converter",
    "core",
    "hookimpl",
    "keep_pickles",
    "leaves",
    "map_leaves",
    "named_leaves",
    "namespace",
    "optimizers_off",
    "parameter",
    "read_net",
    "read_vector",
    "register_plugin",
    "rewrite",
    "use_backend",
]

# Pickled nets name these three classes, and those of release 0.1.0 name these modules.
_Deferred, _Slot, _Executor = Deferred, Slot, Executor
del Deferred, Slot, Executor
keep_pickles(__name__, ["_deferred", "_executor", "_graph"])
