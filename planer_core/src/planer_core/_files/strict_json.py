"""Strict JSON for model files, and how a layer's arguments are written in it."""

from __future__ import annotations

import json
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from planer_core._contract.deferred import WEIGHTS, Slot
from planer_core._contract.errors import ModelError

MAX_DEPTH = 64
_SCALARS = (str, int, type(None))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


@dataclass(frozen=True)
class GraphName:
    """Stands for one of a document's `graphs` among a layer's arguments."""

    name: str


def parse(data: bytes | bytearray) -> tuple[Any, list[str]]:
    """JSON in UTF-8, -16 or -32, with or without a BOM; and each way in which it is not strict."""
    faults: list[str] = []

    def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            faults.append(f"duplicate key {brief(key)}")
        return found

    def to_float(word: str) -> float:
        if not math.isfinite(number := float(word)):
            faults.append(f"{brief(word)} is not a finite number, as JSON requires")
        return number

    try:
        text = data.decode(json.detect_encoding(data), "surrogatepass")
    except UnicodeDecodeError as error:
        raise ModelError(f"it is truncated, or is not text in UTF-8 or UTF-16 ({error})") from None
    if _is_too_deep(text):
        raise ModelError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    try:
        document = json.loads(
            text, object_pairs_hook=to_object, parse_float=to_float, parse_constant=to_float
        )
    except ValueError as error:
        raise ModelError(f"it is truncated, or is not JSON ({error})") from None
    return document, faults


def _is_too_deep(text: str) -> bool:
    """Counts brackets first: the parser recurses, and under Pyodide a full stack is fatal."""
    unescaped = text.encode("ascii", "replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    changes = np.zeros(256, np.int8)
    changes[list(b"[{")], changes[list(b"]}")] = 1, -1
    outside_strings = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    # A depth passes the limit before it can overflow.
    return bool(np.cumsum(changes[outside_strings], dtype=np.int8).max(initial=0) > MAX_DEPTH)


def brief(item: Any) -> str:
    """A part of a file, short enough for a message."""
    text = repr(item)
    return text if len(text) <= 120 else f"{text[:120]}..."


def is_count(item: Any) -> bool:
    """A whole number from zero up. JSON does not tell 3 from 3.0."""
    return (type(item) is int or (type(item) is float and item.is_integer())) and item >= 0


def line(item: Any) -> str:
    return json.dumps(item, ensure_ascii=False, allow_nan=False)


def check_plain(item: Any, path: str, depth: int = 1) -> None:
    """Refuses what JSON would change or cannot hold, and says where it is."""
    if depth > MAX_DEPTH:
        raise ModelError(f"meta is nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(item, dict) and all(isinstance(key, str) for key in item):
        for key, part in item.items():
            check_plain(part, f"{path}[{key!r}]", depth + 1)
    elif isinstance(item, (list, tuple)):
        for position, part in enumerate(item):
            check_plain(part, f"{path}[{position}]", depth + 1)
    elif not (math.isfinite(item) if isinstance(item, float) else isinstance(item, _SCALARS)):
        raise ModelError(
            f"{path} is {brief(item)}: use strings, finite numbers, lists, and dicts whose keys "
            "are strings"
        )


def encode(argument: Any, keep_tuples: bool = False) -> Any:
    """An argument as plain JSON data. Tuples become lists, unless they are kept."""
    if isinstance(argument, np.generic):
        argument = argument.item()
    if isinstance(argument, float) and not math.isfinite(argument):
        return {"$float": repr(argument)}
    if argument is None or isinstance(argument, (bool, int, float, str)):
        return argument
    if isinstance(argument, Slot):
        return {"$input": argument.position}
    if isinstance(argument, GraphName):
        return {"$graph": argument.name}
    if isinstance(argument, (list, tuple)):
        items = [encode(item, keep_tuples) for item in argument]
        return {"$tuple": items} if keep_tuples and isinstance(argument, tuple) else items
    if isinstance(argument, dict) and all(
        isinstance(key, str) and (key == WEIGHTS or not key.startswith("$")) for key in argument
    ):
        return {key: encode(item, keep_tuples) for key, item in argument.items()}
    raise ModelError(
        f"a {type(argument).__name__} cannot be saved as an argument: "
        "use numbers, strings, lists and dicts, and keep arrays in weights"
    )


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if not any(str(key)[:1] == "$" for key in data):
        return {key: decode(item) for key, item in data.items()}
    if data.keys() == {"$float"} and data["$float"] in ("inf", "-inf", "nan"):
        return float(data["$float"])
    if data.keys() == {"$tuple"} and isinstance(data["$tuple"], list):
        return tuple(decode(data["$tuple"]))
    if data.keys() == {"$input"} and is_count(data["$input"]):
        return Slot(int(data["$input"]))
    if data.keys() == {"$graph"} and isinstance(data["$graph"], str):
        return GraphName(data["$graph"])
    raise ModelError(f"cannot read the argument {brief(data)}")


def decode_arguments(data: Any) -> Any:
    """A row's arguments: a list, a dict or None."""
    if isinstance(data, dict) and WEIGHTS in data:
        rest = decode_arguments({key: item for key, item in data.items() if key != WEIGHTS})
        weights = decode(data[WEIGHTS])
        if not (isinstance(weights, dict) and all(type(s) is Slot for s in weights.values())):
            raise ModelError(f"{WEIGHTS} must map names to inputs, not be {brief(data[WEIGHTS])}")
        return {**rest, WEIGHTS: weights} if weights else rest
    arguments = decode(data)
    allowed = dict if isinstance(data, dict) else (list, tuple)
    if not (arguments is None or isinstance(arguments, allowed)):
        raise ModelError(f"arguments must be a tuple, a dict or None, not {brief(data)}")
    return arguments
