"""The contract between Planer and its plugins. Users import `planer`."""

from planer_core._contract.arrays import Array, Backend, core, namespace, use_backend
from planer_core._contract.converter import Builder, Converter, converter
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
from planer_core._convert.lowering import Lowered, find_converters, lower
from planer_core._files.loading import read_net
from planer_core._net.net import Net
from planer_core._plugins.registry import register_plugin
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
