"""The contract between Planer and its plugins. Users import `planer`."""

from planer_core._backend import Array, Backend, core, namespace, use_backend
from planer_core._converter import Builder, Converter, converter
from planer_core._errors import (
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
from planer_core._graph import Graph, Node, Value
from planer_core._hooks import hookimpl
from planer_core._inputs import check_shape
from planer_core._layer import Footprint, Layer, Shape, parameter
from planer_core._loading import read_net
from planer_core._lowering import Lowered, find_converters, lower
from planer_core._net import Net
from planer_core._pattern import Capture, Match, OneOf, Op, rewrite
from planer_core._registry import register_plugin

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
    "PlanerError",
    "PluginError",
    "Shape",
    "UnsupportedError",
    "Value",
    "check_shape",
    "converter",
    "core",
    "find_converters",
    "hookimpl",
    "lower",
    "namespace",
    "parameter",
    "read_net",
    "register_plugin",
    "rewrite",
    "use_backend",
]
