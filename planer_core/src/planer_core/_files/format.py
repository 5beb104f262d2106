"""The structure of a format 1 document. `schema.json` says the same for other readers."""

import re
from pathlib import Path
from typing import IO, Any

from planer_core._contract.errors import ModelError
from planer_core._contract.graph import Value
from planer_core._files import strict_json
from planer_core._files.rows import DTYPES, read_flow, read_layer_row
from planer_core._files.strict_json import brief, is_count
from planer_core._files.vector import read_up_to

FORMAT = 1
MAX_JSON_BYTES = 1 << 26
MAX_WEIGHTS = 1 << 34
MAX_STEPS = 1_000_000


def weights_path(json_path: Path) -> Path:
    return json_path.with_suffix(".npy")


def side_path(json_path: Path) -> Path:
    """Where new weights wait until the JSON that describes them is in place."""
    return json_path.with_suffix(".npy.new")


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
    """A format 1 document of sound structure; None for JSON of some other kind."""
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
    if version > FORMAT:
        raise ModelError(
            f"it has format {version}, newer than the {FORMAT} that this Planer reads: "
            "upgrade planer-core"
        )
    keys = ("format", "requires", "inputs", "outputs", "weights", "layers", "flow")
    if odd := sorted(document.keys() ^ set(keys)):
        raise ModelError(f"the key {brief(odd[0])} is {'missing' if odd[0] in keys else 'unknown'}")
    requires, inputs, weights = document["requires"], document["inputs"], document["weights"]
    _expect(isinstance(requires, dict) and all(map(_is_release, requires.values())), "requires")
    _expect(isinstance(inputs, list) and all(map(_is_input, inputs)), "inputs")
    decode_outputs(document["outputs"])
    _expect(
        _has_keys(weights, "count", "dtype", "checksum", "layers")
        and is_count(weights["count"])
        and weights["dtype"] in ("float32", "float16")
        and isinstance(weights["checksum"], str)
        and re.fullmatch("crc32:[0-9a-f]{8}", weights["checksum"]) is not None
        and isinstance(weights["layers"], dict)
        and all(map(_are_spans, weights["layers"].values())),
        "weights",
    )
    if weights["count"] > MAX_WEIGHTS:
        raise ModelError(f"it declares {weights['count']} weights; the limit is {MAX_WEIGHTS}")
    _expect(isinstance(document["layers"], list), "layers")
    for row in document["layers"]:
        read_layer_row(row)
    _expect(isinstance(document["flow"], list), "flow")
    steps = sum(len(chain) for _, chain, _ in read_flow(document["flow"]))
    if max(steps, len(document["layers"])) > MAX_STEPS:
        raise ModelError(f"it has more layers or steps than the limit of {MAX_STEPS}")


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


def _is_input(item: Any) -> bool:
    if not _has_keys(item, "name", "dtype", "shape"):
        return False
    shape = [] if item["shape"] is None else item["shape"]
    sizes_fit = isinstance(shape, list) and all(n is None or is_count(n) for n in shape)
    return isinstance(item["name"], str) and item["dtype"] in DTYPES and sizes_fit


def _are_spans(item: Any) -> bool:
    return isinstance(item, list) and all(_is_list(s, 2) and all(map(is_count, s)) for s in item)
