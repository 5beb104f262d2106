"""Writes the lists in docs/pytorch-ops.md from the installed converters."""

from __future__ import annotations

import inspect
import textwrap
from pathlib import Path

from planer_layers_basic.graphs import find_converters

PAGE = Path(__file__).resolve().parents[1] / "docs" / "pytorch-ops.md"
MARKER = "<!-- benchmarks/zoo_ops.py writes the rest of this page -->"


def lists() -> str:
    """The idioms, and the ops under the title of the module that converts them."""
    idioms: list[str] = []
    families: dict[str, set[str]] = {}
    for name, rule in find_converters()[0].items():
        if not name.startswith("basic."):
            continue
        ops = [target for target in rule.targets if isinstance(target, str)]
        if ops:
            title = inspect.getdoc(inspect.getmodule(rule.function)) or ""
            names = (op.removeprefix("aten::") for op in ops if op.startswith("aten::"))
            families.setdefault(title.splitlines()[0].rstrip("."), set()).update(names)
        elif formula := inspect.getdoc(rule.function):  # the page itself lists the activations
            idioms.append(f"| `{name}` | {formula} |")
    lines = ["## Other idioms", "", "| Rule | Becomes one layer |", "|---|---|", *idioms]
    lines += ["", "## Ops", "", f"{len(set().union(*families.values()))} ops of `aten`."]
    for title, names in families.items():
        ordered = sorted(names, key=lambda name: (name.strip("_"), name))
        lines += ["", f"### {title}", "", textwrap.fill(", ".join(f"`{n}`" for n in ordered), 100)]
    return "\n".join(lines)


def page() -> str:
    """The page as it should be."""
    return f"{PAGE.read_text().partition(MARKER)[0]}{MARKER}\n\n{lists()}\n"


if __name__ == "__main__":
    PAGE.write_text(page())
