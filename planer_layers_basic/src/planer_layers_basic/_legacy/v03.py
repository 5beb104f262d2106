"""Reads models saved by Planer 0.3x: a `.pla` zip, or its JSON and `.npy` as a pair.

The JSON lists the ONNX graph that the model came from, with only some of each node's attributes.
The `.npy` holds the bytes of all its constants, in the order of `inits`.
"""

from __future__ import annotations

import reprlib
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from planer_core import Graph, ModelError, PlanerError, UnsupportedError, Value, read_vector
from planer_core.tools import parse_json
from planer_layers_basic._legacy.shared import names_in, rows_of
from planer_layers_basic._legacy.v03_kinds import KINDS, result_type
from planer_layers_basic.graphs import Builder

KEYS = frozenset(("input", "inits", "layers", "flow"))
_ABSENT = ("", "None")
_LARGEST_JSON = 64 << 20


def read_archive(path: Path) -> Graph:
    try:
        with zipfile.ZipFile(path) as archive:
            graph, weights = (_member(archive, suffix) for suffix in (".json", ".npy"))
            if graph.file_size > _LARGEST_JSON:
                raise ModelError(f"its graph is larger than the limit of {_LARGEST_JSON} bytes")
            document = parse_json(archive.read(graph))
            if not isinstance(document, dict) or not document.keys() >= KEYS:
                raise ModelError(f"its {graph.filename} is not a Planer 0.3x graph")
            with archive.open(weights) as file:
                return _graph(document, _constants(document, file))
    except (zipfile.BadZipFile, EOFError) as error:
        raise ModelError(f"it is truncated, damaged or not a .pla archive ({error})") from error


def read_pair(document: dict[str, Any], weights: Path) -> Graph:
    with weights.open("rb") as file:
        return _graph(document, _constants(document, file))


def _member(archive: zipfile.ZipFile, suffix: str) -> zipfile.ZipInfo:
    found = [entry for entry in archive.infolist() if entry.filename.endswith(suffix)]
    if len(found) != 1:
        raise ModelError(f"a .pla archive holds one {suffix} file, and this has {len(found)}")
    return found[0]


def _constants(document: dict[str, Any], file: IO[bytes]) -> list[Value]:
    """The constants in order. Their sizes are checked against the file before any is read."""
    layout = []
    for name, shape, dtype in rows_of(document, "inits"):
        try:
            like = np.broadcast_to(np.zeros((), np.dtype(str(dtype))), tuple(shape))
        except (TypeError, ValueError) as error:
            raise ModelError(f"constant {name!r} has no valid shape and type: {error}") from None
        if like.dtype.kind not in "biuf":
            raise ModelError(f"constant {name!r} is of type {dtype}, not of numbers")
        layout.append((str(name), like))
    try:
        data = read_vector(file, sum(like.nbytes for _, like in layout), "uint8")
    except ModelError as error:
        raise ModelError(f"its weights file is wrong: {error}") from None
    constants = []
    for name, like in layout:
        part, data = data[: like.nbytes], data[like.nbytes :]
        # A copy, since a constant in the file need not start at a multiple of its type's size.
        array = np.frombuffer(part.tobytes(), like.dtype).reshape(like.shape)
        constants.append(Value(name, constant=array))
    return constants


class _NamingBuilder(Builder):
    """Names each layer after the row that it comes from."""

    label = ""

    def add(self, layer: Any, /, *inputs: Any, **options: Any) -> Any:
        return super().add(layer, *inputs, label=self.label, **options)


def _graph(document: dict[str, Any], constants: list[Value]) -> Graph:
    layers, flow = rows_of(document, "layers"), rows_of(document, "flow")
    if unknown := sorted({str(row[1]) for row in layers} - {*KINDS, "return"}):
        raise UnsupportedError(f"unknown layer kinds in a 0.3x file: {', '.join(unknown)}")
    bound = {value.name: value for value in constants}
    float32 = np.dtype(np.float32)
    inputs = [
        Value(name, dtype=float32) for name in names_in(document["input"]) if name not in bound
    ]
    bound.update((value.name, value) for value in inputs)
    # 0.3x repeats a name where ONNX nodes had none, or where batch norms shared a scale.
    rows = _ByOrder([(row[0], row) for row in layers])
    folded = _ByOrder([(value.name, value) for value in constants])
    builder = _NamingBuilder()
    values: list[Any] = []
    for reads, chain, writes in flow:
        names = names_in(reads)
        if undefined := [name for name in names if name not in bound and name not in _ABSENT]:
            raise ModelError(f"value {undefined[0]!r} is undefined: no earlier row writes it")
        values = [bound.get(name) for name in names]
        for name in names_in(chain):
            _, kind, arguments = rows.take(name)
            if kind == "return":
                return _finished(builder, inputs, names, values)
            if kind == "batchnorm":
                values[1:] = [folded.take(constant) for constant in names[1:]]
            builder.label = name or kind
            values = _apply(builder, kind, arguments, values, len(names_in(writes)))
        if len(values) < len(names_in(writes)):
            raise ModelError(f"layer {builder.label!r} does not give {reprlib.repr(writes)}")
        bound.update(zip(names_in(writes), values, strict=False))
    return _finished(builder, inputs, names_in(flow[-1][2]), values)


class _ByOrder:
    """Looks up by name. Entries that share a name are handed out in turn, and the last stays."""

    def __init__(self, entries: list[tuple[Any, Any]]) -> None:
        self._queues: dict[str, list[Any]] = {}
        for name, entry in reversed(entries):
            self._queues.setdefault(str(name), []).append(entry)

    def take(self, name: str) -> Any:
        if name not in self._queues:
            raise ModelError(f"the flow uses {name!r}, which the file does not define")
        queue = self._queues[name]
        return queue.pop() if len(queue) > 1 else queue[0]


def _apply(
    builder: _NamingBuilder, kind: str, arguments: Any, values: list[Any], count: int
) -> list[Any]:
    label = f"layer {builder.label!r} ({kind})"
    if not isinstance(arguments, dict):
        raise ModelError(f"{label}: its arguments are not a dict")
    given = {name: item for name, item in arguments.items() if item is not None}
    if kind == "split":
        given["count"] = count
    if kind == "erf" and "reciprocal" in builder.label.lower():
        kind = "reciprocal"  # 0.35 saves Reciprocal as erf, and only the node's name gives it away
    try:
        results = KINDS[kind](builder, *values, **given)
    except PlanerError as error:
        raise type(error)(f"{label}: {error}") from error
    except Exception as error:
        raise ModelError(f"{label}: wrong or missing inputs or arguments ({error})") from error
    results = list(results) if isinstance(results, tuple) else [results]
    for position, result in enumerate(results):
        if result.dtype is None:
            result.dtype = result_type(kind, position, given, values)
    return results


def _finished(builder: Builder, inputs: list[Value], names: list[str], values: list[Any]) -> Graph:
    if not values or None in values:
        raise ModelError("its flow returns nothing")
    for name, value in zip(names, values, strict=False):
        value.name = value.name if value in inputs else name
    return builder.graph(inputs, values[0] if len(values) == 1 else tuple(values))
