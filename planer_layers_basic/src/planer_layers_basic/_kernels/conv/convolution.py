"""Finds a convolution's kernel and packs its weights, for a plan or for a direct call."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from planer_core import Array, Shape, WeightCache
from planer_layers_basic._kernels.conv import portable
from planer_layers_basic._kernels.conv.base import ConvKernel
from planer_layers_basic._kernels.conv.choice import Form, choose
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.ops.layouts import contiguous, in_memory_order
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.kernel import Packed, shared
from planer_layers_basic._kernels.runtime.places import channels_last
from planer_layers_basic._kernels.runtime.schedule import Schedule
from planer_layers_basic._support import settings

_SCHEDULES_KEPT = 4  # for the weights of a layer that is called directly

packings = WeightCache(weak=True)
"""Shared between plans and layers, and gone with the last plan that uses them."""
_schedules = WeightCache()  # gone with the weights


class Weights(NamedTuple):
    """A layer's read-only arrays, for `convolution * scale + bias`. Any may be None."""

    weight: Array
    scale: Array
    bias: Array


def packed(kernel: ConvKernel, weights: Weights) -> Packed:
    """The weights as the kernel needs them."""
    filters, factor = kernel.geometry.filters, kernel.ending.factor

    def pack() -> Packed:
        scale = np.ones(filters, np.float32) if weights.scale is None else weights.scale
        bias = np.zeros(filters, np.float32) if weights.bias is None else weights.bias
        return kernel.pack(weights.weight, scale * factor, bias * factor)

    return packings.get(weights, pack, (kernel.layout, kernel.geometry.groups, factor))


def convolve(x: Array, weight: Array, bias: Array, geometry: Geometry, transposed: bool) -> Array:
    """One convolution of NCHW floats, on any backend. `bias` may be None."""
    if not (type(x) is type(weight) is np.ndarray and x.dtype == memory.FLOAT):
        y = (portable.convolve_transposed if transposed else portable.convolve)(x, weight, geometry)
        if bias is not None:
            y += bias.reshape(-1, *[1] * len(geometry.axes))
        return y
    form: Form = "transposed" if transposed else "ordinary"
    (x, order), now = in_memory_order(x), settings.current()
    recent: deque[tuple[Hashable, Schedule]]
    recent = _schedules.get((weight, bias), lambda: deque(maxlen=_SCHEDULES_KEPT), form)
    key = geometry, order, now
    schedule = dict(recent.copy()).get(key)  # a copy, since another thread may add to it
    if schedule is None:
        kernel = shared(choose, geometry, form, (), now, None)
        schedule = _alone(kernel, packed(kernel, Weights(weight, None, bias)), x.shape, order)
        recent.append((key, schedule))
    with np.errstate(all="ignore"):  # an uneven tile may overflow before it is computed directly
        return schedule([x])[0]


def _alone(kernel: ConvKernel, weights: Packed, shape: Shape, order: Shape) -> Schedule:
    schedule, last = Schedule(), channels_last(len(shape))
    x = contiguous(schedule, schedule.input(shape).restored(order).transposed(last), kernel.threads)
    schedule.finish([schedule.add(kernel, [x], weights).restored(last)])
    return schedule
