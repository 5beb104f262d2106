"""The structure of a document in format 1 to 3. `schema.json` says the same for other readers."""

import os
import re
from pathlib import Path
from typing import IO, Any

from planer_core._contract.errors import ModelError
from planer_core._contract.graph import Value
from planer_core._contract.trees import leaves
from planer_core._files import strict_json
from planer_core._files.rows import DTYPES, read_flow, read_layer_row
from planer_core._files.strict_json import GraphName, brief, is_count
from planer_core._files.vector import read_up_to

NEWEST_FORMAT = 3
SEQUENCE = "sequence"  # in place of an input's dtype
MAX_JSON_BYTES = 1 << 26
MAX_WEIGHTS = 1 << 34
MAX_STEPS = 1_000_000
MAX_GRAPH_DEPTH = 32
_KEYS = ("format", "requires", "inputs", "outputs", "weights", "layers", "flow")
_OPTIONAL_KEYS = ("meta", "graphs")  # of format 2


def saved_files(path: str | os.PathLike[str]) -> list[Path]:
    """The files that `net.save(path)` writes: the graph and the weights, or one that holds both."""
    path = Path(path)
    if path.suffix.lower() == ".planer":
        return [path]
    json_path = path if path.suffix.lower() == ".json" else path.with_name(f"{path.name}.json")
    return [json_path, weights_path(json_path)]


def weights_path(json_path: Path) -> Path:
    return json_path.with_suffix(".npy")


def draft_path(path: Path) -> Path:
    """Where a file's new contents wait. A save deletes what is there, so no user would pick it."""
    return path.with_name(f"{path.name}.planer-draft")


def side_paths(json_path: Path) -> list[Path]:
    """Where an interrupted save may have left the JSON's weights. Release 0.1.0 used the second."""
    return [draft_path(weights_path(json_path)), json_path.with_suffix(".npy.new")]


def encode_outputs(outputs: Any) -> Any:
    if outputs is None or isinstance(outputs, Value):
        return outputs and outputs.name
    if isinstance(outputs, (tuple, list)):
        items = [encode_outputs(item) for item in outputs]
        return items if isinstance(outputs, tuple) else {"list": items}
    if isinstance(outputs, dict) and all(isinstance(key, str) for key in outputs):
        # Pairs, since tools that reformat JSON may sort an object's keys.
        return {"dict": [[key, encode_outputs(item)] for key, item in outputs.items()]}
    raise ModelError(f"cannot save a net that returns {outputs!r}")


def decode_outputs(data: Any) -> Any:
    """Names in the tuples, lists and dicts that the net returns."""
    if data is None or isinstance(data, str):
        return data
    if isinstance(data, list):
        return tuple(decode_outputs(item) for item in data)
    if _has_keys(data, "list") and isinstance(data["list"], list):
        return [decode_outputs(item) for item in data["list"]]
    _expect(
        _has_keys(data, "dict")
        and isinstance(data["dict"], list)
        and all(_is_list(pair, 2) and isinstance(pair[0], str) for pair in data["dict"]),
        "outputs",
    )
    outputs = {key: decode_outputs(item) for key, item in data["dict"]}
    if len(outputs) < len(data["dict"]):
        raise ModelError("duplicate key among its outputs")
    return outputs


