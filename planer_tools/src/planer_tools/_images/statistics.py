"""Exact statistics of more values than fit in memory. NaN and infinity are left out."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from planer_core import Array

Blocks: TypeAlias = Callable[[], Iterable[Array]]
"""Gives the values anew, as float32 blocks with one row for each group that is measured."""

_HALF = 1 << 16
_MOST_SORTED = 1 << 18  # values of a group, up to which sorting them beats counting them
_SPECK_PIXELS = 64


def _finite(row: Array) -> Array:
    keep = np.isfinite(row)
    return row if keep.all() else row[keep]


def mean_and_deviation(blocks: Blocks, groups: int) -> tuple[Array, Array]:
    count, mean, squares = np.zeros((3, groups))
    for block in blocks():
        for k, row in enumerate(map(_finite, block)):
            if len(row):
                # Chan's update, in which a large mean cannot swallow a small deviation.
                own, total = row.mean(dtype=np.float64), count[k] + len(row)
                squares[k] += np.square(row.astype(np.float64) - own).sum()
                squares[k] += (own - mean[k]) ** 2 * count[k] * len(row) / total
                mean[k] += (own - mean[k]) * len(row) / total
                count[k] = total
    return mean, np.sqrt(squares / np.maximum(count, 1))


def percentiles(blocks: Blocks, groups: int, wanted: Sequence[float]) -> Array:
    """What `np.percentile` gives, with a row for each percentile and a column for each group.

    A single small block is sorted. Otherwise, one pass counts the values by the first half of their
    bits. A second counts by the other half, among those that share the first with a wanted value.
    """
    stream = iter(blocks())
    first = next(stream, np.zeros((groups, 0), np.float32))
    if first.shape[1] <= _MOST_SORTED and next(stream, None) is None:
        return np.stack([_by_sorting(_finite(row), wanted) for row in first], 1)
    del first, stream
    coarse = _coarse_counts(blocks, groups)
    totals = coarse.cumsum(1)
    positions = np.outer(np.maximum(totals[:, -1] - 1, 0), wanted) / 100
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)], 1).astype(np.int64)
    buckets = [np.searchsorted(totals[k], ranks[k], "right").tolist() for k in range(groups)]
    fine = [{bucket: np.zeros(_HALF, np.int64) for bucket in each} for each in buckets]
    for block in blocks():
        for k, keys in enumerate(map(_keys, block)):
            for bucket, counts in fine[k].items():
                counts += np.bincount(keys[keys >> 16 == bucket] & 0xFFFF, minlength=_HALF)
    values = np.zeros(ranks.shape)
    for k in np.flatnonzero(totals[:, -1]).tolist():
        for column, bucket in enumerate(buckets[k]):
            rank = ranks[k, column] - totals[k, bucket] + coarse[k, bucket]
            rest = int(np.searchsorted(fine[k][bucket].cumsum(), rank, "right"))
            values[k, column] = _value(bucket << 16 | rest)
    low, high = np.split(values, 2, 1)
    return (low + (high - low) * (positions % 1)).T


def _by_sorting(row: Array, wanted: Sequence[float]) -> Array:
    ordered = np.sort(row) if len(row) else np.zeros(1)
    positions = (len(ordered) - 1) * np.asarray(wanted) / 100
    low, high = ordered[np.array([np.floor(positions), np.ceil(positions)], int)].astype(float)
    return low + (high - low) * (positions % 1)


def brightest(blocks: Blocks, planes: int) -> float:
    """The top of one group's values without dust and hot pixels, rounded down by under 1%.

    No share of the picture tells those from a few cells in an empty field. So they are what lies
    far above nearly all of the foreground, or is too small to be an object.
    """
    counts = _coarse_counts(blocks, 1)[0]
    used = np.flatnonzero(counts)
    if not len(used):
        return 0
    levels, totals = np.array([_value(int(k) << 16) for k in used]), counts[used].cumsum()

    def level(rank: float) -> float:
        return float(levels[np.searchsorted(totals, rank)])

    def rank(value: float) -> int:
        return int(counts[used][levels <= value].sum())

    total = int(totals[-1])
    median = level(total / 2)
    noise = median - level(total * 0.16)
    background = rank(median + min(4 * noise + abs(median) / 50, abs(median) / 2))
    specks = max(total // 10_000, min(_SPECK_PIXELS * planes, total // 100))
    typical = level(total - max(specks, (total - background) // 10))
    kept = rank(typical + 3 * (typical - median))
    return level(max(kept - max(kept - background, 0) // 100 - kept // 10_000, rank(typical)))


def _coarse_counts(blocks: Blocks, groups: int) -> Array:
    counts = np.zeros((groups, _HALF), np.int64)
    for block in blocks():
        for k, row in enumerate(block):
            counts[k] += np.bincount(_keys(row) >> 16, minlength=_HALF)
    return counts


def _keys(row: Array) -> Array:
    """Integers from 0 that are in the order of the floats."""
    bits = np.ascontiguousarray(_finite(row)).view(np.int32).astype(np.int64)
    return np.where(bits < 0, ~bits, bits + (1 << 31))


def _value(key: int) -> float:
    return float(np.int32(key - (1 << 31) if key >> 31 else ~key).view(np.float32))
