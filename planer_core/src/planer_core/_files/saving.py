"""Turns a net into the text and the vector of a format 1 pair, and checks that nothing is lost."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.deferred import layer_class
from planer_core._contract.errors import FileError, InputError, ModelError, PluginError, describe
from planer_core._contract.graph import Graph, Names
from planer_core._contract.layer import Layer, has_own_load, stored_weights
from planer_core._contract.trees import contains
from planer_core._contract.weights import stored_size, to_values
from planer_core._files import pair, strict_json
from planer_core._files.format import FORMAT, encode_outputs, read_document
from planer_core._files.rows import Constant, build_layer, flow_rows
from planer_core._files.vector import checksum
from planer_core._plugins.registry import join_kind, registry

_INLINE_VALUES = 16


def save(
    graph: Graph, layers: Mapping[str, Layer], path: str | os.PathLike[str], float16: bool
) -> None:
    if not isinstance(path, (str, os.PathLike)) or os.path.basename(path) in ("", ".", ".."):
        raise InputError(f"a model is saved under a path that ends in its name, not {path!r}")
    path = Path(path)
    json_path = path if path.suffix.lower() == ".json" else path.with_name(f"{path.name}.json")
    document, vector = _describe(graph, layers, float16)
    text = _render(document).encode(errors="backslashreplace")  # as JSON escapes lone surrogates
    try:
        read_document(io.BytesIO(text))  # never replace a model with one that cannot open
        pair.replace_pair(json_path, text, vector)
    except ModelError as error:
        raise ModelError(f"cannot save {json_path}: {error}") from error
    except (OSError, ValueError) as error:
        raise FileError(f"cannot save {json_path}: {describe(error)}") from error


def _describe(
    graph: Graph, listed: Mapping[str, Layer], float16: bool
) -> tuple[dict[str, Any], Array]:
    used = {id(node.layer): (node.name, node.layer) for node in graph.nodes if node.layer}
    order = dict.fromkeys([*map(id, listed.values()), *used])
    layers = dict(used[key] for key in order if key in used)
    names = Names()
    for name in layers:
        names.claim(name)
    flow: list[list[Any]] = []
    for value in dict.fromkeys([*(v for n in graph.nodes for v in n.inputs), *graph.results]):
        if value.constant is not None:
            name = names.claim(value.name)
            layers[name] = _constant_row(value.constant)
            flow.append([[], [name], value.name])
    requires: dict[str, Any] = {}
    kinds = {cls: _kind(cls, requires) for cls in dict.fromkeys(map(layer_class, layers.values()))}
    rows = [[name, kinds[layer_class(x)], _arguments(name, x)] for name, x in layers.items()]
    vector, spans = _pack(layers, float16)
    document = {
        "format": FORMAT,
        "requires": requires,
        "inputs": [
            {"name": v.name, "dtype": np.dtype(v.dtype).name, "shape": strict_json.encode(v.shape)}
            for v in graph.inputs
        ],
        "outputs": encode_outputs(graph.outputs),
        "weights": {
            "count": len(vector),
            "dtype": vector.dtype.name,
            "checksum": checksum(vector),
            "layers": spans,
        },
        "layers": rows,
        "flow": flow + flow_rows(graph),
    }
    return document, vector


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


def _arguments(name: str, layer: Layer) -> Any:
    """The row's arguments, once they have been shown to rebuild the layer as it is now."""
    try:
        given = layer.para()
        given = list(given) if isinstance(given, tuple) else given
        # Plain lists read best, but a layer that holds on to a tuple must get a tuple back.
        with suppress(Exception):
            arguments = strict_json.encode(given) or None
            if _tuple_count(_rebuilt(layer, arguments)) == _tuple_count(layer):
                return arguments
        arguments = strict_json.encode(given, keep_tuples=True) or None
        _rebuilt(layer, arguments)
    except Exception as error:
        raise ModelError(f"cannot save layer {name!r}: {describe(error)}") from error
    return arguments


def _rebuilt(layer: Layer, arguments: Any) -> Layer:
    twin = build_layer(layer_class(layer), strict_json.decode_arguments(arguments))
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
    return not (first is None or isinstance(first, str)) or first == second


def _pack(layers: Mapping[str, Layer], float16: bool) -> tuple[Array, dict[str, list[list[int]]]]:
    """The flat vector, and where each layer's weights are. Shared memory is stored once."""
    placed: dict[Any, tuple[str, int, Array]] = {}
    spans: dict[str, list[list[int]]] = {}
    count = 0
    for name, layer in layers.items():
        for array in stored_weights(layer):
            size = stored_size(array)
            address = array.ctypes.data if array.flags.c_contiguous else id(array)
            key = address, size, array.dtype
            if key not in placed:
                placed[key] = name, count, array
                count += size
            spans.setdefault(name, []).append([placed[key][1], size])
    vector = np.empty(count, "<f2" if float16 else "<f4")
    for name, start, array in placed.values():
        values = to_values(array)
        stored = vector[start : start + len(values)]
        with np.errstate(all="ignore"):
            stored[:] = values
        if float16 and (np.isinf(stored) & np.isfinite(values)).any():
            raise ModelError(f"layer {name!r} has weights that overflow float16: save as float32")
    return vector, spans


def _render(document: dict[str, Any]) -> str:
    """One row a line, so that the file reads and diffs well."""
    line = strict_json.line

    def block(opening: str, rows: list[str], closing: str) -> str:
        return opening + ",".join(f"\n    {row}" for row in rows) + f"\n  {closing}"

    shown = {key: line(item) for key, item in document.items()}
    for key in "inputs", "layers", "flow":
        shown[key] = block("[", [line(row) for row in document[key]], "]")
    opening = line({**document["weights"], "layers": {}}).removesuffix("}}")
    spans = [f"{line(name)}: {line(at)}" for name, at in document["weights"]["layers"].items()]
    shown["weights"] = block(opening, spans, "}}")
    return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in shown.items()) + "\n}\n"
