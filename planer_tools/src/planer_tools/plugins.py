"""Describes the installed plugins."""

from typing import Any

from planer_core import PluginError
from planer_core.tools import OPTIMIZERS, READERS, Plugin, join_kind, registry, switched_off

_HOOKS = ("planer_fuse", "planer_optimize", "planer_read", "planer_convert", "planer_backend")
_USES = "planer_source", "planer_format", "planer_task"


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
