"""Keeps Winograd's algorithm from the convolutions in which its rounding would show."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

from planer_core import Array
from planer_layers_basic._support.settings import forbid_winograd

_SAMPLE, _FEW = 128, 16


def has_plain_weights(weight: Array) -> bool:
    """Whether a filter looks designed and not learned: of one sign, whole, or of few values."""
    taps = math.prod(weight.shape[2:])
    if taps == 1:
        return False
    flat = weight.reshape(-1)
    sample = flat[:: flat.size // (_SAMPLE * taps) * taps + 1]  # this step visits every tap
    if not sample.any():
        return bool(weight.any())
    whole = np.array_equal(sample, np.rint(sample))
    return bool(whole or sample.min() >= 0 or sample.max() <= 0 or len({*sample.tolist()}) <= _FEW)


def directly(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call in which every convolution is direct."""
    context = copy_context()
    context.run(forbid_winograd)
    return context.run(function, *arguments)
