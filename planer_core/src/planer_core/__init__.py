"""The contract between Planer and its plugins. Users import `planer`."""

from planer_core._contract.arrays import Array, Backend, namespace
from planer_core._contract.cache import WeightCache
from planer_core._contract.converter import Converter, converter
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
from planer_core._contract.layer import Footprint, Layer, Shape, parameter
from planer_core._contract.pattern import Capture, Match, OneOf, Op, rewrite
from planer_core._contract.trees import leaves, map_leaves, named_leaves
from planer_core._convert.builder import Builder
from planer_core._convert.lowering import Lowered, find_converters, lower
from planer_core._files.loading import read_net
from planer_core._files.vector import read_vector
from planer_core._net.net import Net
from planer_core._plugins.backends import core, use_backend
from planer_core._plugins.registry import register_plugin
from planer_core._run.executor import Plan
from planer_core._run.inputs import check_shape

__import__("planer_core._released")

__all__ = [
    "Array",
    "Backend",
    "BackendError",
    "Builder",
    "Capture",
    "ConversionError",
    "Converter",
    "FileError",
    "Footprint",
    "Graph",
    "InputError",
    "Layer",
    "LayerError",
    "Lowered",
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
    "find_converters",
    "hookimpl",
    "leaves",
    "lower",
    "map_leaves",
    "named_leaves",
    "namespace",
    "parameter",
    "read_net",
    "read_vector",
    "register_plugin",
    "rewrite",
    "use_backend",
]
