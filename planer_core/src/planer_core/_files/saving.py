"""Turns a net into the text and the vector of a pair, and checks that nothing is lost."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.deferred import layer_class
from planer_core._contract.errors import FileError, InputError, ModelError, PluginError, describe
from planer_core._contract.graph import Graph, Names, Value
from planer_core._contract.layer import Layer, has_own_load
from planer_core._contract.trees import contains, map_leaves
from planer_core._files import pair, strict_json
from planer_core._files.format import SEQUENCE, encode_outputs, read_document, saved_files
from planer_core._files.packing import pack
from planer_core._files.reading import build_model
from planer_core._files.rows import Constant, all_layers, build_layer, flow_rows, with_unique_names
from planer_core._files.strict_json import GraphName
from planer_core._files.vector import checksum
from planer_core._plugins.extras import basic_graphs
from planer_core._plugins.registry import join_kind, registry

_INLINE_VALUES = 16


def save(
    graph: Graph,
    layers: Mapping[str, Layer],
    path: str | os.PathLike[str],
    float16: bool,
    int8: bool,
    check: Callable[[Graph], float | None] | None,
) -> float | None:
    """Write the oldest format that holds the model.

    `check` first sees the graph that the file would give. Its answer is returned.
    """
    if not isinstance(path, (str, os.PathLike)) or os.path.basename(path) in ("", ".", ".."):
        raise InputError(f"a model is saved under a path that ends in its name, not {path!r}")
    named = os.path.basename(path)
    path, *beside = saved_files(path)
    document, vector = _Writer(graph, layers, float16, int8).describe()
    has_sequences = any(item["dtype"] == SEQUENCE for item in document["inputs"])
    is_new = document["graphs"] or vector.dtype == np.uint8 or has_sequences
    if is_new or (graph.meta and basic_graphs().needs_meta(graph)):
        spans = document["weights"]["layers"].values()
        document["format"] = 3 if any("bfloat16" in span for own in spans for span in own) else 2
    else:
        document["meta"] = {}
    text = _render(document).encode(errors="backslashreplace")  # as JSON escapes lone surrogates
    try:
        read_document(io.BytesIO(text))  # never replace a model with one that cannot open
        if beside:
            pair.check_replaceable(path, json_is_named=named == path.name)
        found = check(_read_back(text, vector)) if check else None
        (pair.replace_pair if beside else pair.replace_archive)(path, text, vector)
    except ModelError as error:
        raise ModelError(f"cannot save {path}: {error}") from error
    except InputError:  # the example's fault
        raise
    except (OSError, ValueError) as error:
        raise FileError(f"cannot save {path}: {describe(error)}") from error
    return found


def _read_back(text: bytes, vector: Array) -> Graph:
    vector.flags.writeable = False
    return build_model(strict_json.parse(text)[0], lambda: vector).graph


class _Writer:
    """Collects the rows of a graph, and of the graphs that its layers hold."""

    def __init__(
        self, graph: Graph, listed: Mapping[str, Layer], float16: bool, int8: bool
    ) -> None:
        self.graph, self.float16, self.int8 = graph, float16, int8
        self.used = all_layers(graph)
        self.named = {id(layer): name for name, layer in self.used.items()}
        self.names = Names()
        for name in self.used:
            self.names.claim(name)
        order = dict.fromkeys([*map(id, listed.values()), *self.named])
        self.order = [self.named[key] for key in order if key in self.named]
        self.layers: dict[str, Layer] = {}
        self.rows: list[list[Any]] = []
        self.graphs: dict[str, Any] = {}
        self.requires: dict[str, Any] = {}
        self.kinds: dict[type[Layer], str] = {}
        self.tables: set[str] = set()

    def describe(self) -> tuple[dict[str, Any], Array]:
        for name in self.order:
            self.add_layer(name, self.used[name])
        flow = self.flow(self.graph)
        vector, spans = pack(self.layers, self.float16, self.int8, self.tables)
        document = {
            "format": 1,
            "requires": self.requires,
            "meta": self.graph.meta,
            "inputs": [_input(value) for value in self.graph.inputs],
            "outputs": encode_outputs(self.graph.outputs),
            "weights": {
                "count": len(vector),
                "dtype": vector.dtype.name,
                "checksum": checksum(vector),
                "layers": {
                    name: [span if span.form else span[:2] for span in own]
                    for name, own in spans.items()
                },
            },
            "layers": self.rows,
            "graphs": self.graphs,
            "flow": flow,
        }
        return document, vector

    def add_layer(self, name: str, layer: Layer) -> None:
        """Add its row, after those that its graphs use."""
        if name in self.layers:
            return
        cls = layer_class(layer)
        if cls not in self.kinds:
            self.kinds[cls] = _kind(cls, self.requires)
        held: dict[GraphName, Graph] = {}

        def add_graph(graph: Graph) -> GraphName:
            label = GraphName(self.names.claim(f"{name}.graph"))
            held[label], graph = graph, with_unique_names(graph, self.named)
            for node in graph.nodes:
                self.add_layer(node.name, self.used[node.name])
            self.graphs[label.name] = {
                "inputs": [value.name for value in graph.inputs],
                "outputs": encode_outputs(graph.outputs),
                "flow": self.flow(graph),
            }
            return label

        try:
            arguments = _arguments(layer, map_leaves(layer.para(), Graph, add_graph), held)
        except Exception as error:
            raise ModelError(f"cannot save layer {name!r}: {describe(error)}") from error
        self.layers[name] = layer
        self.rows.append([name, self.kinds[cls], arguments])

    def flow(self, graph: Graph) -> list[list[Any]]:
        """The graph's flow rows, with one first for each of its constants."""
        rows: list[list[Any]] = []
        for value in dict.fromkeys([*(v for n in graph.nodes for v in n.inputs), *graph.results]):
            if value.constant is not None:
                name = self.names.claim(value.name)
                self.add_layer(name, _constant_row(value.constant))
                if (self.float16 or self.int8) and not basic_graphs().is_weight(graph, value):
                    self.tables.add(name)
                rows.append([[], [name], value.name])
        return rows + flow_rows(graph)


