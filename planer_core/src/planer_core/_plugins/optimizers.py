"""Calls the passes that may only cost speed when they fail, and switches optimizers off."""

from __future__ import annotations

import os
import warnings
from contextvars import ContextVar
from typing import Any

from planer_core._contract.errors import InputError, PluginError, describe
from planer_core._contract.graph import Graph
from planer_core._plugins.registry import Plugin

_off: tuple[str, ...] = ()
plan_notes: ContextVar[list[str] | None] = ContextVar("planer_notes", default=None)


def optimizers_off(*names: str) -> tuple[str, ...]:
    """Plan without the optimizers of these names from now on, and return those named before.

    Without names, all are on again, except those in the variable PLANER_OPTIMIZERS_OFF.
    """
    global _off
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"optimizers_off takes names, such as 'native', and got {names!r}")
    previous, _off = _off, names
    return previous


def switched_off(failed: frozenset[str] = frozenset()) -> frozenset[str]:
    listed = os.environ.get("PLANER_OPTIMIZERS_OFF")
    return failed.union(_off, listed.replace(",", " ").split() if listed else ())


def explain(reason: str) -> None:
    """Tell the reader of the printed plan why something is not as fast as it might be."""
    if (notes := plan_notes.get()) is not None:
        notes.append(reason)


def step_aside(reason: str) -> None:
    """The same, for a fast path that should have worked. With PLANER_STRICT=1 it is an error."""
    if os.environ.get("PLANER_STRICT") == "1":
        raise PluginError(f"{reason}, and PLANER_STRICT forbids going on without it")
    explain(reason)


def give_up_on(plugin: Plugin, problem: str) -> None:
    """Step aside, and warn the first time."""
    step_aside(problem)
    if not plugin.warned:
        plugin.warned = True
        message = PluginError(f"{problem}. Planer goes on without it, which may be slower")
        warnings.warn(str(message), RuntimeWarning, stacklevel=2)


def loads(plugin: Plugin) -> bool:
    try:
        plugin.load()
    except PluginError as error:
        give_up_on(plugin, str(error))
        return False
    return True


def optional_pass(plugin: Plugin, hook: str, graph: Graph, **arguments: Any) -> Graph:
    """The graph after a plugin's pass, or as it was if that fails."""
    try:
        changed = plugin.call(hook, graph=graph, **arguments)
        return graph if changed is None or changed is graph else _checked(changed, graph)
    except Exception as error:
        give_up_on(plugin, f"{plugin.label} failed to plan: {describe(error)}")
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
