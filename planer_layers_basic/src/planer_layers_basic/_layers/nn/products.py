"""Products of two computed arrays: matrix products, Einstein sums and attention."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, Value, namespace
from planer_core.sizes import broadcast_shapes
from planer_layers_basic._kernels.runtime.threads import blockwise, matmul
from planer_layers_basic._layers.standard import Standard, promoted_type
from planer_layers_basic._support.arguments import flag, number
from planer_layers_basic._support.arrays import cast, listed, narrowed, promoted, total, widened

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
# Attention works through the queries in runs, so that its scores stay within this many values.
_MOST_SCORES = 1 << 24


def _product(a: Array, b: Array) -> Array:
    """a @ b for arrays of one type with at least two axes."""
    if a.size == 0 or b.size == 0:
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return namespace(a).zeros(shape, dtype=a.dtype)
    if a.dtype == np.float16:
        return narrowed(matmul(widened(a), widened(b)), a)
    return matmul(a, b)


class _Product(Standard):
    family = "dense"

    def _result_type(self, *inputs: Value) -> Any:
        dtype = promoted_type(inputs)
        return dtype if dtype is not None and dtype.kind == "f" else None


class MatMul(_Product):
    """From `[a, b]`: a @ b, by NumPy's rules."""

    def forward(self, x: Any) -> Array:
        a, b = promoted(listed(x, 2, 2))
        shape = self.output_shape(a.shape, b.shape)
        a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        return _product(a, b).reshape(shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        a, b = shapes
        if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
            raise LayerError("the inner sizes of the matrices differ")
        return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])

    def flops(self, *shapes: Shape) -> int:
        return 2 * shapes[0][-1] * math.prod(self.output_shape(*shapes))

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return Footprint() if axis < -2 and min(map(len, shapes)) > 1 else None


class Einsum(_Product):
    """The Einstein sum of its inputs by `equation`, such as "bij,bjk->bik".

    The inputs are contracted from left to right, by matrix products.
    """

    def __init__(self, equation: str) -> None:
        pattern = f"{_TERM}(?:,{_TERM})*(?:->{_TERM})?"
        if not isinstance(equation, str) or not re.fullmatch(pattern, equation.replace(" ", "")):
            raise LayerError(f"{equation!r} is not an einsum equation")
        self.equation = equation

    def _labels(self, shapes: Sequence[Shape]) -> tuple[list[str], str, dict[str, int]]:
        """A letter for each axis of the inputs and of the result, and each letter's size."""
        left, arrow, result = self.equation.replace(" ", "").partition("->")
        terms = left.split(",")
        if len(terms) != len(shapes):
            raise LayerError(f"it takes {len(terms)} inputs, and was given {len(shapes)}")
        if not arrow:
            once = [label for label, n in Counter(left).items() if n == 1 and label.isalpha()]
            result = "..." + "".join(sorted(once))
        hidden = [
            len(s) - len(t) + 3 if "." in t else 0 for t, s in zip(terms, shapes, strict=True)
        ]
        spare = "".join(chr(ord("\N{GREEK SMALL LETTER ALPHA}") + i) for i in range(max(hidden)))
        terms = [
            t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)
        ]
        result = result.replace("...", spare)
        sizes: dict[str, int] = {}
        for term, shape in zip(terms, shapes, strict=True):
            if len(term) != len(shape):
                raise LayerError(f"the equation does not fit an input of {len(shape)} axes")
            for label, size in zip(term, shape, strict=True):
                (sizes[label],) = broadcast_shapes([size], [sizes.get(label, 1)])
        if len(set(result)) < len(result) or not set(result) <= set(sizes):
            raise LayerError("each letter of the result must be new there, and come from an input")
        return terms, result, sizes

    def forward(self, x: Any) -> Array:
        arrays = promoted(listed(x))
        xp = namespace(arrays)
        terms, result, sizes = self._labels([array.shape for array in arrays])
        y, held = None, ""
        for k, (array, term) in enumerate(zip(arrays, terms, strict=True)):
            later = result + "".join(terms[k + 1 :])
            array = xp.broadcast_to(array, tuple(sizes[label] for label in term))
            array, term = _simplified(xp, array, term, later + held)
            y, held = (array, term) if k == 0 else _contracted(y, held, array, term, later)
        return _arranged(y, held, result)

    def output_shape(self, *shapes: Shape) -> Shape:
        _, result, sizes = self._labels(shapes)
        return tuple(sizes[label] for label in result)

    def flops(self, *shapes: Shape) -> int:
        terms, result, sizes = self._labels(shapes)
        count, held = 0, set(terms[0])
        for k, term in enumerate(terms[1:], 2):
            held |= set(term)
            count += 2 * math.prod(sizes[label] for label in held)
            held &= set(result + "".join(terms[k:]))
        return count or math.prod(shapes[0])


def _arranged(x: Array, labels: str, order: str) -> Array:
    return x if labels == order else x.transpose(tuple(labels.index(label) for label in order))


