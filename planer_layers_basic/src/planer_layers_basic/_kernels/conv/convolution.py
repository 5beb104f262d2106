"""Finds a convolution's kernel and packs its weights, for a plan or for a direct call."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from planer_core import Array, WeightCache
from planer_layers_basic._kernels.conv import portable
from planer_layers_basic._kernels.conv.base import ConvKernel
from planer_layers_basic._kernels.conv.choice import Form, choose
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.conv.winograd import DenseBlock
from planer_layers_basic._kernels.ops.pixelwise import channels_last
from planer_layers_basic._kernels.ops.steps import Step
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.kernel import Packed
from planer_layers_basic._kernels.runtime.schedule import Launch, Schedule
from planer_layers_basic._support import settings

_SCHEDULES_KEPT = 4  # for the weights of a layer that is called directly


class Weights(NamedTuple):
    """A layer's read-only arrays. `norm` is a BatchNorm's weight, bias, mean and variance."""

    weight: Array
    bias: Array | None
    norm: Sequence[Array] = ()
    eps: float = 0.0

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.weight, self.bias, *self.norm

    def scale_and_shift(self, filters: int) -> tuple[Array, Array]:
        """The bias and the batch norm together, as `scale * y + shift` for each filter."""
        scale = np.ones(filters)
        shift = np.zeros(filters) if self.bias is None else self.bias.astype(float)
        if self.norm:
            gain, offset, mean, variance = (array.astype(float) for array in self.norm)
            scale = gain / np.sqrt(variance + self.eps)
            shift = (shift - mean) * scale + offset
        return scale.astype(np.float32), shift.astype(np.float32)


# Shared between plans and layers, and gone with the last plan that uses them.
_kernels = weakref.WeakValueDictionary[Hashable, ConvKernel]()
_packings = WeightCache(weak=True)
# Gone with the weights.
_schedules = WeightCache()


def prepare(
    geometry: Geometry,
    form: Form,
    weights: Weights,
    steps: tuple[Step, ...] = (),
    block: DenseBlock | None = None,
) -> tuple[ConvKernel, Packed]:
    """The kernel for the current settings, and the weights as it needs them."""
    key = geometry, form, steps, settings.current(), block
    kernel = _kernels.get(key) or _kernels.setdefault(key, choose(*key))
    return kernel, _packings.get(
        weights.arrays,
        lambda: kernel.pack(weights.weight, *weights.scale_and_shift(geometry.filters)),
        (weights.eps, kernel.layout, geometry.groups),
    )


def convolve(x: Array, weight: Array, bias: Array, geometry: Geometry, transposed: bool) -> Array:
    """One convolution of NCHW floats, on any backend. `bias` may be None."""
    if not (type(x) is type(weight) is np.ndarray and x.dtype == memory.FLOAT):
        y = (portable.convolve_transposed if transposed else portable.convolve)(x, weight, geometry)
        if bias is not None:
            y += bias.reshape(-1, *[1] * len(geometry.axes))
        return y
    form: Form = "transposed" if transposed else "ordinary"
    recent: deque[tuple[Hashable, Schedule]]
    recent = _schedules.get((weight, bias), lambda: deque(maxlen=_SCHEDULES_KEPT), form)
    key = geometry, settings.current()
    schedule = dict(recent.copy()).get(key)  # a copy, since another thread may add to it
    if schedule is None:
        kernel, packed = prepare(geometry, form, Weights(weight, bias))
        schedule = Schedule([Launch(kernel, [0], packed)], inputs=1, results=[1])
        recent.append((key, schedule))
    return memory.channels_first(schedule([channels_last(x)])[0])
