"""What programs built on Planer need beyond the plugin contract. All it imports is on offer."""

# ruff: noqa: F401

import os
from pathlib import Path
from typing import Any

from planer_core._contract.arithmetic import Arithmetic
from planer_core._contract.deferred import (
    WEIGHTS,
    Deferred,
    Slot,
    assign_weights,
    default_arguments,
)
from planer_core._contract.errors import closest, describe, did_you_mean, printable
from planer_core._contract.graph import CONVERTING, Names, inner_graphs, nested_nodes
from planer_core._contract.layer import LAST_EDIT, Recorder, apply, has_own_load, stored_weights
from planer_core._contract.pattern import pattern_ops, pattern_size, unhandled_arguments
from planer_core._contract.shapes import shape_problem
from planer_core._contract.trees import contains
from planer_core._contract.weights import HALVES, LARGE, as_float32, as_halves, frozen
from planer_core._files.format import saved_files, weights_path
from planer_core._files.loading import OWN_KINDS, find, kind_of, offer
from planer_core._files.strict_json import parse
from planer_core._net.net import Net, read_net
from planer_core._plugins.backends import current
from planer_core._plugins.extras import lazy_names, require
from planer_core._plugins.optimizers import explain, step_aside, switched_off
from planer_core._plugins.registry import (
    CONVERTERS,
    LAYERS,
    OPTIMIZERS,
    READERS,
    Plugin,
    join_kind,
    registry,
    replaced_registry,
)
from planer_core._run.arguments import arrays_in, in_order, listed_names, unpacked
from planer_core._run.executor import Executor, run_on_backend
from planer_core._run.specializing import evaluate, specialize

__getattr__ = lazy_names(__name__)


def model_files(source: str | os.PathLike[str], weights: Any = None) -> list[Path]:
    """The file that `read_net(source, weights)` opens, then the one that may hold its weights."""
    path = find(source)
    beside = weights_path(path) if kind_of(path) == "json" else path
    return [path, beside if weights is None else Path(weights)]


def parse_json(data: bytes) -> Any:
    """JSON from a file that anyone may have written. Too deep a nesting is a ModelError."""
    return parse(data)[0]


def read_trusted(source: str | os.PathLike[str], **options: Any) -> Net:
    """Like `read_net`, but it also opens files that can run code, as `planer convert` does."""
    path = find(source)
    if kind_of(path) in OWN_KINDS:
        return read_net(path, **options)
    return Net.from_graph(offer(path, ("planer_convert", "planer_read"), options))
