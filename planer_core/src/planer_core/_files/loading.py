"""Opens Planer's own files, and offers any other to the installed readers."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from planer_core._contract.arrays import Array
from planer_core._contract.errors import (
    FileError,
    InputError,
    MissingFileError,
    ModelError,
    PlanerError,
    PluginError,
    describe,
)
from planer_core._contract.graph import Graph, Value
from planer_core._contract.layer import Layer, has_own_load, stored_weights
from planer_core._contract.weights import from_values, frozen, stored_size
from planer_core._files.format import (
    MAX_JSON_BYTES,
    decode_outputs,
    read_document,
    side_path,
    weights_path,
)
from planer_core._files.rows import build_layers, connect, read_flow, with_unique_names
from planer_core._files.vector import read_up_to, read_weights
from planer_core._plugins.registry import READERS, registry

_Spans = dict[str, list[tuple[int, int]]]
_READER_OF = {"onnx": "planer-onnx", "cfg": "planer-layers-detection"}
_READER_OF |= dict.fromkeys(("json", "pla"), "planer-layers-basic")
_READER_OF |= dict.fromkeys(("pt", "pt2"), "planer-torch")


class Model(NamedTuple):
    """A graph with unique names, and its layers in the file's order if the file has one."""

    graph: Graph
    layers: dict[str, Layer] | None = None


def read_model(source: Any, weights: Any, options: dict[str, Any]) -> Model:
    if not _is_path(source):
        return _read_data(source, weights, options)
    path = find(source)
    if path.suffix.lower() == ".json":
        with _naming(str(path)):
            model = _read_pair(path, weights, options)
        if model is not None:
            return model
    return _read_foreign(path, weights, options)


def _is_path(source: Any) -> bool:
    return isinstance(source, (str, os.PathLike))


def find(source: str | os.PathLike[str]) -> Path:
    """The path itself if it is a file, or else with `.json` appended."""
    name = os.fsdecode(source)
    for candidate in name, f"{name}.json":
        if os.path.isfile(candidate):
            return Path(candidate)
    if name.lstrip().startswith("{"):
        raise MissingFileError("a str is taken as a path: pass JSON text as text.encode()")
    problem = "it is a folder, not a file" if os.path.isdir(name) else "no such file"
    also = "" if name.lower().endswith(".json") else f", and there is no {name}.json"
    raise MissingFileError(f"{name}: {problem}{also}")


def _read_pair(path: Path, weights: Any, options: dict[str, Any]) -> Model | None:
    """The model in a format 1 file; None for other JSON."""

    def attempt(sources: Sequence[Any]) -> Model | None:
        with _opened(path) as file:
            document = read_document(file)
        return None if document is None else _build(document, sources, options)

    if weights is not None:
        return attempt([weights])
    beside = weights_path(path), side_path(path)
    try:
        return attempt(beside)
    except (ModelError, FileError):
        from planer_core._files.pair import no_other_save

    with no_other_save(path):  # a save may have come between the two files
        return attempt(beside)


def _read_data(source: Any, weights: Any, options: dict[str, Any]) -> Model:
    with _naming(_label(source, "the model data")), _opened(source) as file:
        data = read_up_to(file, MAX_JSON_BYTES + 1)
        document = read_document(io.BytesIO(data))
        if weights is None:
            raise InputError("give its weights too: read_net(graph, weights)")
        if document is not None:
            return _build(document, [weights], options)
        with _as_path(data, "graph.json") as path:
            return _read_foreign(path, weights, options)


def _read_foreign(path: Path, weights: Any, options: dict[str, Any]) -> Model:
    if weights is None:
        return Model(offer(path, ("planer_read",), options))
    with _naming(str(path)), _as_path(weights, "weights") as weights_path:
        return Model(offer(path, ("planer_read",), {**options, "weights": weights_path}))


@contextmanager
def _as_path(source: Any, name: str) -> Iterator[Path]:
    """Readers are given paths only, so bytes and open files go through a temporary file."""
    if _is_path(source):
        yield Path(source)
        return
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        with _opened(source) as file, open(Path(folder, name), "wb") as copy:
            shutil.copyfileobj(file, copy)
        try:
            yield Path(folder, name)
        except PlanerError as error:
            error.args = (str(error).replace(folder + os.sep, ""),)
            raise


def offer(path: Path, hooks: tuple[str, ...], options: dict[str, Any]) -> Graph:
    """The graph from the first reader of this suffix that does not decline, through these hooks."""
    suffix = path.suffix.lower().lstrip(".")
    registry().refresh()
    readers = registry().named(READERS, suffix)
    notes = []
    errors: list[Exception] = []
    with _naming(str(path)):
        for reader in readers:
            try:
                reader.load()
            except PluginError as error:
                notes.append(str(error))
                continue
            for hook in hooks:
                try:
                    graph = reader.call(hook, path=path, options=options)
                    if graph is not None:
                        return with_unique_names(graph)
                except (PlanerError, OSError) as error:  # the next reader may still know the file
                    errors.append(error)
                except Exception as error:
                    notes.append(f"{reader.label} failed: {describe(error)}")
            if "planer_convert" not in hooks and reader.offers("planer_convert"):
                notes.append("such a file can run code, so only `planer convert` opens it")
        if errors:
            raise errors[0]
        if not readers and suffix in _READER_OF:
            notes.append(f"install {_READER_OF[suffix]}")
        if suffix == "json":
            notes.append("a Planer model has the key 'format'")
        if suffix == "npy":
            notes.append("if these are a model's weights, give its .json file")
        raise ModelError("; ".join(["no installed reader knows this kind of file", *notes]))


