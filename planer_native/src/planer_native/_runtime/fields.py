"""What the functions of `records.py` are made of. The build writes that module from the C."""

from __future__ import annotations

import struct
from typing import Any

from planer_core.sizes import Size, derived

_LARGEST_FLOAT = 2.0**128 - 2.0**103  # from here on, float32 rounds to infinity


def number(value: Any) -> int:
    """A float as a field of a record."""
    if type(value) is Size:
        return derived(number, value)  # type: ignore[no-any-return]
    if abs(value) >= _LARGEST_FLOAT:
        value *= float("inf")
    return int.from_bytes(struct.pack("<f", value), "little")


def headed(kind: int, fields: list[Any]) -> list[Any]:
    """A record after its `header`."""
    return [kind, len(fields), *fields]


def misfit(record: str, field: str) -> TypeError:
    return TypeError(f"{field} has the wrong number of values for the record {record}")
