"""How shapes, arguments and tables are written."""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from planer_core.tools import printable


def elided(text: str, length: int) -> str:
    """The text without its middle: the ends of a module path say most."""
    if len(text) <= length:
        return text
    front = (length - 1) // 3
    return f"{text[:front]}…{text[front + 1 - length :]}"


def shapes_text(shapes: Sequence[Sequence[int | None] | None], times: str = "x") -> str:
    def one(shape: Sequence[int | None] | None) -> str:
        if shape is None:
            return "?"
        return times.join("?" if size is None else str(size) for size in shape) or "scalar"

    return ", ".join(map(one, shapes))


def argument_texts(
    arguments: Any, defaults: Mapping[str, Any], times: str = "x", arrow: str = "->"
) -> list[str]:
    """The arguments without their defaults. `in_size=3, out_size=8` becomes `3->8`."""
    if not isinstance(arguments, dict):
        given = arguments if isinstance(arguments, (tuple, list)) else [arguments]
        return [_literal(value, times) for value in given if arguments is not None]
    texts = {}
    for name, value in arguments.items():
        default = defaults.get(name)
        if type(default) is not int or _repeated(value) != default:
            texts[name] = f"{printable(str(name))}={_literal(value, times)}"
        if (start := re.sub("^out_", "in_", str(name))) != name and start in texts:
            texts[start] = f"{_literal(arguments[start], times)}{arrow}{_literal(value, times)}"
            texts.pop(name, None)
    return list(texts.values())


def _repeated(value: Any) -> int | None:
    """The one integer that a list, perhaps of pairs, holds throughout."""
    if not isinstance(value, (tuple, list)):
        return None
    items = [leaf for item in value for leaf in (item if type(item) in (tuple, list) else [item])]
    same = len(items) > 1 and all(type(item) is int and item == items[0] for item in items)
    return items[0] if same else None


def _literal(value: Any, times: str) -> str:
    if (size := _repeated(value)) is not None and size >= 0:
        flat = type(value[0]) is int
        return times.join([str(size)] * len(value)) if flat else str(size)
    if isinstance(value, (tuple, list)):
        return f"({', '.join(_literal(item, times) for item in value)})"
    return printable(f"{value:.4g}" if isinstance(value, float) else str(value))


def _columns(text: str) -> int:
    """How many cells of a terminal the text takes."""
    seen = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in seen)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: int) -> str:
    """Aligned columns under a header. The last `numeric` are set to the right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_columns, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])

    def padded(position: int, cell: str) -> str:
        space = " " * (widths[position] - _columns(cell))
        return space + cell if position >= len(widths) - numeric else cell + space

    return "\n".join("  ".join(padded(*item) for item in enumerate(row)).rstrip() for row in cells)


class Report(str):
    """A table that shows as itself at a prompt or in a notebook."""

    def __str__(self) -> str:
        # On Windows, a pipe has a legacy encoding, in which `print` would fail on other scripts.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return self.encode(encoding, "backslashreplace").decode(encoding)

    def __repr__(self) -> str:
        return str(self)
