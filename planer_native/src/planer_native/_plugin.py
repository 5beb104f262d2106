"""The hook of the `native` optimizer."""

from __future__ import annotations

from typing import Any

import numpy as np

from planer_core import Graph, hookimpl
from planer_layers_basic.fused import FusedInteger
from planer_native._runs import with_native_runs
from planer_native._self_test import check_integers, check_library

planer_api = 2
symbolic_sizes = True


@hookimpl
def planer_optimize(graph: Graph, xp: Any, profiling: bool) -> Graph | None:
    if xp is not np:
        return None
    check_library()
    if any(type(n.layer) is FusedInteger or getattr(n.layer, "bits", 0) for n in graph.nodes):
        check_integers()
    return with_native_runs(graph, each_alone=profiling)
