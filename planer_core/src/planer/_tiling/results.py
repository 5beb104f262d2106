"""A net's results, whatever their structure, as a flat list and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, InputError, Net, core, leaves, map_leaves, named_leaves


def run_on_host(net: Net, tile: Array) -> Any:
    """The net's results as NumPy arrays, on whichever backend it ran."""
    result = net(tile)
    return map_leaves(result, tuple({type(y) for _, y in named_leaves(result)}), core().asnumpy)


def flatten(result: Any) -> list[Array]:
    return list(leaves(result, np.ndarray))


def rebuild(like: Any, arrays: Sequence[Array]) -> Any:
    remaining = iter(arrays)
    return map_leaves(like, np.ndarray, lambda _: next(remaining))


def matched(out: Any, result: Any) -> list[Any]:
    """What `out` gives for each array of the result."""
    if out is None:
        return [None] * len(flatten(result))
    if isinstance(result, np.ndarray):
        return [out]
    if isinstance(result, dict):
        if not isinstance(out, dict) or out.keys() != result.keys():
            raise InputError(f"out must be a dict with the keys {list(result)}, as the result is")
        out, result = [out[key] for key in result], list(result.values())
    if not isinstance(out, (tuple, list)) or len(out) != len(result or ()):
        raise InputError(f"out must be a tuple of {len(result or ())}, as the result is")
    return [target for pair in zip(out, result, strict=True) for target in matched(*pair)]
