"""Builds the model that a document describes, with its weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.errors import ModelError
from planer_core._contract.graph import Graph, Value
from planer_core._contract.layer import Layer
from planer_core._contract.trees import contains
from planer_core._files.format import SEQUENCE, decode_outputs
from planer_core._files.packing import Span, Unpacker, check_cover, check_fit
from planer_core._files.rows import build_layers, connect, read_flow, read_layer_row
from planer_core._files.strict_json import GraphName


class Model(NamedTuple):
    """A graph with unique names, and its layers in the file's order if the file has one."""

    graph: Graph
    layers: dict[str, Layer] | None = None


def build_model(document: dict[str, Any], read_vector: Callable[[], Array]) -> Model:
    """`read_vector` is called only once the layers are known to fit the declared weights."""
    declared, rows, requires = document["weights"], document["layers"], document["requires"]
    spans = {
        name: [Span(int(start), int(length), *form) for start, length, *form in listed]
        for name, listed in declared["layers"].items()
    }
    if unknown := spans.keys() - {row[0] for row in rows}:
        raise ModelError(f"it lists weights for the undefined layer {min(unknown)!r}")
    # A graph takes in its constants when it is connected, so layers that hold one come last.
    plain: list[Any] = []
    holders: list[Any] = []
    for row in rows:
        holds_graph = "graphs" in document and contains(read_layer_row(row)[2], GraphName)
        (holders if holds_graph else plain).append(row)
    layers = build_layers(plain, requires)
    in_bytes = declared["dtype"] == "uint8"
    check_fit(layers, spans, in_bytes)
    check_cover(spans, declared["count"])
    weights = Unpacker(read_vector(), spans)
    weights.fill(layers)

    def connected(entry: dict[str, Any], inputs: list[Value]) -> Graph:
        return connect(layers, read_flow(entry["flow"]), inputs, decode_outputs(entry["outputs"]))

    def inner_graph(name: GraphName) -> Graph:
        entry = document["graphs"][name.name]
        graph = connected(entry, [Value(label) for label in entry["inputs"]])
        for value in graph.inputs:
            value.dtype = None  # it takes whatever its layer gives it
        return graph

    for row in holders:
        holder = build_layers([row], requires, inner_graph)
        check_fit(holder, spans, in_bytes)
        weights.fill(holder)
        layers |= holder
    graph = connected(document, [_input(**item) for item in document["inputs"]])
    graph.meta = document.get("meta", {})
    return Model(graph, {row[0]: layers[row[0]] for row in rows})


def _input(name: str, dtype: Any, shape: Any) -> Value:
    sizes = None if shape is None else tuple(None if n is None else int(n) for n in shape)
    return Value(name, sizes, np.dtype(object if dtype == SEQUENCE else dtype))
