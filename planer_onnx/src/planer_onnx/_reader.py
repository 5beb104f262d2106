"""The `.onnx` reader: from a file to a graph of layers."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from planer_core import Graph, InputError, Node, UnsupportedError, Value, hookimpl
from planer_layers_basic import Identity
from planer_layers_basic.graphs import find_converters, lower
from planer_onnx._branches import GROUP
from planer_onnx._files import load_model
from planer_onnx._limits import Budget, check_constants
from planer_onnx._metadata import metadata
from planer_onnx._parser import Parser
from planer_onnx._ultralytics import ultralytics_recipe


@hookimpl
def planer_read(path: Path, options: Mapping[str, Any]) -> Graph:
    if unknown := sorted(options.keys() - {"disable", "content", "data_folder"}):
        raise InputError(f"an ONNX model takes no option {unknown[0]!r}")
    content = options.get("content")
    model, size = load_model(path if content is None else bytes(content))
    place = path if content is None else None
    if folder := options.get("data_folder"):  # external data is read as if the model were there
        place = Path(folder, path.name)
    return convert(model, size, place, options.get("disable", ()))


def convert(model: onnx.ModelProto, size: int, model_path: Path | None, disable: Any) -> Graph:
    """The model's graph of layers. One output is a value, and several are a tuple."""
    rules = find_converters(GROUP)[0].values()
    converted = {target for rule in rules for target in rule.targets if isinstance(target, str)}
    parser = Parser(model, Budget(size), model_path, converted, guess=False)
    source = parser.parse()
    try:
        graph = lower(source, GROUP, disable).graph
    except UnsupportedError:
        if not parser.has_open_branch:
            raise
        # A branch that is never taken may be invalid, or may leave the rank of a result unknown.
        parser = Parser(model, Budget(size), model_path, converted, guess=True)
        source = parser.parse()
        graph = lower(source, GROUP, disable).graph
    check_constants(graph, parser.budget)
    for value in (*source.inputs, *source.outputs):
        if foreign := parser.types[value].unsupported:
            raise UnsupportedError(f"{value.name!r} has type {foreign}, which NumPy lacks")
    graph = _with_output_names(graph, [entry.name for entry in model.graph.output])
    graph.meta = metadata(model, [parser.types[value] for value in source.outputs])
    if recipe := ultralytics_recipe(graph):
        graph.meta["recipe"] = recipe
    return graph


def _with_output_names(graph: Graph, names: list[str]) -> Graph:
    """The names go into the saved model, where `InferenceSession` finds them again."""
    nodes, outputs = list(graph.nodes), []
    for name, value in zip(names, graph.outputs, strict=True):
        if value.name != name and (value in outputs or graph.producer(value) is None):
            nodes.append(Node.of(Identity(), [value], [Value()], name))
            value = nodes[-1].outputs[0]
        value.name = name
        outputs.append(value)
    return Graph(graph.inputs, nodes, outputs[0] if len(outputs) == 1 else tuple(outputs))
