"""Strict JSON for model files, and how a layer's arguments are written in it."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from planer_core._deferred import WEIGHTS, Slot
from planer_core._errors import ModelError

MAX_DEPTH = 64


def parse(data: bytes) -> Any:
    """JSON in UTF-8, -16 or -32, with or without a BOM."""
    try:
        document = json.loads(data, object_pairs_hook=_object, parse_constant=_refuse_constant)
    except RecursionError:
        raise ModelError(f"it is nested more than {MAX_DEPTH} levels deep") from None
    except ModelError:
        raise
    except ValueError as error:
        raise ModelError(f"it is truncated, or is not JSON ({error})") from None
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for item in level
            if isinstance(item, (list, dict))
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    if level:
        raise ModelError(f"it is nested more than {MAX_DEPTH} levels deep")
    return document


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ModelError(f"duplicate key {key!r}")
        found[key] = value
    return found


def _refuse_constant(word: str) -> None:
    raise ModelError(f"{word} is not valid JSON")


def line(item: Any) -> str:
    return json.dumps(item, ensure_ascii=False, allow_nan=False)


def encode(argument: Any) -> Any:
    """An argument as plain JSON data. Tuples become lists."""
    if isinstance(argument, np.generic):
        argument = argument.item()
    if isinstance(argument, float) and not math.isfinite(argument):
        return {"$float": repr(argument)}
    if argument is None or isinstance(argument, (bool, int, float, str)):
        return argument
    if isinstance(argument, Slot):
        return {"$input": argument.position}
    if isinstance(argument, (list, tuple)):
        return [encode(item) for item in argument]
    if isinstance(argument, dict) and all(
        isinstance(key, str) and (key == WEIGHTS or not key.startswith("$")) for key in argument
    ):
        return {key: encode(item) for key, item in argument.items()}
    raise ModelError(
        f"a {type(argument).__name__} cannot be saved as an argument: "
        "use numbers, strings, lists and dicts, and keep arrays in weights"
    )


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.keys() == {"$float"} and data["$float"] in ("inf", "-inf", "nan"):
        return float(data["$float"])
    if data.keys() == {"$input"} and type(data["$input"]) is int and data["$input"] >= 0:
        return Slot(data["$input"])
    if any(str(key).startswith("$") and key != WEIGHTS for key in data):
        raise ModelError(f"cannot read the argument {data!r}")
    return {key: decode(item) for key, item in data.items()}
