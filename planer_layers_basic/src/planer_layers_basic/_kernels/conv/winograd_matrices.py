"""The transforms of Winograd's F(m, 3), derived from their interpolation points."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.runtime.memory import constant

TAPS = 9  # of a 3x3 convolution

# Beside infinity. These points keep float32 errors smallest; the second is always 1.
POINTS = {
    2: (0, 1, -1),
    3: (0, 1, -1, 2),
    4: (0, 1, -1, 0.5, -2),
    6: (0, 1, -1, 2, -2, 0.5, -0.5),
}


class Transforms(NamedTuple):
    """`input` and `output` work along one axis, and `weight` on all nine taps at once."""

    input: Array
    weight: Array
    output: Array
    taps: tuple[Array, Array]
    """Undoes `weight`: nine of the positions, and the matrix that takes them back to the taps."""


@functools.cache
def transforms(m: int) -> Transforms:
    points = np.array(POINTS[m], float)

    def evaluation(terms: int) -> Array:
        """Takes a polynomial's coefficients to its values at the points, and at infinity."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, n) for n in range(len(points))]
    # Lagrange's polynomials, with their denominators moved to the weights so that these are exact.
    lagrange = [np.append(np.poly(roots)[::-1], 0) for roots in others]
    denominators = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    one_way = evaluation(3) / np.array([*denominators, 1])[:, None]
    enough = np.array([0, 1, m + 1])  # the points 0, 1 and infinity
    back = np.linalg.inv(one_way[enough])
    return Transforms(
        constant(np.vstack([*lagrange, np.poly(points)[::-1]]).astype(np.float32)),
        constant(np.kron(one_way, one_way).astype(np.float32)),
        constant(np.ascontiguousarray(evaluation(m).T, np.float32)),
        (np.add.outer(enough * (m + 2), enough).ravel(), np.kron(back, back).astype(np.float32)),
    )
