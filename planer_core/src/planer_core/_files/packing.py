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
from planer_core._contract.weights import (
    HALVES,
    LARGE,
    as_float32,
    as_halves,
    from_values,
    frozen,
    stored_size,
    to_values,
)
from planer_core._plugins.extras import basic_graphs

# A vector of floats is kept unless it is larger than one of bytes by both of these.
_WASTED_SHARE, _WASTED_BYTES = 0.05, 1024
_WORTH_HALVING = 1_000_000  # bytes saved


class Span(NamedTuple):
    """A weight's place in the vector. `form` is "int8" or one of `HALVES` for a float32."""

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
    single = {k for k, array in arrays.items() if array.dtype == np.float32 or array.dtype.names}
    halved, rounded = {} if float16 or int8 else _exact_halves(arrays), {}
    arrays = {key: halved[key] if key in halved else as_float32(a) for key, a in arrays.items()}
    if float16 or int8:
        fit, rounded = basic_graphs().narrowed(layers, arrays, keys, tables, float16, int8)
        halved = {key: arrays[key].astype(HALVES["float16"]) for key in fit}
    is_half = all(key in halved and halved[key].dtype == HALVES["float16"] for key in single)
    floats = np.dtype("<f2" if is_half and (float16 or halved) else "<f4")
    others = [array for key, array in arrays.items() if key not in single]
    count = sum(arrays[key].size for key in single)
    if rounded or (halved and not is_half) or _is_wasteful(others, count, floats.itemsize):
        vector, places = _as_bytes(arrays | halved, rounded)
    else:
        vector, places = _as_floats(arrays, floats)
    return vector, {name: [places[key] for key in own] for name, own in keys.items()}


def _exact_halves(arrays: Mapping[Any, Array]) -> dict[Any, Array]:
    """Those that 16 bits hold exactly, if that saves enough."""
    found = {key: half for key, array in arrays.items() if (half := as_halves(array)).dtype.names}
    older = {key: half for key, half in found.items() if half.dtype == HALVES["float16"]}
    saved, saved_by_older = (sum(half.nbytes for half in each.values()) for each in (found, older))
    if saved - saved_by_older < _WORTH_HALVING <= saved_by_older:  # bfloat16 needs format 3
        return older
    return found if saved >= _WORTH_HALVING else {}


def _is_wasteful(others: Sequence[Array], floats: int, width: int) -> bool:
    octets = sum(array.nbytes for array in others)
    return (width - 1) * octets > max(_WASTED_BYTES, _WASTED_SHARE * width * (octets + floats))


def _as_floats(arrays: Mapping[Any, Array], dtype: Any) -> tuple[Array, dict[Any, Span]]:
    vector = np.empty(sum(map(stored_size, arrays.values())), dtype)
    places, start = {}, 0
    for key, array in arrays.items():
        places[key] = Span(start, stored_size(array))
        with np.errstate(all="ignore"):
            vector[start : start + stored_size(array)] = to_values(as_float32(array))
        start += stored_size(array)
    return vector, places


def _as_bytes(
    arrays: Mapping[Any, Array], rounded: Mapping[Any, Array]
) -> tuple[Array, dict[Any, Span]]:
    stored: dict[Any, tuple[Array, str | None]] = {}
    for key, array in arrays.items():
        if key in rounded:
            stored[key] = rounded[key], "int8"
        elif array.dtype.names:
            stored[key] = array, array.dtype.names[0]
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


def _stays_narrow(layer: Layer, weight: str, span: Span) -> bool:
    """Whether the layer can hold this weight in 16 bits, and it is large enough to matter."""
    may = weight in getattr(layer, "_narrow_weights", ()) and span.form != "int8"
    return may and vars(layer)[weight].size >= LARGE


class Unpacker:
    """Gives layers their weights. What the file shares is shared in memory."""

    def __init__(self, vector: Array, spans: Spans) -> None:
        self._vector, self._spans = vector, spans
        self._decoded: dict[Any, Array] = {}
        self._copies = False

    def fill(self, layers: Mapping[str, Layer]) -> None:
        # A few views must not keep alive a vector whose other weights were widened.
        widened = {
            span
            for name, layer in layers.items()
            for weight, span in zip(layer._parameters, self._spans.get(name, ()), strict=False)
            if (span.form or self._vector.itemsize == 2) and not _stays_narrow(layer, weight, span)
        }
        self._copies |= 2 * sum(span.length for span in widened) > len(self._vector)
        for name, layer in layers.items():
            try:
                self._fill(layer, self._spans.get(name, ()))
            except Exception as error:
                raise ModelError(f"layer {name!r} cannot load: {describe(error)}") from error

    def _fill(self, layer: Layer, spans: Sequence[Span]) -> None:
        if not has_own_load(layer):
            for weight, span in zip(layer._parameters, spans, strict=True):
                like, is_narrow = getattr(layer, weight), _stays_narrow(layer, weight, span)
                if (key := (span, like.dtype, like.size, is_narrow)) not in self._decoded:
                    array = self._decode(span, like)
                    array = array if is_narrow else as_float32(array)
                    self._decoded[key] = frozen(np.array(array) if self._copies else array)
                array = self._decoded[key]
                vars(layer)[weight] = (
                    array if array.shape == like.shape else array.reshape(like.shape)
                )
        elif spans:
            _, length, form = spans[0]
            count = length // (2 if form else 4 if self._vector.itemsize == 1 else 1)
            values = as_float32(self._decode(spans[0], np.broadcast_to(np.float32(0), count)))
            if (taken := layer.load(values)) != count:
                raise ModelError(f"it took {taken} of its {count} weights")

    def _decode(self, span: Span, like: Array) -> Array:
        part = self._vector[span.start : span.start + span.length]
        if span.form in HALVES or (part.dtype == np.float16 and like.dtype == np.float32):
            halves = part.view(HALVES[span.form or "float16"]).reshape(like.shape)
            return halves.copy() if halves.ctypes.data % 2 else halves
        if part.dtype != np.uint8:
            return from_values(part, like)
        if span.form == "int8":
            scales = part[: -like.size].view("<f4").reshape(-1, 1)
            with np.errstate(all="ignore"):
                array = part[-like.size :].view(np.int8).reshape(len(scales), -1) * scales
        elif like.dtype == bool and (part > 1).any():
            raise ModelError("its weights are not the bytes of a bool array")
        else:
            array = part.view(like.dtype.newbyteorder("<"))
        array = np.require(array, like.dtype, "A")
        array.flags.writeable = False
        return array
