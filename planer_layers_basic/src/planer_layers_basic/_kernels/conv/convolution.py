"""Finds a convolution's kernel and packs its weights, for a plan or for a direct call."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from planer_core import Array, WeightCache
from planer_layers_basic._kernels.conv import portable
from planer_layers_basic._kernels.conv.base import ConvKernel
from planer_layers_basic._kernels.conv.choice import Form, choose
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.ops.pixelwise import copying
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.kernel import Packed
from planer_layers_basic._kernels.runtime.tape import as_base
from planer_layers_basic._support import settings

_PACKINGS_KEPT = 2  # for the weights of a layer that is called directly

packings = WeightCache(weak=True)
"""Shared between plans and layers, and gone with the last plan that uses them."""
_recent = WeightCache()  # gone with the weights


class Weights(NamedTuple):
    """A layer's read-only arrays, for `convolution * scale + bias`. Any may be None."""

    weight: Array
    scale: Array
    bias: Array


def packed(weights: Weights, kernel: ConvKernel) -> Packed:
    """The weights as the kernel needs them."""
    filters, factor = kernel.geometry.filters, kernel.epilogue.factor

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
    threads, winograd = settings.current()
    kernel = choose(geometry, form, (), winograd, None, threads)
    weights = packed(Weights(weight, None, bias), kernel)
    recent: deque[Packed] = _recent.get((weight, bias), lambda: deque(maxlen=_PACKINGS_KEPT))
    if weights not in recent:
        recent.append(weights)
    image = np.moveaxis(x, 1, -1)
    if not (image.flags.c_contiguous and image.flags.aligned):
        planes = np.moveaxis(as_base(np.require(x, None, ["C", "A"])), 1, -1)
        image = copying(image.shape, threads).run(planes, image.shape)
    with np.errstate(all="ignore"):  # an uneven tile may overflow before it is computed directly
        return np.moveaxis(kernel.run(as_base(image), kernel.shape, weights), -1, 1)
