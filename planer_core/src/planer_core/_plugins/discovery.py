"""Reads the entry points of the installed distributions.

Importing `importlib.metadata` takes longer than loading a small model, so it serves only where
distributions may be anywhere but in plain folders.
"""

import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.machinery import PathFinder

_Reader = Callable[[str], str | None]
_ENTRY = re.compile(r"(?m)^[ \t]*([^\s#=][^=\n]*?)[ \t]*=[ \t]*(\S+(?:[ \t]*:[ \t]*\S+)?)")


def entry_points() -> Iterator[tuple[str, str, str, tuple[str, str]]]:
    """The group, name and target of each of Planer's, and its distribution's name and version."""
    seen: set[str] = set()
    for read in _distributions():
        try:
            if "planer." not in (text := read("entry_points.txt") or ""):
                continue
            details = read("METADATA") or read("PKG-INFO") or ""
            name, version = (
                re.findall(rf"(?im)^{key}: *(\S+)", details)[0] for key in ("name", "version")
            )
        except Exception:  # one package's damaged metadata must not hide the others
            continue
        # The same distribution can be on the path twice; the first one is the one imported.
        if (project := re.sub(r"[-_.]+", "-", name).lower()) not in seen:
            seen.add(project)
            _, *sections = re.split(r"(?m)^\s*\[(.*)\]", text)
            for group, lines in zip(sections[::2], sections[1::2], strict=True):
                for entry in _ENTRY.findall(lines) if group.startswith("planer.") else ():
                    yield group, entry[0], "".join(entry[1].split()), (name, version)


def _distributions() -> list[_Reader]:
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    places = [os.fspath(place) or "." for place in sys.path]
    if finders != [PathFinder] or any(os.path.isfile(p) or p.endswith(".egg") for p in places):
        return [d.read_text for d in importlib.import_module("importlib.metadata").distributions()]
    return [
        partial(_read, os.path.join(place, name))
        for place in places
        if os.path.isdir(place) and os.access(place, os.R_OK)
        for name in os.listdir(place)
        if name.lower().endswith((".dist-info", ".egg-info"))
    ]


def _read(folder: str, name: str) -> str | None:
    if not os.path.isfile(path := f"{folder}/{name}"):
        return None
    with open(path, encoding="utf-8") as file:
        return file.read()
