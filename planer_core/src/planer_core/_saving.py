"""Writes a model so that, whenever it is interrupted, the path opens as the old or the new one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from planer_core import _format, _loading, _rows, _strict_json, _weights
from planer_core._backend import Array
from planer_core._deferred import layer_class
from planer_core._errors import FileError, ModelError, PlanerError, PluginError, describe
from planer_core._graph import Graph, Names
from planer_core._layer import Layer, has_own_load, stored_weights
from planer_core._registry import join_kind, registry

_INLINE_VALUES = 16


def save(
    graph: Graph, layers: Mapping[str, Layer], path: str | os.PathLike[str], float16: bool
) -> None:
    document, vector = _describe(graph, layers, float16)
    path = Path(path)
    json_path = path if path.suffix.lower() == ".json" else path.with_name(f"{path.name}.json")
    try:
        _replace_pair(json_path, _render(document).encode(), vector)
    except OSError as error:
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
        "format": _format.FORMAT,
        "requires": requires,
        "inputs": [
            {"name": v.name, "dtype": str(v.dtype), "shape": _strict_json.encode(v.shape)}
            for v in graph.inputs
        ],
        "outputs": _format.encode_outputs(graph.outputs),
        "weights": {
            "count": len(vector),
            "dtype": vector.dtype.name,
            "checksum": _format.checksum(vector),
            "layers": spans,
        },
        "layers": rows,
        "flow": flow + _rows.flow_rows(graph),
    }
    return document, vector


def _constant_row(array: Array) -> Layer:
    if array.size <= _INLINE_VALUES:
        return _rows.Constant(array.dtype.name, array.shape, array.reshape(-1).tolist())
    layer = _rows.Constant(array.dtype.name, array.shape)
    layer.array = array
    return layer


def _kind(cls: type[Layer], requires: dict[str, Any]) -> str:
    if cls is _rows.Constant:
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
        arguments = _strict_json.encode(layer.para()) or None
        twin = _rows.build_layer(layer_class(layer), arguments)
        if has_own_load(layer) and layer._consumed is not None:
            twin.load(layer._consumed)
        for key, held in vars(layer).items():
            declared = key in layer._parameters and not has_own_load(layer)
            if not (declared or key.startswith("_") or _equal(held, vars(twin).get(key, held))):
                raise ModelError(
                    f"its attribute {key!r} does not follow from its arguments and loaded "
                    "weights, and would be lost. Build a new layer, or set weights through load()"
                )
    except Exception as error:
        raise ModelError(f"cannot save layer {name!r}: {describe(error)}") from error
    return arguments


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, (np.ndarray, np.generic, int, float)):
        return second is not None and np.array_equal(first, second, equal_nan=True)
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(_equal, first, second))
    return not isinstance(first, str) or first == second


def _pack(layers: Mapping[str, Layer], float16: bool) -> tuple[Array, dict[str, list[list[int]]]]:
    """The flat vector, and where each layer's weights lie. Shared memory is stored once."""
    placed: dict[Any, tuple[str, int, Array]] = {}
    spans: dict[str, list[list[int]]] = {}
    count = 0
    for name, layer in layers.items():
        for array in stored_weights(layer):
            size = _weights.stored_size(array)
            address = array.ctypes.data if array.flags.c_contiguous else id(array)
            key = address, size, array.dtype
            if key not in placed:
                placed[key] = name, count, array
                count += size
            spans.setdefault(name, []).append([placed[key][1], size])
    vector = np.empty(count, "<f2" if float16 else "<f4")
    for name, start, array in placed.values():
        values = _weights.encode(array)
        stored = vector[start : start + len(values)]
        with np.errstate(all="ignore"):
            stored[:] = values
        if float16 and (np.isinf(stored) & np.isfinite(values)).any():
            raise ModelError(f"layer {name!r} has weights that overflow float16: save as float32")
    return vector, spans


def _render(document: dict[str, Any]) -> str:
    """One row a line, so that the file reads and diffs well."""
    line = _strict_json.line

    def block(opening: str, rows: list[str], closing: str) -> str:
        return opening + ",".join(f"\n    {row}" for row in rows) + f"\n  {closing}"

    shown = {key: line(item) for key, item in document.items()}
    for key in "inputs", "layers", "flow":
        shown[key] = block("[", [line(row) for row in document[key]], "]")
    opening = line({**document["weights"], "layers": {}}).removesuffix("}}")
    spans = [f"{line(name)}: {line(at)}" for name, at in document["weights"]["layers"].items()]
    shown["weights"] = block(opening, spans, "}}")
    return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in shown.items()) + "\n}\n"


def _replace_pair(json_path: Path, text: bytes, vector: Array) -> None:
    weights, side = _format.weights_path(json_path), _format.side_path(json_path)
    draft = json_path.with_name(f"{json_path.name}.new")
    json_path.parent.mkdir(parents=True, exist_ok=True)
    if side.exists() and _belongs_to(side, json_path):
        _rename(side, weights)  # finishes an interrupted save before its weights are overwritten
    try:
        _write(side, lambda file: np.save(file, vector, allow_pickle=False))
        _write(draft, lambda file: file.write(text))
    except BaseException:
        side.unlink(missing_ok=True)
        draft.unlink(missing_ok=True)
        raise
    _rename(draft, json_path)
    _rename(side, weights)


def _belongs_to(weights: Path, json_path: Path) -> bool:
    try:
        _loading.read_vector(weights, _strict_json.parse(json_path.read_bytes())["weights"])
    except (PlanerError, FileNotFoundError, KeyError, TypeError):
        return False
    return True


def _write(path: Path, fill: Callable[[IO[bytes]], object]) -> None:
    with path.open("wb") as file:
        fill(file)
        file.flush()
        os.fsync(file.fileno())


def _rename(source: Path, target: Path) -> None:
    os.replace(source, target)
    if os.name == "posix":  # after a power cut, the renames must have happened in this order
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
