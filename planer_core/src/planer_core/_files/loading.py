"""Opens Planer's own files, and offers any other to the installed readers."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from planer_core._contract.arrays import Array
from planer_core._contract.collector import with_collector_paused
from planer_core._contract.errors import (
    FileError,
    InputError,
    MissingFileError,
    ModelError,
    PlanerError,
    PluginError,
    describe,
)
from planer_core._contract.graph import Graph
from planer_core._files.format import MAX_JSON_BYTES, read_document, side_paths, weights_path
from planer_core._files.reading import Model, build_model
from planer_core._files.rows import with_unique_names
from planer_core._files.vector import read_up_to, read_weights
from planer_core._plugins.extras import reader_of
from planer_core._plugins.registry import READERS, registry

_T = TypeVar("_T")
OWN_KINDS = ("json", "planer")
# How files begin. Protobuf has no signature, but an ONNX model's first field is its IR version.
_SIGNATURES = {"planer": b"PK\3\4", "onnx": b"\x08", "json": rb"[\s\0\xef\xbb\xbf\xfe\xff]*{"}


def read_model(source: Any, weights: Any, options: dict[str, Any]) -> Model:
    if not _is_path(source):
        return _read_data(source, weights, options)
    path = find(source)
    with _naming(str(path)):
        kind = kind_of(path)
        if kind == "planer":
            return _between_saves(path, lambda: _read_archive(path, weights, options))
        model = _read_pair(path, weights, options) if kind == "json" else None
    return model or _read_foreign(path, weights, options)


def _is_path(source: Any) -> bool:
    return isinstance(source, (str, os.PathLike))


def find(source: str | os.PathLike[str]) -> Path:
    """The path itself if it is a file, or else with `.json` or `.planer` appended."""
    name = os.fsdecode(source)
    for candidate in name, f"{name}.json", f"{name}.planer":
        if os.path.isfile(candidate):
            return Path(candidate)
    if name.lstrip().startswith("{"):
        raise MissingFileError("a str is taken as a path: pass JSON text as text.encode()")
    problem = "it is a folder, not a file" if os.path.isdir(name) else "no such file"
    also = "" if name.lower().endswith((".json", ".planer")) else f", and there is no {name}.json"
    raise MissingFileError(f"{name}: {problem}{also}")


def kind_of(path: Path) -> str:
    """The file's suffix; or, where no reader goes by that, the one that its first bytes show."""
    suffix = path.suffix.lower().lstrip(".")
    if suffix in OWN_KINDS or reader_of(suffix) or registry().named(READERS, suffix):
        return suffix
    with _opened(path) as file:
        return _kind_of_data(file.read(64)) or suffix


def _kind_of_data(data: bytes | bytearray) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None)


def _between_saves(path: Path, attempt: Callable[[], _T]) -> _T:
    """Read without a lock, and once more with it if a save may have come in between."""
    # On Windows, readers must hold back during a save: it cannot replace a file that is open.
    if not os.path.exists(f"{path}.lock"):
        with suppress(ModelError, FileError):
            return with_collector_paused(attempt)
    from planer_core._files.pair import no_other_save

    with ExitStack() as stack:
        with suppress(TimeoutError):  # reading without the lock can fail, but harms nothing
            stack.enter_context(no_other_save(path))
        return attempt()


def _read_pair(path: Path, weights: Any, options: dict[str, Any]) -> Model | None:
    """The model in a JSON file and its weights; None for other JSON."""

    def attempt(sources: Sequence[Any]) -> Model | None:
        with _opened(path) as file:
            document = read_document(file)
        return None if document is None else _build(document, sources, options)

    if weights is not None:
        return attempt([weights])
    return _between_saves(path, lambda: attempt([weights_path(path), *side_paths(path)]))


def _read_archive(source: Any, weights: Any, options: dict[str, Any]) -> Model:
    from planer_core._files.archive import opened_pair  # zipfile is slow to import

    if weights is not None:
        raise InputError("a .planer file holds its own weights: give no others")
    with _opened(source) as file, opened_pair(file) as (graph, vector):
        if (document := read_document(graph)) is None:
            raise ModelError("the JSON in it is not a Planer model, which has the key 'format'")
        return _build(document, [vector], options)


def _read_data(source: Any, weights: Any, options: dict[str, Any]) -> Model:
    label = _label(source, "the model data")
    with _naming(label), _opened(source) as file:
        data = source if isinstance(source, bytes) else read_up_to(file, MAX_JSON_BYTES + 1)
        kind = _kind_of_data(data) or ("onnx" if weights is None else "json")
        if kind != "json" and data is not source:
            data += read_up_to(file, sys.maxsize)
        if kind == "planer":
            return _read_archive(data, weights, options)
        if kind == "onnx":  # it needs no temporary file, for which there may be no place
            given = {**options, "content": data} | ({} if weights is None else {"weights": weights})
            return Model(offer(Path(label), ("planer_read",), given, kind))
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


def offer(path: Path, hooks: tuple[str, ...], options: dict[str, Any], kind: str = "") -> Graph:
    """The graph from the first reader of this kind that does not decline, through these hooks."""
    registry().refresh()
    with _naming(str(path)):
        suffix = kind or kind_of(path)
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
                except (PlanerError, OSError, MemoryError) as error:  # the next reader may do
                    errors.append(error)
                    break  # but this one's other hook must not undo its refusal
                except Exception as error:
                    notes.append(f"{reader.label} failed: {describe(error)}")
            if "planer_convert" not in hooks and reader.offers("planer_convert"):
                notes.append("such a file can run code, so only `planer convert` opens it")
        if errors:
            raise errors[0]
        if not readers and (distribution := reader_of(suffix)):
            notes.append(f"install {distribution}")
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
    return build_model(document, lambda: _first_matching(sources, document["weights"]))


def _first_matching(sources: Sequence[Any], declared: dict[str, Any]) -> Array:
    errors = []
    for source in sources:
        try:
            with _naming(_label(source, "the weights data")), _opened(source) as file:
                return read_weights(file, declared)
        except (ModelError, MissingFileError) as error:
            errors.append(error)
    raise errors[0]