@contextmanager
def _naming(label: str) -> Iterator[None]:
    """Every failure becomes a PlanerError that starts with the file's name."""
    try:
        yield
    except PlanerError as error:
        if not str(error).startswith(f"{label}:"):
            error.args = (f"{label}: {error}",)
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"{label}: {describe(error)}") from error
    except Exception as error:
        raise ModelError(f"{label}: {describe(error)}") from error


def _label(source: Any, otherwise: str) -> str:
    name: Any = source if _is_path(source) else getattr(source, "name", None)
    return os.fsdecode(name) if _is_path(name) else otherwise


@contextmanager
def _opened(source: Any) -> Iterator[IO[Any]]:
    if _is_path(source):
        if not os.path.isfile(source):  # opening a pipe would wait for ever
            raise MissingFileError("no such file")
        with open(source, "rb") as file:
            yield file
    elif isinstance(source, (bytes, bytearray, memoryview)):
        yield io.BytesIO(source)
    elif hasattr(source, "read"):
        yield source
    else:
        raise InputError(f"expected a path, bytes or an open file, not {type(source).__name__}")


def _build(document: dict[str, Any], sources: Sequence[Any], options: dict[str, Any]) -> Model:
    if options:
        raise InputError(f"a Planer model takes no option {next(iter(options))!r}")
    declared = document["weights"]
    layers = build_layers(document["layers"], document["requires"])
    spans = {
        name: [(int(start), int(count)) for start, count in listed]
        for name, listed in declared["layers"].items()
    }
    _check_spans(layers, spans, declared["count"])
    _fill(layers, spans, _first_matching(sources, declared))
    inputs = [
        Value(item["name"], _sizes(item["shape"]), item["dtype"]) for item in document["inputs"]
    ]
    flow, outputs = read_flow(document["flow"]), decode_outputs(document["outputs"])
    return Model(connect(layers, flow, inputs, outputs), layers)


def _sizes(shape: Any) -> tuple[int | None, ...] | None:
    return None if shape is None else tuple(None if n is None else int(n) for n in shape)


def _check_spans(layers: dict[str, Layer], spans: _Spans, total: int) -> None:
    for name, listed in spans.items():
        if name not in layers:
            raise ModelError(f"it lists weights for the undefined layer {name!r}")
        if any(start + count > total for start, count in listed):
            raise ModelError(f"the weights of layer {name!r} lie beyond the end of the vector")
    for name, layer in layers.items():
        given = [count for _, count in spans.get(name, ())]
        needed = [stored_size(array) for array in stored_weights(layer)]
        if len(given) > 1 if has_own_load(layer) else given != needed:
            raise ModelError(
                f"layer {name!r} has wrong arguments or weights: it needs {needed} values, and "
                f"the file lists {given}"
            )
    # This catches an altered offset, and bounds what decoding the spans can allocate.
    end = 0
    for start, count in [*sorted({s for each in spans.values() for s in each if s[1]}), (total, 0)]:
        if start != end:
            fault = "belongs to no layer" if start > end else "is in two different spans"
            raise ModelError(f"its list of weights was altered: value {min(start, end)} {fault}")
        end += count


def _fill(layers: dict[str, Layer], spans: _Spans, vector: Array) -> None:
    decoded: dict[Any, Array] = {}  # so that what the file shares is shared in memory
    for name, listed in spans.items():
        layer, parts = layers[name], [vector[start : start + count] for start, count in listed]
        try:
            if not has_own_load(layer):
                for weight, span, part in zip(layer._parameters, listed, parts, strict=True):
                    like = getattr(layer, weight)
                    if (key := (span, like.dtype)) not in decoded:
                        decoded[key] = frozen(from_values(part, like))
                    setattr(layer, weight, decoded[key].reshape(like.shape))
            elif parts and (taken := layer.load(parts[0])) != len(parts[0]):
                raise ModelError(f"it took {taken} of its {len(parts[0])} weights")
        except Exception as error:
            raise ModelError(f"layer {name!r} cannot load: {describe(error)}") from error


def _first_matching(sources: Sequence[Any], declared: dict[str, Any]) -> Array:
    errors = []
    for source in sources:
        try:
            with _naming(_label(source, "the weights data")), _opened(source) as file:
                return read_weights(file, declared)
        except (ModelError, MissingFileError) as error:
            errors.append(error)
    raise errors[0]
