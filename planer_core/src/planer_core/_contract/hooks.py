"""Everything a plugin can offer. An implementation may leave out arguments it does not need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pluggy

from planer_core._contract.arrays import Backend
from planer_core._contract.converter import Converter
from planer_core._contract.graph import Graph
from planer_core._contract.layer import Layer
from planer_core._contract.shapes import Shape

PLUGIN_API = 1
"""The newest level that this release offers. A plugin states its need as `planer_api = 1`."""

hookimpl = pluggy.HookimplMarker("planer")
hookspec = pluggy.HookspecMarker("planer")


@hookspec
def planer_layers() -> Sequence[type[Layer]] | None:
    """Group `planer.layers`: the layer classes of this namespace."""


@hookspec
def planer_optimize(
    graph: Graph, shapes: Sequence[Shape], xp: Any, profiling: bool
) -> Graph | None:
    """Group `planer.layers`: a faster graph for these input shapes on array library `xp`.

    When `profiling`, each node will be timed, so costly layers should stay apart.
    """


@hookspec
def planer_converters() -> Sequence[Converter] | None:
    """Group `planer.converters`, or another importer's group: op and pattern converters."""


@hookspec
def planer_read(path: Path, options: Mapping[str, Any]) -> Graph | None:
    """Group `planer.readers`: this file's graph of layers, or None to decline. Runs no code."""


@hookspec
def planer_convert(path: Path, options: Mapping[str, Any]) -> Graph | None:
    """Group `planer.readers`: the same for a file that can run code. `read_net` never calls it."""


@hookspec
def planer_backend() -> Backend | None:
    """Group `planer.backends`: how to use the array library that the entry is named after."""
