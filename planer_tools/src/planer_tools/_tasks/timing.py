"""Times a net on made-up input."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Net, Shape

_DEFAULT_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 2.0, 3, 100


def random_input(shape: Shape, dtype: Any = None) -> Array:
    """Seeded noise; zeros and ones where the input holds integers, which may be indices."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype or np.float32)
    values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape)
    return np.asarray(values, dtype)


def time_calls(
    net: Net, inputs: Sequence[Array], repeat: int | None, report: Callable[[float, str], None]
) -> tuple[float, list[float]]:
    """The seconds of the first call, and of `repeat` more. None asks for about two seconds."""

    def call() -> float:
        start = time.perf_counter()
        net(*inputs)
        return time.perf_counter() - start

    first, times = call(), [call()]
    repeat = repeat or min(
        max(int(_DEFAULT_SECONDS / (times[0] + 1e-9)), _FEWEST_CALLS), _MOST_CALLS
    )
    while len(times) < repeat:
        report(len(times) / repeat, f"call {len(times) + 1} of {repeat}")
        times.append(call())
    return first, times
