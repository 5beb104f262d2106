"""The hooks of the `basic` namespace."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic
from planer_core import Graph, Layer, hookimpl
from planer_layers_basic._engine import optimize
from planer_layers_basic._fusion.devices import optimize_for_device
from planer_layers_basic._fusion.pieces import with_float_products
from planer_layers_basic._fusion.stages import fuse

planer_api = 2
symbolic_sizes = True


@hookimpl
def planer_layers() -> list[type[Layer]]:
    exported = [getattr(planer_layers_basic, name) for name in planer_layers_basic.__all__]
    return [item for item in exported if isinstance(item, type)]


@hookimpl
def planer_fuse(graph: Graph, rest: Graph | None) -> Graph:
    return fuse(graph, rest)


@hookimpl
def planer_optimize(graph: Graph, xp: Any, profiling: bool) -> Graph | None:
    graph = with_float_products(graph)
    return optimize(graph, profiling) if xp is np else optimize_for_device(graph)
