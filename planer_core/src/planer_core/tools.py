"""What programs built on Planer, such as the `planer` command, need beyond the plugin contract."""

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
from planer_core._contract.errors import PluginError, closest, describe, printable
from planer_core._contract.graph import CONVERTING, Names, inner_graphs, nested_nodes
from planer_core._contract.layer import Recorder, apply, has_own_load, stored_weights
from planer_core._contract.pattern import pattern_ops, pattern_size, unhandled_arguments
from planer_core._contract.shapes import shape_problem
from planer_core._contract.weights import frozen
from planer_core._files.format import saved_files, weights_path
from planer_core._files.loading import OWN_KINDS, find, kind_of, offer
from planer_core._files.replacing import replacing
from planer_core._files.strict_json import parse
from planer_core._net.net import Net, read_net
from planer_core._plugins.backends import current
from planer_core._plugins.extras import lazy_names, require
from planer_core._plugins.optimizers import switched_off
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
from planer_core._run.executor import Executor, run_on_backend
from planer_core._run.specializing import evaluate, specialize

__getattr__ = lazy_names(__name__)
__all__ = [
    "CONVERTERS",
    "CONVERTING",
    "LAYERS",
    "OPTIMIZERS",
    "WEIGHTS",
    "Arithmetic",
    "Deferred",
    "Executor",
    "Names",
    "Recorder",
    "Slot",
    "apply",
    "assign_weights",
    "closest",
    "current",
    "default_arguments",
    "describe",
    "evaluate",
    "frozen",
    "has_own_load",
    "inner_graphs",
    "list_plugins",
    "model_files",
    "nested_nodes",
    "parse_json",
    "pattern_ops",
    "pattern_size",
    "printable",
    "read_trusted",
    "registry",
    "replaced_registry",
    "replacing",
    "require",
    "run_on_backend",
    "saved_files",
    "shape_problem",
    "specialize",
    "stored_weights",
    "unhandled_arguments",
]

_HOOKS = ("planer_fuse", "planer_optimize", "planer_read", "planer_convert", "planer_backend")
_USES = "planer_source", "planer_format", "planer_task"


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


def list_plugins(*, load: bool = True) -> list[dict[str, Any]]:
    """The entries that `planer plugins --json` prints. `load=False` imports no plugin."""
    plugins = sorted(registry().plugins, key=lambda p: (p.release[0] or "", p.group, p.name))
    return [_entry(plugin, load) for plugin in plugins]


def _entry(plugin: Plugin, load: bool) -> dict[str, Any]:
    hooks, error = [], None
    try:
        hooks = [hook for hook in (*_HOOKS, *_USES) if load and plugin.offers(hook)]
        if load and plugin.group != READERS and plugin.name != "auto":  # several may share these
            registry().only(plugin.group, plugin.name)
    except PluginError as failure:
        error = str(failure)
    return {
        "distribution": plugin.release[0],
        "version": plugin.release[1],
        "group": plugin.group,
        "name": plugin.name,
        "target": plugin.target,
        "layers": sorted(join_kind(plugin.name, name) for name in plugin.layers),
        "converters": [f"{plugin.name}.{name}" for name in plugin.converters],
        "hooks": hooks,
        "off": plugin.group == OPTIMIZERS and plugin.name in switched_off(),
        "error": error,
    }
