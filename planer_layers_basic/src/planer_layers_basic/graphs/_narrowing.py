"""Chooses the weights that a file may store as float16 or int8, and rounds them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, Layer, ModelError, Value

# With int8, the smallest weights stay as they are, up to this share of all values. They are first
# layers, depthwise kernels and tables: cheap to keep, and the most harmed by rounding.
_EXACT_SHARE = 0.01
_FLOAT16_LOSS = 5e-3  # an array that would lose more than this share stays float32
_SHORTEST_RUN = 256  # a long channel gets a scale for each run of at least this many values
# A layer that holds graphs takes their weights as its inputs.
_FAMILIES_WITH_WEIGHTS = ("dense", "convolution", "recurrent", "control")


def narrowed(
    layers: Mapping[str, Layer],
    arrays: Mapping[Any, Array],
    keys: Mapping[str, Sequence[Any]],
    tables: Collection[str],
    float16: bool,
    int8: bool,
) -> tuple[set[Any], dict[Any, Array]]:
    """The keys of the arrays to halve, and the bytes of those in int8. `keys` has each layer's."""
    single = {key for key, array in arrays.items() if array.dtype == np.float32}
    halved, roundable = set(single if float16 else ()), set(single if int8 else ())
    for name, own in keys.items():
        if name in tables or layers[name].family == "normalization":
            roundable.difference_update(own)
        is_table = name in tables or (float16 and _is_far_from_zero(layers[name]))
        halved -= {k for k in own if k in halved and not _halves(arrays[k], name, is_table)}
    return halved, {key: _to_int8(arrays[key]) for key in _worth_rounding(arrays, roundable)}


def is_weight(graph: Graph, constant: Value) -> bool:
    """Whether it only feeds products and look-ups, unlike a mask, a grid or a threshold."""
    pending, seen = [constant], {constant}
    while pending:
        for node in graph.consumers(value := pending.pop()):
            if node is None or node.layer is None:
                return False
            is_lookup = node.layer.name == "gather" and value is constant and len(node.inputs) > 1
            if node.layer.family == "shape" and not node.layer.reads_shapes_only:
                pending += set(node.outputs) - seen
                seen.update(node.outputs)
            elif not (is_lookup or node.layer.family in _FAMILIES_WITH_WEIGHTS):
                return False
    return True


def _is_far_from_zero(layer: Layer) -> bool:
    """Whether it is a norm whose mean would move by a part of its deviation that matters."""
    if not {"mean", "variance"} <= set(layer._parameters):
        return False
    mean, variance = (np.abs(vars(layer)[name]) for name in ("mean", "variance"))
    return bool((mean * 2**-11 > _FLOAT16_LOSS * np.sqrt(variance)).any())


def _halves(array: Array, name: str, is_table: bool) -> bool:
    """Whether float16 holds it: a table exactly, and a weight without underflow."""
    values = array[np.isfinite(array)]
    with np.errstate(all="ignore"):
        lost = np.abs(values.astype(np.float16) - values)
    if is_table:
        return not lost.any()
    if np.isinf(lost).any():
        raise ModelError(f"layer {name!r} has weights that overflow float16: save as float32")
    # A matrix's values are summed, so small ones vanish anyway. A variance or a gain stands alone.
    sizes = np.abs(values).max(initial=0) if _has_channels(array) else np.abs(values)
    return bool((lost <= _FLOAT16_LOSS * sizes).all())


def _has_channels(array: Array) -> bool:
    return bool(array.size) and sum(size > 1 for size in array.shape) > 1


def _worth_rounding(arrays: Mapping[Any, Array], roundable: set[Any]) -> set[Any]:
    """Matrices and kernels. Biases are few, and int8 cannot hold infinities."""
    allowance = _EXACT_SHARE * sum(array.size for array in arrays.values())
    rounded = set()
    for key, array in sorted(arrays.items(), key=lambda item: item[1].size):
        if key in roundable and _has_channels(array) and np.isfinite(array).all():
            allowance -= array.size
            if allowance < 0:
                rounded.add(key)
    return rounded


def _to_int8(array: Array) -> Array:
    """The bytes of a scale for each run, and then of the values. No run spans two channels."""
    channel = array.size // next(size for size in array.shape if size > 1)
    lengths = (
        length
        for low in range(1, math.isqrt(channel) + 1)
        if channel % low == 0
        for length in (low, channel // low)
    )
    runs = np.ascontiguousarray(array).reshape(
        -1, min((n for n in lengths if n >= _SHORTEST_RUN), default=channel)
    )
    scales = (np.abs(runs).max(1, keepdims=True) / 127).astype("<f4")
    exact = runs / np.where(scales > 0, scales, 1)
    steps = np.rint(exact)
    for group in math.prod(array.shape[2:]), runs.shape[1]:  # each kernel, and then each run
        _balance(steps.reshape(-1, group), exact.reshape(-1, group))
    octets = steps.clip(-127, 127).astype(np.int8).reshape(-1).view(np.uint8)
    return np.concatenate([scales.reshape(-1).view(np.uint8), octets])


def _balance(steps: Array, exact: Array) -> None:
    """Round the closest calls in each row the other way, until the row's errors cancel.

    Neighbouring inputs are alike, so a layer's error follows the sum of its weights' errors.
    """
    errors = exact - steps
    excess = np.rint(errors.sum(1, keepdims=True))
    errors *= np.sign(excess)
    last_kept = (errors.shape[1] - 1 - abs(excess).astype(np.intp)).clip(0)
    steps += np.sign(excess) * (errors > np.take_along_axis(np.sort(errors), last_kept, 1))
