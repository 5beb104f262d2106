"""Readers for the files of the original Planer, which have no format number."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planer_core import Graph, InputError, MissingFileError, hookimpl
from planer_layers_basic._legacy.v03 import KEYS, read_archive, read_pair
from planer_layers_basic._legacy.v2020 import read_2020


@hookimpl
def planer_read(path: Path, options: Mapping[str, Any]) -> Graph | None:
    if path.suffix.lower() == ".pla":
        if options:
            raise InputError(f"a .pla model takes no option {next(iter(options))!r}")
        return read_archive(path)
    if path.suffix.lower() != ".json":
        return None
    document = json.loads(path.read_bytes())  # the core has checked its size and nesting
    if isinstance(document, dict) and document.keys() == {"layers", "flow"}:
        return read_2020(document, _weights_path(path, options))
    if isinstance(document, dict) and document.keys() >= KEYS:
        return read_pair(document, _weights_path(path, options))
    return None


def _weights_path(path: Path, options: Mapping[str, Any]) -> Path:
    if unknown := sorted(options.keys() - {"weights"}):
        raise InputError(f"a Planer model takes no option {unknown[0]!r}")
    weights = Path(options.get("weights") or path.with_suffix(".npy"))
    if not weights.is_file():
        raise MissingFileError(f"{weights}: no such file")
    return weights
