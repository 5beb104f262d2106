"""Lets `planer convert` open `.pt` and `.pt2` files. They can run code, so `read_net` does not."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import planer_torch
from planer_core import Graph, InputError, hookimpl

_OPTIONS = ("example", "frontend", "verify", "disable")


@hookimpl
def planer_convert(path: Path, options: Mapping[str, Any]) -> Graph:
    given = {name: option for name, option in options.items() if option is not None}
    if unknown := sorted(given.keys() - _OPTIONS):
        raise InputError(f"a PyTorch file takes no option {unknown[0]!r}")
    return planer_torch.torch2planer(path, None, **given).graph
