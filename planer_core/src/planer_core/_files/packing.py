"""Puts the weights of layers into the flat vector, and takes them out again.

In a vector of floats, weights are stored as `_contract.weights` says. In a vector of bytes, each
has its own width, or else a narrower one that its span names.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core._contract.arrays import Array
from planer_core._contract.errors import ModelError, describe
from planer_core._contract.layer import Layer, has_own_load, stored_weights
from planer_core._contract.weights import from_values, frozen, stored_size, to_values
from planer_core._plugins.extras import basic_graphs

# A vector of floats is kept unless it is larger than one of bytes by both of these.
_WASTED_SHARE, _WASTED_BYTES = 0.05, 1024


class Span(NamedTuple):
    """A weight's place in the vector. `form` is "float16" or "int8" for a narrowed float32."""

    start: int
    length: int
    form: str | None = None


Spans = Mapping[str, Sequence[Span]]


def pack(
    layers: Mapping[str, Layer], float16: bool, int8: bool, tables: Collection[str]
) -> tuple[Array, Spans]:
    """The vector, and where each layer's weights are in it. Shared memory is stored once.

    `tables` names the layers whose arrays are no weights, and so must keep their values.
    """
    arrays: dict[Any, Array] = {}
    keys: dict[str, list[Any]] = {}
    for name, layer in layers.items():
        for array in stored_weights(layer):
            address = array.ctypes.data if array.flags.c_contiguous else id(array)
            key = address, array.size, array.dtype
            arrays.setdefault(key, array)
            keys.setdefault(name, []).append(key)
    single = {key for key, array in arrays.items() if array.dtype == np.float32}
    halved, rounded = set(), {}
    if float16 or int8:
        halved, rounded = basic_graphs().narrowed(layers, arrays, keys, tables, float16, int8)
    floats = np.dtype("<f2" if halved == single and float16 else "<f4")
    if (
        rounded
        or halved not in (set(), single)
        or _is_wasteful([*arrays.values()], floats.itemsize)
    ):
        vector, places = _as_bytes(arrays, rounded, halved)
    else:
        vector, places = _as_floats(arrays, floats)
    return vector, {name: [places[key] for key in own] for name, own in keys.items()}


def _is_wasteful(arrays: Sequence[Array], width: int) -> bool:
    wasted = (width - 1) * sum(array.nbytes for array in arrays if array.dtype != np.float32)
    return bool(wasted > max(_WASTED_BYTES, _WASTED_SHARE * width * sum(map(stored_size, arrays))))


def _as_floats(arrays: Mapping[Any, Array], dtype: Any) -> tuple[Array, dict[Any, Span]]:
    vector = np.empty(sum(map(stored_size, arrays.values())), dtype)
    places, start = {}, 0
    for key, array in arrays.items():
        places[key] = Span(start, stored_size(array))
        with np.errstate(all="ignore"):
            vector[start : start + stored_size(array)] = to_values(array)
        start += stored_size(array)
    return vector, places


def _as_bytes(
    arrays: Mapping[Any, Array], rounded: Mapping[Any, Array], halved: set[Any]
) -> tuple[Array, dict[Any, Span]]:
    stored: dict[Any, tuple[Array, str | None]] = {}
    for key, array in arrays.items():
        if key in rounded:
            stored[key] = rounded[key], "int8"
        elif key in halved:
            stored[key] = array.astype("<f2"), "float16"
        else:
            stored[key] = array.astype(array.dtype.newbyteorder("<"), copy=False), None
    parts, places, start = [], {}, 0
    # With the widest types first, every weight is aligned and no padding is needed.
    for key, (array, form) in sorted(stored.items(), key=lambda item: -item[1][0].itemsize):
        parts.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        places[key] = Span(start, array.nbytes, form)
        start += array.nbytes
    return np.concatenate(parts), places


def check_cover(spans: Spans, total: int) -> None:
    """This catches an altered offset, and bounds what decoding the spans can allocate."""
    for name, listed in spans.items():
        if any(span.start + span.length > total for span in listed):
            raise ModelError(f"the weights of layer {name!r} lie beyond the end of the vector")
    end = 0
    places = sorted({span[:2] for listed in spans.values() for span in listed if span.length})
    for start, length in [*places, (total, 0)]:
        if start != end:
            fault = "belongs to no layer" if start > end else "is in two different spans"
            raise ModelError(f"its list of weights was altered: value {min(start, end)} {fault}")
        end += length


def check_fit(layers: Mapping[str, Layer], spans: Spans, in_bytes: bool) -> None:
    """Each layer must have a span of the right length for each of its weights."""

    def fits(span: Span, like: Array) -> bool:
        if span.form is None:
            return bool(span.length == (like.nbytes if in_bytes else stored_size(like)))
        runs, rest = divmod(span.length - like.size, 4)
        whole_runs = runs > 0 and not rest and like.size % runs == 0
        right_length = whole_runs if span.form == "int8" else span.length == 2 * like.size
        return bool(like.dtype == np.float32 and right_length)

    for name, layer in layers.items():
        given, weights = spans.get(name, ()), stored_weights(layer)
        matched = len(given) == len(weights) and all(map(fits, given, weights))
        if len(given) > 1 if has_own_load(layer) else not matched:
            needed = [array.nbytes if in_bytes else stored_size(array) for array in weights]
            raise ModelError(
                f"layer {name!r} has wrong arguments or weights: it needs {needed} values, and "
                f"the file lists {[span.length for span in given]}"
            )


class Unpacker:
    """Gives layers their weights. What the file shares is shared in memory."""

    def __init__(self, vector: Array, spans: Spans) -> None:
        self._vector, self._spans = vector, spans
        self._decoded: dict[Any, Array] = {}

    def fill(self, layers: Mapping[str, Layer]) -> None:
        for name, layer in layers.items():
            try:
                self._fill(layer, self._spans.get(name, ()))
            except Exception as error:
                raise ModelError(f"layer {name!r} cannot load: {describe(error)}") from error

    def _fill(self, layer: Layer, spans: Sequence[Span]) -> None:
        if not has_own_load(layer):
            for weight, span in zip(layer._parameters, spans, strict=True):
                like = getattr(layer, weight)
                if (key := (span, like.dtype, like.size)) not in self._decoded:
                    self._decoded[key] = frozen(self._decode(span, like))
                setattr(layer, weight, self._decoded[key].reshape(like.shape))
        elif spans:
            _, length, form = spans[0]
            count = length // (2 if form else 4 // self._vector.itemsize)
            values = self._decode(spans[0], np.broadcast_to(np.float32(0), count))
            if (taken := layer.load(values)) != count:
                raise ModelError(f"it took {taken} of its {count} weights")

    def _decode(self, span: Span, like: Array) -> Array:
        part = self._vector[span.start : span.start + span.length]
        if part.dtype != np.uint8:
            return from_values(part, like)
        if span.form == "int8":
            scales = part[: -like.size].view("<f4").reshape(-1, 1)
            with np.errstate(all="ignore"):
                array = part[-like.size :].view(np.int8).reshape(len(scales), -1) * scales
        elif like.dtype == bool and (part > 1).any():
            raise ModelError("its weights are not the bytes of a bool array")
        else:
            array = part.view(np.dtype(span.form or like.dtype).newbyteorder("<"))
        array = np.require(array, like.dtype, "A")
        array.flags.writeable = False
        return array
