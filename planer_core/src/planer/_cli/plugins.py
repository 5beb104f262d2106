"""`planer plugins`: what is installed, what each plugin gives, and why any failed to load."""

from __future__ import annotations

import argparse
import json
import sys
import textwrap
from contextlib import redirect_stdout
from typing import Any

from planer_core import PluginError
from planer_core._plugins.registry import READERS, Plugin, join_kind, registry

_HOOKS = {
    "planer_optimize": "a graph pass",
    "planer_read": "a reader",
    "planer_convert": "a reader for `planer convert`",
    "planer_backend": "a backend",
}


def add_parser(subparsers: Any) -> None:
    summary = "list the installed plugins and what they give"
    parser = subparsers.add_parser("plugins", help=summary, description=summary)
    parser.add_argument("--json", action="store_true", help="print a JSON list instead")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    plugins = sorted(registry().plugins, key=lambda p: (p.release[0] or "", p.group, p.name))
    with redirect_stdout(sys.stderr):  # a plugin may print while it is imported
        entries = [_entry(plugin) for plugin in plugins]
    print(json.dumps(entries, indent=2) if arguments.json else _text(entries))
    return 0


def _entry(plugin: Plugin) -> dict[str, Any]:
    distribution, version = plugin.release
    hooks, error = [], None
    try:
        hooks = [hook for hook in _HOOKS if plugin.offers(hook)]
        if plugin.group != READERS:  # several readers may share a suffix
            registry().only(plugin.group, plugin.name)
    except PluginError as failure:
        error = str(failure)
    return {
        "distribution": distribution,
        "version": version,
        "group": plugin.group,
        "name": plugin.name,
        "target": plugin.target,
        "layers": sorted(join_kind(plugin.name, name) for name in plugin.layers),
        "converters": [f"{plugin.name}.{name}" for name in plugin.converters],
        "hooks": hooks,
        "error": error,
    }


def _text(entries: list[dict[str, Any]]) -> str:
    lines, heading = [], None
    for entry in entries:
        release = f"{entry['distribution']} {entry['version']}"
        if release != heading:
            heading = release
            lines.append(release if entry["distribution"] else "registered without packaging")
        lines.append(f"  {entry['group']}: {entry['name']}")
        gives = [
            f"{key} ({len(entry[key])}): {', '.join(entry[key])}"
            for key in ("layers", "converters")
            if entry[key]
        ] + [_HOOKS[hook] for hook in entry["hooks"]]
        if entry["error"]:
            lines.append(f"    FAILED: {entry['error']}")
            continue
        for text in gives or ["nothing"]:
            lines += textwrap.wrap(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 6)
    return "\n".join(lines) or "no plugins are installed"
