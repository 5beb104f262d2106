"""Measures what rounded weights do to a net's results."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from planer_core import Array, Graph, ModelError, Net, PlanerError, leaves
from planer_core.tools import nested_nodes
from planer_layers_basic.graphs._shapes import with_shapes

_LIMITS = {"int8": 2e-2, "float16": 5e-3}
# A share of labels needs many of them, so noise is drawn again until one of these is reached.
_ENOUGH_LABELS, _MOST_INPUT_VALUES = 512, 1 << 20


def check_rounding(graph: Graph, int8: bool, example: Any, stored: Graph) -> float | None:
    """The stored graph's error on the example, or else on noise. Raises if it is past the limit."""
    form = "int8" if int8 else "float16"
    exact, rounded = Net.from_graph(graph), Net.from_graph(stored)
    example = example if isinstance(example, tuple | None) else (example,)
    results: list[tuple[list[Array], list[Array]]] = []
    is_random = any(node.layer and node.layer.is_random for node in nested_nodes(graph))
    for inputs in () if is_random else [example] if example else _noise(graph):
        with suppress(*() if example else (PlanerError,)):  # not every net takes noise
            reference = list(leaves(exact(*inputs), np.ndarray))
            results.append((list(leaves(rounded(*inputs), np.ndarray)), reference))
        labels = sum(y.size for _, ys in results for y in ys if y.dtype.kind != "f")
        if not 0 < labels < _ENOUGH_LABELS:
            break
    if not results:
        if form == "float16":  # each weight was still checked by itself
            return None
        cause = "the net draws random numbers" if is_random else "it needs an example input"
        raise ModelError(f"the error of int8 weights cannot be measured: {cause}")
    error = result_error(results)
    if not error <= _LIMITS[form]:
        raise ModelError(
            f"{form} weights change the result for {'the example' if example else 'noise'} by "
            f"{error:.1e}, and the limit is {_LIMITS[form]:.0e}: save without {form}"
            + ("" if example else ", or give a real example")
        )
    return error


def _noise(graph: Graph) -> Iterator[list[Array]]:
    random = np.random.default_rng(0)

    def draw(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if dtype.kind == "f":
            return np.asarray(random.standard_normal(shape), dtype)
        # Wider integers may be indices or masks.
        return np.asarray(random.integers(256 if dtype == np.uint8 else 2, size=shape), dtype)

    inputs = with_shapes(graph).inputs
    shapes = [tuple(1 if n is None else n for n in value.shape or ()) for value in inputs]
    for _ in range(1 + _MOST_INPUT_VALUES // (1 + sum(map(math.prod, shapes)))):
        yield list(map(draw, shapes, (np.dtype(value.dtype or "f4") for value in inputs)))


def result_error(results: list[tuple[list[Array], list[Array]]]) -> float:
    """For the worst output: `max|change| / max|value|`, or the share of labels that changed.

    Each item is the outputs of one call: ours, and the exact ones.
    """
    if any([y.shape for y in ours] != [y.shape for y in exact] for ours, exact in results):
        return math.inf
    errors = [0.0]
    for calls in zip(*(zip(*result, strict=True) for result in results), strict=False):
        ours, exact = (np.concatenate(side, axis=None) for side in zip(*calls, strict=True))
        if exact.dtype.kind != "f":
            errors.append(np.count_nonzero(ours != exact) / max(exact.size, 1))
            continue
        if not (finite := np.isfinite(exact)).all():
            if not np.array_equal(ours[~finite], exact[~finite], equal_nan=True):
                return math.inf
            ours, exact = ours[finite], exact[finite]
        largest = float(np.abs(exact).max(initial=0))
        errors.append(float(np.abs(ours - exact).max(initial=0)) / (largest or 1))
    return float(np.max(errors))
