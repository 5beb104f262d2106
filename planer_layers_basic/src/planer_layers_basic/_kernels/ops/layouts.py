"""Takes arrays of any strides into a schedule, and copies them to the layouts of kernels."""

from __future__ import annotations

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.ops.pixelwise import Joining
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.kernel import shared
from planer_layers_basic._kernels.runtime.places import Place, outermost_first
from planer_layers_basic._kernels.runtime.schedule import Schedule


def in_memory_order(x: Array) -> tuple[Array, Shape]:
    """`x.transpose(order)`, contiguous, and that order. Only an array with gaps is copied."""
    order = tuple(range(x.ndim) if x.flags.c_contiguous else outermost_first(x.strides))
    x = x.transpose(order)
    return x if x.flags.c_contiguous and x.flags.aligned else np.array(x, order="C"), order


def contiguous(schedule: Schedule, place: Place, threads: int) -> Place:
    """As the first kernel of a schedule, a copy fills the time that the threads take to wake."""
    if place.contiguous:
        return place
    threads = threads if place.size > memory.CACHED else 1
    last = len(place.shape) - 1
    copying = shared(Joining, place.shape, last, (range(place.shape[last]),), threads)
    return schedule.add(copying, [place])
