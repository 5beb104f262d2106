"""The hooks that a plugin can implement. It may leave out arguments that it does not need."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pluggy

from planer_core._contract.arrays import Backend
from planer_core._contract.converter import Converter
from planer_core._contract.graph import Graph
from planer_core._contract.layer import Layer
from planer_core._contract.shapes import Shape

PLUGIN_API = 2
"""The newest level that this release offers. A plugin states its need as `planer_api = 2`."""

hookimpl = pluggy.HookimplMarker("planer")
hookspec = pluggy.HookspecMarker("planer")


@hookspec
def planer_layers() -> Sequence[type[Layer]] | None:
    """Return the plugin's layer classes. Entry-point group: `planer.layers`.

    Called once, when a model first needs the plugin. Files name each class as `ENTRY.name`, where
    ENTRY is the entry point's name and `name` is the class's attribute.
    """


@hookspec
def planer_fuse(graph: Graph, shapes: Sequence[Sequence[Any]], rest: Graph | None) -> Graph | None:
    """Return a graph with groups of layers fused, or None. Entry-point group: `planer.layers`.

    Called for a net that uses one of the plugin's layers, and not again for each size: a name in
    `shapes` stands for any size above 1. The result must suit any hardware. It needs level 2.

    A plugin that sets `symbolic_sizes = True` gets one segment at a time, whose values have their
    shapes. `rest` is then what follows the segment, and takes its results as inputs.
    """


@hookspec
def planer_optimize(
    graph: Graph, shapes: Sequence[Shape], xp: Any, profiling: bool
) -> Graph | None:
    """Return a faster graph with the same results, or None.

    Called for each new set of input `shapes`, unless the plugin sets `symbolic_sizes = True` and
    takes the sizes of `planer_core.sizes`. `xp` is the array library that will run
    it. When `profiling`, each node will be timed, so costly layers should stay apart. Do not change
    `graph` or its layers: build a new graph.

    In the entry-point group `planer.optimizers`, which needs level 2, it sees every net, after
    fusion, and its failure costs one warning. In `planer.layers` it sees the nets that use one of
    the plugin's layers, before fusion, and its failure is an error.
    """


@hookspec
def planer_converters() -> Sequence[Converter] | None:
    """Return the plugin's `@converter` functions, in the order in which to try them.

    Entry-point group: `planer.converters` for PyTorch, `planer.onnx` for ONNX, or that of another
    importer. Called once, when the first model of that format is converted.
    """


@hookspec
def planer_read(path: Path, options: Mapping[str, Any]) -> Graph | None:
    """Return the graph of layers in a file, or None to leave the file to the next reader.

    Entry-point group: `planer.readers`, with the file suffix as the entry's name. `read_net` calls
    it, with its own keyword arguments as `options`. It must not run any code from the file.
    An ONNX model that was given as bytes comes as the option `content`, and `path` only names it.
    """


@hookspec
def planer_convert(path: Path, options: Mapping[str, Any]) -> Graph | None:
    """Return the graph of layers in a file whose format can run code, or None to decline.

    Entry-point group: `planer.readers`, with the file suffix as the entry's name. `planer convert`
    calls it, and `read_net` never does. `options` holds `example`, `frontend` and `weights`, where
    the user gave them.
    """


@hookspec
def planer_backend() -> Backend | None:
    """Return a `Backend`: an array library, and how to move arrays to its device and back.

    Entry-point group: `planer.backends`, with the library's module name as the entry's name.
    Called when the library is first used. Raise BackendError if there is no device.
    """


@hookspec
def planer_source(name: str, options: Mapping[str, Any], note: Callable[[str], None]) -> Any:
    """Return the net for `planer convert ENTRY:name`, or None. Group: `planer.sources`."""


@hookspec
def planer_task() -> type | None:
    """Return a subclass of `planer_tools.Task`, which has this hook. Group: `planer.tasks`."""


@hookspec
def planer_format() -> Any:
    """Return a `planer_tools.Format`, which has this hook. Group: `planer.formats`, by suffix."""