def read_document(file: IO[Any]) -> dict[str, Any] | None:
    """A document of sound structure; None for JSON of some other kind."""
    data = read_up_to(file, MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise ModelError(f"it is larger than the limit of {MAX_JSON_BYTES} bytes")
    if not data.strip():
        raise ModelError("it is empty")
    document, faults = strict_json.parse(data)
    if not (isinstance(document, dict) and "format" in document):
        return None
    check_document(document)
    if faults:
        raise ModelError(faults[0])
    return document


def check_document(document: Any) -> None:
    version = document["format"]
    _expect(is_count(version) and version > 0, "format")
    if version > NEWEST_FORMAT:
        raise ModelError(
            f"it has format {version}, newer than the {NEWEST_FORMAT} that this Planer reads: "
            "upgrade planer-core"
        )
    is_second = version >= 2
    if odd := sorted((document.keys() ^ set(_KEYS)) - set(_OPTIONAL_KEYS if is_second else ())):
        fault = "missing" if odd[0] in _KEYS else "unknown"
        raise ModelError(f"the key {brief(odd[0])} is {fault}")
    requires, inputs = document["requires"], document["inputs"]
    _expect(isinstance(requires, dict) and all(map(_is_release, requires.values())), "requires")
    dtypes = (*DTYPES, SEQUENCE) if is_second else DTYPES
    _expect(isinstance(inputs, list) and all(_is_input(item, dtypes) for item in inputs), "inputs")
    decode_outputs(document["outputs"])
    _check_weights(document["weights"], version)
    _expect(isinstance(document.get("meta", {}), dict), "meta")
    graphs = document.get("graphs", {})
    _expect(isinstance(graphs, dict) and all(map(_is_graph, graphs.values())), "graphs")
    _expect(isinstance(document["layers"], list), "layers")
    _expect(isinstance(document["flow"], list), "flow")
    _check_extent(document["layers"], document["flow"], graphs)


def _check_weights(weights: Any, version: int) -> None:
    _expect(_has_keys(weights, "count", "dtype", "checksum", "layers"), "weights")
    in_bytes = version > 1 and weights["dtype"] == "uint8"
    forms = [[], ["float16"], ["int8"], ["bfloat16"]][: 1 + version if in_bytes else 1]
    _expect(
        is_count(weights["count"])
        and (in_bytes or weights["dtype"] in ("float32", "float16"))
        and isinstance(weights["checksum"], str)
        and re.fullmatch("crc32:[0-9a-f]{8}", weights["checksum"]) is not None
        and isinstance(weights["layers"], dict)
        and all(_are_spans(spans, forms) for spans in weights["layers"].values()),
        "weights",
    )
    if weights["count"] > MAX_WEIGHTS:
        raise ModelError(f"it declares {weights['count']} weights; the limit is {MAX_WEIGHTS}")


def _check_extent(rows: list[Any], flow: list[Any], graphs: dict[str, Any]) -> None:
    """The steps and the depth of the flow, where a layer's graphs count at each of its uses."""
    extents: dict[str, tuple[int, int]] = {}  # the steps and the depth within each layer
    unused = dict(graphs)

    def extent(names: list[str]) -> tuple[int, int]:
        within = [extents.get(name, (0, 0)) for name in names]
        steps = len(names) + sum(count for count, _ in within)
        if max(steps, len(rows)) > MAX_STEPS:
            raise ModelError(f"it has more layers or steps than the limit of {MAX_STEPS}")
        return steps, max((depth for _, depth in within), default=0)

    def used_in(flow: list[Any]) -> list[str]:
        return [name for _, chain, _ in read_flow(flow) for name in chain]

    for name, _, arguments in map(read_layer_row, rows):
        if name in extents:
            raise ModelError(f"duplicate layer name {name!r}")
        inner = []
        for graph in leaves(arguments, GraphName):
            if graph.name not in unused:
                raise ModelError(f"the graph {graph.name!r} is undefined, or is used twice")
            inner += used_in(unused.pop(graph.name)["flow"])
        if later := [used for used in inner if used not in extents]:
            raise ModelError(f"layer {name!r} holds {later[0]!r}, which is not an earlier layer")
        steps, depth = extent(inner) if inner else (0, -1)
        if depth >= MAX_GRAPH_DEPTH:
            raise ModelError(f"its graphs nest deeper than the limit of {MAX_GRAPH_DEPTH} levels")
        extents[name] = steps, depth + 1
    if unused:
        raise ModelError(f"the graph {min(unused)!r} belongs to no layer")
    extent(used_in(flow))


def _expect(holds: bool, key: str) -> None:
    if not holds:
        raise ModelError(f"its {key!r} entry is malformed")


def _has_keys(item: Any, *keys: str) -> bool:
    return isinstance(item, dict) and item.keys() == set(keys)


def _is_list(item: Any, length: int) -> bool:
    return isinstance(item, list) and len(item) == length


def _is_release(item: Any) -> bool:
    return _has_keys(item, "distribution", "version") and all(
        part is None or isinstance(part, str) for part in item.values()
    )


def _is_input(item: Any, dtypes: tuple[str, ...]) -> bool:
    if not _has_keys(item, "name", "dtype", "shape"):
        return False
    shape = [] if item["shape"] is None else item["shape"]
    sizes_fit = isinstance(shape, list) and all(n is None or is_count(n) for n in shape)
    return isinstance(item["name"], str) and item["dtype"] in dtypes and sizes_fit


def _is_graph(item: Any) -> bool:
    if not (_has_keys(item, "inputs", "outputs", "flow") and isinstance(item["inputs"], list)):
        return False
    decode_outputs(item["outputs"])
    return isinstance(item["flow"], list) and all(isinstance(name, str) for name in item["inputs"])


def _are_spans(item: Any, forms: list[Any]) -> bool:
    return isinstance(item, list) and all(
        isinstance(span, list) and sum(map(is_count, span[:2])) == 2 and span[2:] in forms
        for span in item
    )
