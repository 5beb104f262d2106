"""`read_net`: opens Planer's own files, and offers any other to the installed readers."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from planer_core import _format, _rows, _strict_json, _weights
from planer_core._backend import Array
from planer_core._errors import (
    FileError,
    InputError,
    MissingFileError,
    ModelError,
    PlanerError,
    PluginError,
    describe,
)
from planer_core._graph import Value
from planer_core._layer import Layer, has_own_load, stored_weights
from planer_core._net import Net
from planer_core._registry import READERS, registry

_READER_OF = {"onnx": "planer-onnx", "cfg": "planer-layers-detection"}
_READER_OF |= dict.fromkeys(("json", "pla"), "planer-layers-basic")
_READER_OF |= dict.fromkeys(("pt", "pt2"), "planer-torch")


def read_net(source: Any, weights: Any = None, **options: Any) -> Net:
    """Open a model. Nothing in it is evaluated, unpickled or imported.

    `source` is a path, with or without `.json`, or the JSON as bytes or an open file. `weights`
    gives the weights in the same ways, where they do not lie beside it. Other options go to the
    reader of another format.
    """
    if not isinstance(source, (str, os.PathLike)):
        with _naming(str(getattr(source, "name", "the model data"))):
            document = _read_document(source)
            if not _is_ours(document):
                raise ModelError("it has no 'format' key: other formats open only from a path")
            if weights is None:
                raise InputError("give its weights too: read_net(graph, weights)")
            return _build(document, [weights])
    path = find(source)
    with _naming(str(path)):
        if path.suffix.lower() == ".json" and _is_ours(document := _read_document(path)):
            if options:
                raise InputError(f"a Planer model takes no option {next(iter(options))!r}")
            beside = [_format.weights_path(path), _format.side_path(path)]
            return _build(document, beside if weights is None else [weights])
    return offer(
        path, ("planer_read",), options if weights is None else {**options, "weights": weights}
    )


def find(source: str | os.PathLike[str]) -> Path:
    """The path itself if it is a file, or else with `.json` appended."""
    for candidate in os.fspath(source), f"{os.fspath(source)}.json":
        if os.path.isfile(candidate):
            return Path(candidate)
    also = "" if str(source).lower().endswith(".json") else f", nor {source}.json"
    raise MissingFileError(f"{source}: no such file{also}")


def offer(path: Path, hooks: tuple[str, ...], options: dict[str, Any]) -> Net:
    """The net from the first reader of this suffix that does not decline, through these hooks."""
    suffix = path.suffix.lower().lstrip(".")
    readers = registry().named(READERS, suffix)
    notes = []
    with _naming(str(path)):
        for reader in readers:
            try:
                reader.load()
            except PluginError as error:
                notes.append(str(error))
                continue
            for hook in hooks:
                graph = reader.call(hook, path=path, options=options)
                if graph is not None:
                    return Net.from_graph(graph)
            if "planer_convert" not in hooks and reader.offers("planer_convert"):
                notes.append("such a file can run code, so only `planer convert` opens it")
        if not readers and suffix in _READER_OF:
            notes.append(f"install {_READER_OF[suffix]}")
        raise ModelError("; ".join(["no installed reader knows this kind of file", *notes]))


@contextmanager
def _naming(label: str) -> Iterator[None]:
    """Every failure becomes a PlanerError that starts with the file's name."""
    try:
        yield
    except PlanerError as error:
        if label not in str(error):
            error.args = (f"{label}: {error}",)
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"{label}: {describe(error)}") from error
    except Exception as error:
        raise ModelError(f"{label}: {describe(error)}") from error


@contextmanager
def _opened(source: Any) -> Iterator[IO[Any]]:
    if isinstance(source, (str, os.PathLike)):
        with open(source, "rb") as file:
            yield file
    elif isinstance(source, (bytes, bytearray, memoryview)):
        yield io.BytesIO(source)
    elif hasattr(source, "read"):
        yield source
    else:
        raise InputError(f"expected a path, bytes or an open file, not {type(source).__name__}")