def _input(value: Value) -> dict[str, Any]:
    dtype = SEQUENCE if value.dtype == object else np.dtype(value.dtype).name
    return {"name": value.name, "dtype": dtype, "shape": strict_json.encode(value.shape)}


def _constant_row(array: Array) -> Layer:
    if array.size <= _INLINE_VALUES and all(map(_survives_any_tool, array.reshape(-1).tolist())):
        return Constant(array.dtype.name, array.shape, array.reshape(-1).tolist())
    layer = Constant(array.dtype.name, array.shape)
    layer.array = array
    return layer


def _survives_any_tool(number: Any) -> bool:
    """Tools that reformat JSON round large integers, and drop the sign of zero."""
    return abs(number) <= 2**53 if isinstance(number, int) else repr(number) != "-0.0"


def _kind(cls: type[Layer], requires: dict[str, Any]) -> str:
    if cls is Constant:
        return cls.name
    plugin = registry().provider(cls, thorough=True)
    if plugin is None:
        raise PluginError(
            f"cannot save the layer class {cls.__name__}: no plugin offers it. Install its "
            f"package, or call planer.register_plugin('mine', [{cls.__name__}])"
        )
    requires[plugin.name] = dict(zip(("distribution", "version"), plugin.release, strict=True))
    return join_kind(plugin.name, cls.name)


def _arguments(layer: Layer, given: Any, graphs: Mapping[GraphName, Graph]) -> Any:
    """The row's arguments, once they have been shown to rebuild the layer as it is now."""
    given = list(given) if isinstance(given, tuple) else given
    # Plain lists read best, but a layer that holds on to a tuple must get a tuple back.
    with suppress(Exception):
        arguments = strict_json.encode(given) or None
        if _tuple_count(_rebuilt(layer, arguments, graphs)) == _tuple_count(layer):
            return arguments
    arguments = strict_json.encode(given, keep_tuples=True) or None
    _rebuilt(layer, arguments, graphs)
    return arguments


