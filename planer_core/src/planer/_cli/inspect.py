"""`planer inspect`: a model's layers, shapes, parameters and FLOPs."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable
from typing import Any

from planer._cli import _options
from planer_core import Value
from planer_core._reports.network import named_leaves
from planer_core._reports.shapes import sized
from planer_core._reports.summary import summary


def add_parser(subparsers: Any) -> None:
    about = "list a model's layers with their shapes, parameters and FLOPs"
    parser = subparsers.add_parser("inspect", help=about, description=about)
    _options.add_model(parser)
    _options.add_shape(parser, "the input shape to count for")
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    net = _options.open_model(arguments)
    report = summary(net, arguments.shape)
    if not arguments.json:
        print(report)
        return
    graph = sized(net.graph, arguments.shape).graph
    document = {
        "inputs": _described((value.name, value) for value in graph.inputs),
        "outputs": _described(named_leaves(graph.outputs, "output")),
        "parameters": report.parameters,
        "flops": report.flops,
        "layers": [row._asdict() for row in report.layers],
    }
    print(json.dumps(document, indent=2))


def _described(values: Iterable[tuple[str, Value]]) -> list[dict[str, Any]]:
    return [{"name": name, "shape": value.shape} for name, value in values]
