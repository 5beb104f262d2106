"""Rounds weights up or down so that their errors cancel on inputs like the examples'.

A layer's inputs mostly lie along a few directions, such as their mean. Error along those is the
same for all pixels, so pooling does not average it away. The columns are rounded a block at a
time, and each block makes up for the error so far. That makes a trained net two or three times
as exact, at no cost when it runs.
"""

from __future__ import annotations

import numpy as np

from planer_core import Array

_MOST_DIRECTIONS, _BLOCKS = 32, 48
_LEAST_REST = 0.02  # the share of the inputs' energy that is expected in other directions


def main_directions(rows: Array) -> Array:
    """Of sample rows, as (depth, count), each with its strength over that of all others."""
    rows = rows / (np.abs(rows).max(initial=0) or 1)
    depth, energy = rows.shape[1], float(np.vdot(rows, rows))
    count = min(_MOST_DIRECTIONS, depth // 2, -(-len(rows) // 4)) if energy else 0
    basis = np.random.default_rng(0).standard_normal((depth, count), np.float32)
    for _ in range(3):  # power iteration
        basis = rows.T @ np.linalg.qr(rows @ basis)[0] if count else basis
    rest = max(energy - float(np.vdot(basis, basis)), _LEAST_REST * energy)
    return basis / np.float32(np.sqrt(rest / depth))


def compensated(directions: Array, exact: Array) -> Array:
    """Each of the (rows, depth) values rounded to one of the two whole numbers beside it."""
    exact = np.ascontiguousarray(exact.T)
    levels, missed = np.empty_like(exact), np.zeros((directions.shape[1], exact.shape[1]), "f4")
    wide = directions.astype(float)
    ahead = wide.T @ wide + np.eye(len(missed))  # of the columns that are not rounded yet
    strongest_first = np.argsort(-np.square(wide).sum(1), kind="stable")
    for block in np.array_split(strongest_first, min(len(exact), _BLOCKS)):
        own, along = exact[block], wide[block]
        wanted = own - np.linalg.solve(ahead, along.T).T.astype(np.float32) @ missed
        levels[block] = rounded = np.clip(np.rint(wanted), np.floor(own), np.ceil(own))
        missed += directions[block].T @ (rounded - own)
        ahead -= along.T @ along
    return levels.T
