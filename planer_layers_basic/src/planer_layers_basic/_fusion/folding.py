"""What fusion derives from layers and their weights.

Equal arrays are the same object, because engines cache their packed weights by identity.
"""

from __future__ import annotations

import copy
import weakref
from typing import Any, TypeVar

import numpy as np

from planer_core import Array, Layer, WeightCache
from planer_layers_basic._layers.nn.normalization import BatchNorm

_L = TypeVar("_L", bound=Layer)
_vectors = weakref.WeakValueDictionary[Any, Any]()
_views = WeightCache(weak=True)


def changed(layer: _L, /, **attributes: Any) -> _L:
    """A twin of a layer with other values for some attributes. It shares the rest."""
    twin = copy.copy(layer)
    vars(twin).update(attributes)
    return twin


def vector(values: Array, dtype: Any = np.float32) -> Array:
    """The values as a read-only vector."""
    data = np.asarray(values, dtype).tobytes()
    return _vectors.setdefault((data, np.dtype(dtype)), np.frombuffer(data, dtype))


def view(weight: Array, *shape: int) -> Array:
    return _views.get([weight], lambda: weight.reshape(shape), shape)


def norm_as_affine(norm: BatchNorm) -> tuple[Array, Array]:
    """The scale and the bias that do what a batch norm does, in float64."""
    with np.errstate(all="ignore"):
        scale = norm.weight / np.sqrt(norm.variance.astype(float) + norm.eps)
        return scale, norm.bias - norm.mean * scale


def followed_by(layer: Any, factor: Array, offset: Array) -> dict[str, Array]:
    """The `scale` and `bias` of a fused layer that also computes `y * factor + offset`.

    Each of the two has a value for every channel, or is None.
    """
    scale, bias = layer.scale, layer.bias
    with np.errstate(all="ignore"):
        if factor is not None:
            scale = vector(factor if scale is None else scale * factor)
            bias = None if bias is None else bias * factor
        if offset is not None:
            bias = offset if bias is None else bias + offset
        return {"scale": scale, "bias": None if bias is None else vector(bias)}
