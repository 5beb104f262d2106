"""The project's measure of error, and its limits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

LAYER, NETWORK, HALF_STORAGE, INT8_STORAGE = 1e-4, 3e-4, 5e-3, 2e-2


def pairs(ours: Any, reference: Any) -> Iterator[tuple[Any, Any]]:
    """Corresponding arrays of two results. Parts that do not correspond come as they are."""
    if isinstance(ours, dict) and isinstance(reference, dict) and list(ours) == list(reference):
        ours, reference = list(ours.values()), list(reference.values())
    sequences = isinstance(ours, (tuple, list)) and isinstance(reference, (tuple, list))
    if sequences and len(ours) == len(reference):
        for mine, theirs in zip(ours, reference, strict=True):
            yield from pairs(mine, theirs)
    elif ours is not None or reference is not None:
        yield _array(ours), _array(reference)


def _array(item: Any) -> Any:
    return item if item is None or isinstance(item, (tuple, list, dict)) else np.asarray(item)


def error(ours: Any, reference: Any) -> float:
    """The largest `max|ours - reference| / max|reference|` among the arrays of a result.

    It is infinite unless structure, shapes, types, integers and non-finite values are equal.
    """
    return max((_error(*pair) for pair in pairs(ours, reference)), default=0.0)


def _error(ours: Any, reference: Any) -> float:
    if _kind(ours) != _kind(reference) or not isinstance(ours, np.ndarray):
        return math.inf
    finite = np.isfinite(reference) & (reference.dtype.kind in "fc")
    if not finite.all():
        if not np.array_equal(ours[~finite], reference[~finite], equal_nan=True):
            return math.inf
        ours, reference = ours[finite], reference[finite]
    if not ours.size:
        return 0.0
    with np.errstate(all="ignore"):
        found = float(np.abs(ours - reference).max()) / (float(np.abs(reference).max()) or 1.0)
    return math.inf if math.isnan(found) else found


def _kind(item: Any) -> str:
    return f"{item.dtype}{list(item.shape)}" if isinstance(item, np.ndarray) else f"{item!r:.40}"


def difference(ours: Any, reference: Any) -> str:
    """In words, how the worst array differs."""
    mine, theirs = max(pairs(ours, reference), key=lambda pair: _error(*pair))
    if _kind(mine) != _kind(theirs) or not isinstance(mine, np.ndarray):
        return f"it gives {_kind(mine)} where PyTorch gives {_kind(theirs)}"
    if theirs.dtype.kind not in "fc":
        return f"{np.count_nonzero(mine != theirs)} of {theirs.size} values differ"
    found = _error(mine, theirs)
    return f"error {found:.1e}" if math.isfinite(found) else "infinities or NaNs differ"
