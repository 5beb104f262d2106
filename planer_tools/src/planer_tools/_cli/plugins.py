"""`planer plugins`: what is installed, what each plugin provides, and why any failed to load."""

import argparse
import itertools
import json
import sys
import textwrap
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from planer_core import InputError
from planer_core.tools import printable
from planer_tools.plugins import list_plugins

_HOOKS = {
    "planer_fuse": "fusion",
    "planer_optimize": "a graph pass",
    "planer_read": "reads .{}",
    "planer_convert": "converts .{}",
    "planer_backend": "the backend {}",
    "planer_source": "the source {}:",
    "planer_format": ".{} files",
    "planer_task": "the task {}",
}
_LISTS = ("layers", "converters")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="list the contents of this plugin or distribution")
    add("-v", "--verbose", action="store_true", help="list the contents of every plugin")
    add("--json", action="store_true", help="print a JSON list, with the contents")


def run(arguments: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr):  # a plugin may print while it is imported
        entries = list_plugins()
    if name := arguments.name:
        entries = [
            e for e in entries if _plain(name) in map(_plain, (e["name"], e["distribution"]))
        ]
        if not entries:
            raise InputError(f"no plugin is named {name!r}: `planer plugins` lists them")
    text = "\n".join(map(printable, _lines(entries, arguments.verbose or bool(name))))
    print(json.dumps(entries, indent=2) if arguments.json else text or "no plugins are installed")


def _plain(name: str | None) -> str:
    return (name or "").lower().replace("_", "-")


def _lines(entries: list[dict[str, Any]], with_contents: bool) -> Iterator[str]:
    for (name, version), group in itertools.groupby(
        entries, lambda e: (e["distribution"], e["version"])
    ):
        members = list(group)
        yield f"{name} {version}" if name else "registered without packaging"
        if parts := [part for entry in members if not entry["error"] for part in _provided(entry)]:
            yield f"  {', '.join(parts)}"
        for entry in members:
            if entry["error"]:
                yield f"  FAILED ({entry['group']}): {entry['error']}"
            for key in _LISTS if with_contents and not entry["error"] else ():
                if entry[key]:
                    text = f"{key} ({len(entry[key])}): {', '.join(entry[key])}"
                    yield from textwrap.wrap(
                        text, 100, initial_indent="  ", subsequent_indent="    "
                    )


def _provided(entry: dict[str, Any]) -> list[str]:
    source = {"planer.converters": "PyTorch ", "planer.onnx": "ONNX "}.get(entry["group"], "")
    counts = {key: len(entry[key]) for key in _LISTS if entry[key]}
    parts = [f"{n} {source}{key if n > 1 else key[:-1]}" for key, n in counts.items()]
    if entry["group"] == "planer.optimizers":
        return [f"the optimizer {entry['name']}{' (switched off)' * entry['off']}"]
    return parts + [_HOOKS[hook].format(entry["name"]) for hook in entry["hooks"]]
