"""Calls the passes that may only cost speed when they fail, and switches optimizers off."""

from __future__ import annotations

import os
import warnings
from typing import Any

from planer_core._contract.errors import InputError, PluginError, describe
from planer_core._contract.graph import Graph
from planer_core._plugins.registry import Plugin

_off: tuple[str, ...] = ()


def optimizers_off(*names: str) -> tuple[str, ...]:
    """Plan without the optimizers of these names from now on, and return those named before.

    Without names, all are on again, except those in the variable PLANER_OPTIMIZERS_OFF.
    """
    global _off
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"optimizers_off takes names, such as 'native', and got {names!r}")
    previous, _off = _off, names
    return previous


def switched_off() -> frozenset[str]:
    listed = os.environ.get("PLANER_OPTIMIZERS_OFF", "").replace(",", " ")
    return frozenset((*_off, *listed.split()))


def warn_once(plugin: Plugin, problem: str) -> None:
    if not plugin.warned:
        plugin.warned = True
        message = PluginError(f"{problem}. Planer goes on without it, which may be slower")
        warnings.warn(str(message), RuntimeWarning, stacklevel=2)


def optional_pass(plugin: Plugin, hook: str, graph: Graph, **arguments: Any) -> Graph:
    """The graph after a plugin's pass, or as it was if anything about the plugin fails."""
    try:
        plugin.load()
    except PluginError as error:
        warn_once(plugin, str(error))
        return graph
    try:
        changed = plugin.call(hook, graph=graph, **arguments)
        return graph if changed is None or changed is graph else _checked(changed, graph)
    except Exception as error:
        warn_once(plugin, f"{plugin.label} failed to plan: {describe(error)}")
        return graph


def _checked(changed: Any, graph: Graph) -> Graph:
    if not isinstance(changed, Graph):
        raise PluginError(f"it returned a {type(changed).__name__}, not a Graph or None")
    if (len(changed.inputs), len(changed.results)) != (len(graph.inputs), len(graph.results)):
        raise PluginError("its graph has other inputs or outputs than the net")
    changed = changed.pruned()
    known = set(changed.inputs)
    for node in (*changed.nodes, None):
        if node is not None and node.layer is None:
            raise PluginError(f"its node {node.op} has no layer")
        for value in changed.results if node is None else node.inputs:
            if value.constant is None and value not in known:
                raise PluginError(f"its graph uses {value.name!r} before anything computes it")
        known.update(node.outputs if node else ())
    return changed  # type: ignore[no-any-return]