def _simplified(xp: Any, x: Array, labels: str, needed: str) -> tuple[Array, str]:
    """Take the diagonals of repeated letters, and sum over those that nothing else needs."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            x = xp.diagonal(x, 0, first, labels.index(label, first + 1))
            labels = labels.replace(label, "", 2) + label
    unused = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    if unused:
        x = xp.sum(x, axis=unused, dtype=x.dtype)
    return x, "".join(label for label in labels if label in needed)


def _contracted(a: Array, in_a: str, b: Array, in_b: str, needed: str) -> tuple[Array, str]:
    sizes = dict(zip(in_a + in_b, a.shape + b.shape, strict=True))
    batch = "".join(label for label in in_a if label in in_b and label in needed)
    inner = "".join(label for label in in_a if label in in_b and label not in needed)
    rows = "".join(label for label in in_a if label not in in_b)
    columns = "".join(label for label in in_b if label not in in_a)

    def grouped(x: Array, labels: str, *groups: str) -> Array:
        shape = tuple(math.prod(sizes[label] for label in group) for group in groups)
        return _arranged(x, labels, "".join(groups)).reshape(shape)

    y = _product(grouped(a, in_a, batch, rows, inner), grouped(b, in_b, batch, inner, columns))
    labels = batch + rows + columns
    return y.reshape(tuple(sizes[label] for label in labels)), labels


class Attention(Standard):
    """Scaled dot-product attention of `[q, k, v]` or `[q, k, v, mask]`.

    q, k, v and the result are (..., heads, length, size). Keys and values with fewer heads are
    shared by runs of query heads. The mask broadcasts to (..., queries, keys). A boolean one is
    true where a query may attend, and any other is added to the scores.

    Args:
        scale: The factor of the scores. The default is 1 / sqrt(size).
        causal: Whether query i attends only to the keys up to i.
        softcap: Bounds the scores, as `softcap * tanh(scores / softcap)`.
    """

    family = "attention"
    _least_total = 1  # with 0, a row that is masked throughout gives NaN, as a plain softmax does
    _most_inputs, _clears = 4, False  # these too are for FusedAttention, which explains them

    def __init__(
        self, scale: float | None = None, causal: bool = False, softcap: float | None = None
    ) -> None:
        self.scale = None if scale is None else number("scale", scale)
        self.causal = flag("causal", causal)
        self.softcap = None if softcap is None else number("softcap", softcap)

    def forward(self, x: Any) -> Array:
        given = listed(x, 3, self._most_inputs)
        xp, shape = namespace(given), self.output_shape(*(array.shape for array in given))
        q, k, v = (widened(array) for array in promoted(given[:3]))
        k, v = _for_each_head(xp, q, k), _for_each_head(xp, q, v)
        if 0 in shape or k.shape[-2] == 0:
            return xp.zeros(shape, dtype=given[0].dtype)
        q = q * (q.shape[-1] ** -0.5 if self.scale is None else self.scale)
        run = max(_MOST_SCORES // (math.prod(shape[:-2]) * k.shape[-2]), 1)
        parts = [
            self._attend(xp, q, k, v, given[3:], slice(start, min(start + run, shape[-2])))
            for start in range(0, shape[-2], run)
        ]
        return narrowed(parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=-2), given[0])

    def _attend(
        self, xp: Any, q: Array, k: Array, v: Array, masks: list[Array], rows: slice
    ) -> Array:
        scores = _product(q[..., rows, :], xp.swapaxes(k, -1, -2))
        if self.softcap:
            scores = xp.tanh(scores / self.softcap) * self.softcap
        never = xp.asarray(-math.inf, dtype=scores.dtype)
        masks = [m[..., rows, :] if m.ndim > 1 and m.shape[-2] > 1 else m for m in masks]
        for hidden in masks[1:]:
            scores = xp.where(hidden != 0, xp.zeros((), dtype=scores.dtype), scores)
        for mask in masks[:1]:
            if mask.dtype == bool:
                scores = xp.where(mask, scores, never)
            else:
                scores = scores + cast(mask, scores.dtype)
        if self.causal:
            past = xp.arange(rows.start, rows.stop).reshape(-1, 1) >= xp.arange(k.shape[-2])
            scores = xp.where(past, scores, never)
        weigh = functools.partial(_weights, xp, self._least_total)
        weights = blockwise(weigh, scores, inner=1)
        if self._clears:
            weights = xp.where(xp.isnan(weights), xp.zeros((), dtype=weights.dtype), weights)
        return _product(weights, v)

    def output_shape(self, *shapes: Shape) -> Shape:
        q, k, v, *mask = shapes
        if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
            raise LayerError("keys must have the queries' size, and each must have a value")
        for shape in mask:
            if broadcast_shapes(shape[-2:], (q[-2], k[-2])) != (q[-2], k[-2]):
                raise LayerError("the mask does not fit the queries and keys")
        batches = [shape[:-2] for shape in (q, _ungrouped(q, k), _ungrouped(q, v), *mask)]
        return (*broadcast_shapes(*batches), q[-2], v[-1])

    def flops(self, *shapes: Shape) -> int:
        q, k, v = shapes[:3]
        return math.prod(self.output_shape(*shapes)[:-1]) * k[-2] * (2 * q[-1] + 2 * v[-1] + 5)


def _ungrouped(queries: Shape, shape: Shape) -> Shape:
    """The shape of keys or values once each query head has its own."""
    if len(queries) > 2 and len(shape) > 2 and 1 < shape[-3] < queries[-3]:
        return (*shape[:-3], queries[-3] // shape[-3] * shape[-3], *shape[-2:])
    return shape


def _for_each_head(xp: Any, queries: Array, x: Array) -> Array:
    shape = _ungrouped(queries.shape, x.shape)
    return x if shape == x.shape else xp.repeat(x, shape[-3] // x.shape[-3], axis=x.ndim - 3)


def _weights(xp: Any, least_total: int, scores: Array) -> Array:
    """The softmax of each row, and zeros for a row that is masked throughout."""
    # As a Python number, it would make NumPy 1 compute all that follows in float64.
    lowest = np.finfo(scores.dtype).min
    weights = scores - xp.maximum(xp.max(scores, axis=-1, keepdims=True), lowest)
    xp.exp(weights, out=weights)
    # Every other row holds exp(0), so its total is at least 1.
    weights *= 1 / xp.maximum(total(weights, (weights.ndim - 1,)), least_total)
    return weights
