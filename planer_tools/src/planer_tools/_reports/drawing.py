"""Describes a graph's layers to `_drawing`, and shows or saves the diagram."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planer_core import Graph, InputError
from planer_core.tools import default_arguments, printable, require
from planer_layers_basic.graphs import is_assumed, with_shapes
from planer_tools._drawing import Diagram, Node, argument_texts, elided, shapes_text
from planer_tools._replacing import replacing
from planer_tools._reports.nesting import opened, shown_arguments
from planer_tools._reports.network import to_networkx

_TIMES = "\N{MULTIPLICATION SIGN}"
_LONGEST_KIND, _LONGEST_NAME, _LONGEST_SHAPES, _LONGEST_ARGUMENTS = 24, 64, 30, 400


def show(
    graph: Graph, path: str | os.PathLike[str] | None, shapes: Sequence[Sequence[int]] | None
) -> None:
    if path is not None:
        _write(graph, Path(path), shapes)
    elif (ipython := sys.modules.get("IPython")) and hasattr(ipython.get_ipython(), "kernel"):
        display = require("IPython.display", "drawing in a notebook")
        display.display(display.SVG(data=diagram(graph, shapes).to_svg()))
    else:
        require("matplotlib.pyplot", "drawing in a window")
        diagram(graph, shapes).show()


def _write(graph: Graph, path: Path, shapes: Sequence[Sequence[int]] | None) -> None:
    if path.suffix.lower() == ".svg":
        content = diagram(graph, shapes).to_svg().encode()
    elif path.suffix.lower() == ".png":
        require("matplotlib", "drawing a .png file")
        content = diagram(graph, shapes).to_png()
    else:
        raise InputError(f"cannot draw to {path}: the name must end in .svg or .png")
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def diagram(source: Graph, shapes: Sequence[Sequence[int]] | None) -> Diagram:
    graph = with_shapes(source, shapes)
    network = to_networkx(opened(graph))
    nodes = {key: _described(node) for key, node in network.nodes(data=True)}
    note = "The input size is an example." if is_assumed(source, graph, shapes) else ""
    return Diagram(nodes, network.in_edges, note)


def _described(node: dict[str, Any]) -> Node:
    defaults = {} if node["layer"] is None else default_arguments(node["layer"])
    given = {} if node["layer"] is None else shown_arguments(node["layer"])
    arguments = argument_texts(given, defaults, _TIMES, "→")
    arguments += [
        f"{c.item():.4g}" if c.size == 1 else f"constant {shapes_text([c.shape], _TIMES)}"
        for c in node["constants"]
    ]
    is_known = any(shape is not None for shape in node["shapes"])
    shapes = shapes_text(node["shapes"], _TIMES) if is_known else ""
    kind, name = printable(node["kind"]), printable(node["name"])
    call = f"{kind}({elided(', '.join(arguments), _LONGEST_ARGUMENTS)})"
    return Node(
        family=printable(node["family"]),
        kind=elided(kind, _LONGEST_KIND),
        name="" if name == kind else elided(name, _LONGEST_NAME),
        arguments=arguments,
        shapes=elided(shapes, _LONGEST_SHAPES),
        tooltip=f"{name}: {call} {shapes}".strip(),
    )