def _read_document(source: Any) -> Any:
    with _opened(source) as file:
        data = file.read(_format.MAX_JSON_BYTES + 1)
    if len(data) > _format.MAX_JSON_BYTES:
        raise ModelError(f"it is larger than the limit of {_format.MAX_JSON_BYTES} bytes")
    if not data.strip():
        raise ModelError("it is empty")
    return _strict_json.parse(data.encode() if isinstance(data, str) else data)


def _is_ours(document: Any) -> bool:
    return isinstance(document, dict) and "format" in document


def _build(document: dict[str, Any], weight_sources: list[Any]) -> Net:
    _format.check_document(document)
    declared = document["weights"]
    distributions = {name: need["distribution"] for name, need in document["requires"].items()}
    layers = _rows.build_layers(document["layers"], distributions)
    flow = _rows.read_flow(document["flow"])
    _check_spans(layers, declared)
    vector = _first_matching(weight_sources, declared)
    for name, spans in declared["layers"].items():
        try:
            _fill(layers[name], [vector[start : start + count] for start, count in spans])
        except Exception as error:
            raise ModelError(f"layer {name!r} cannot load: {describe(error)}") from error
    inputs = [
        Value(item["name"], None if item["shape"] is None else tuple(item["shape"]), item["dtype"])
        for item in document["inputs"]
    ]
    outputs = _format.decode_outputs(document["outputs"])
    return Net()._adopt(_rows.connect(layers, flow, inputs, outputs), layers)


def _check_spans(layers: dict[str, Layer], declared: dict[str, Any]) -> None:
    for name, spans in declared["layers"].items():
        if name not in layers:
            raise ModelError(f"it lists weights for the undefined layer {name!r}")
        if any(start + count > declared["count"] for start, count in spans):
            raise ModelError(f"the weights of layer {name!r} lie beyond the end of the vector")
    for name, layer in layers.items():
        given = [count for _, count in declared["layers"].get(name, ())]
        needed = [_weights.stored_size(array) for array in stored_weights(layer)]
        if len(given) > 1 if has_own_load(layer) else given != needed:
            raise ModelError(f"layer {name!r} needs {needed} weights, and the file lists {given}")


def _fill(layer: Layer, parts: list[Array]) -> None:
    if not has_own_load(layer):
        for name, part in zip(layer._parameters, parts, strict=True):
            setattr(layer, name, _weights.decode(part, getattr(layer, name)))
    elif parts and (taken := layer.load(parts[0])) != len(parts[0]):
        raise ModelError(f"it took {taken} of its {len(parts[0])} weights")


def _first_matching(sources: list[Any], declared: dict[str, Any]) -> Array:
    errors = []
    for source in sources:
        try:
            return read_vector(source, declared)
        except (ModelError, MissingFileError) as error:
            errors.append(error)
    raise errors[0]


def read_vector(source: Any, declared: dict[str, Any]) -> Array:
    """The declared weights as a read-only float32 vector. The header is checked first."""
    label = str(source) if isinstance(source, (str, os.PathLike)) else "the weights data"
    with _naming(label), _opened(source) as file:
        try:
            old = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(file)
        except Exception as error:
            raise ModelError(f"it is empty, truncated or not a .npy file ({error})") from None
        if dtype.name != declared["dtype"]:
            raise ModelError(f"it is an array of {dtype.name}, not of {declared['dtype']}")
        if shape != (declared["count"],):
            raise ModelError(
                f"it has shape {shape}, and the graph needs {declared['count']} values: "
                "these weights are from another model"
            )
        if file.seekable():
            start = file.tell()
            if file.seek(0, os.SEEK_END) - start < shape[0] * dtype.itemsize:
                raise ModelError("it is truncated")
            file.seek(start)
        vector = np.empty(shape, dtype)
        remaining = memoryview(vector.view(np.uint8))
        while len(remaining):
            count = file.readinto(remaining)  # type: ignore[attr-defined]
            if not count:
                raise ModelError("it is truncated")
            remaining = remaining[count:]
        vector = vector.astype(dtype.newbyteorder("<"), copy=False)
        if _format.checksum(vector) != declared["checksum"]:
            raise ModelError("its checksum is wrong: it was altered, or is from another model")
    vector = vector.astype(np.float32, copy=False)
    vector.flags.writeable = False
    return vector