def _rebuilt(layer: Layer, arguments: Any, graphs: Mapping[GraphName, Graph]) -> Layer:
    decoded = map_leaves(strict_json.decode_arguments(arguments), GraphName, graphs.__getitem__)
    twin = build_layer(layer_class(layer), decoded)
    if has_own_load(layer) and layer._consumed is not None:
        twin.load(layer._consumed)
    for key, held in vars(layer).items():
        declared = key in layer._parameters and not has_own_load(layer)
        # A private attribute may be a cache, unless the constructor makes an array like it.
        alike = isinstance(held, np.ndarray) and held.shape == getattr(
            vars(twin).get(key), "shape", None
        )
        if not (declared or (key.startswith("_") and not alike) or _kept(held, twin, key)):
            raise ModelError(
                f"its attribute {key!r} does not follow from its arguments and loaded "
                "weights, and would be lost. Build a new layer, or set weights through load()"
            )
    return twin


def _tuple_count(item: Any) -> int:
    if isinstance(item, Layer):
        item = {key: held for key, held in vars(item).items() if key != "_arguments"}
    if not isinstance(item, (dict, list, tuple)):
        return 0
    parts = item.values() if isinstance(item, dict) else item
    return isinstance(item, tuple) + sum(map(_tuple_count, parts))


def _kept(held: Any, twin: Layer, key: str) -> bool:
    if hasattr(twin, key):
        return _equal(held, getattr(twin, key))
    return not contains(held, (np.ndarray, Layer))


def _equal(first: Any, second: Any) -> bool:
    """Whether plain data is the same. Other objects, such as functions, cannot be compared."""
    if isinstance(first, Layer):
        return type(first) is type(second) and all(
            key.startswith("_") or _kept(held, second, key) for key, held in vars(first).items()
        )
    if isinstance(first, dict):
        return (
            isinstance(second, dict)
            and first.keys() == second.keys()
            and all(_equal(item, second[key]) for key, item in first.items())
        )
    if isinstance(first, (list, tuple)):
        alike = isinstance(second, (list, tuple)) and len(first) == len(second)
        return alike and all(map(_equal, first, second))
    if isinstance(first, (np.ndarray, np.number, np.bool_, int, float)):
        inexact = np.asarray(first).dtype.kind == np.asarray(second).dtype.kind == "f"
        return np.array_equal(first, second, equal_nan=inexact)
    return not (first is None or isinstance(first, (str, Graph))) or first == second


def _render(document: dict[str, Any]) -> str:
    """One row a line, so that the file reads and diffs well."""
    line = strict_json.line

    def block(opening: str, rows: list[str], closing: str, indent: str = "  ") -> str:
        return opening + ",".join(f"\n{indent}  {row}" for row in rows) + f"\n{indent}{closing}"

    def entries(items: dict[str, Any], text: Callable[[Any], str] = line) -> list[str]:
        return [f"{line(key)}: {text(item)}" for key, item in items.items()]

    def graph(entry: dict[str, Any]) -> str:
        opening = line({**entry, "flow": []}).removesuffix("]}")
        return block(opening, list(map(line, entry["flow"])), "]}", "    ")

    shown = {key: line(item) for key, item in document.items()}
    for key in "inputs", "layers", "flow":
        shown[key] = block("[", [line(row) for row in document[key]], "]")
    opening = line({**document["weights"], "layers": {}}).removesuffix("}}")
    shown["weights"] = block(opening, entries(document["weights"]["layers"]), "}}")
    for key, text in ("meta", line), ("graphs", graph):
        shown[key] = block("{", entries(document[key], text), "}")
        if not document[key]:
            del shown[key]
    return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in shown.items()) + "\n}\n"
