"""What the two layouts of the original Planer have in common."""

from __future__ import annotations

import reprlib
from typing import Any

from planer_core import ModelError


def rows_of(document: dict[str, Any], key: str) -> list[list[Any]]:
    """An entry of the JSON document, whose rows all have three parts."""
    rows = document[key]
    if not isinstance(rows, list) or (not rows and key == "flow"):
        raise ModelError(f"its {key!r} entry is not a list of rows")
    for row in rows:
        if not isinstance(row, list) or len(row) != 3:
            raise ModelError(f"a row of {key!r} has three parts, unlike {reprlib.repr(row)}")
    return rows


def names_in(part: Any) -> list[str]:
    """One part of a flow row, which is a name or a list of names."""
    names = part if isinstance(part, list) else [part]
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"a flow row holds names, not {reprlib.repr(part)}")
    return names
