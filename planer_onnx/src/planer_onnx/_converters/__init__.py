"""The converters from ONNX ops to the basic layers: one module for each family of ops."""

from __future__ import annotations

from planer_core import Converter, hookimpl
from planer_onnx._converters import (
    attention,
    control,
    convolution,
    elementwise,
    fused,
    indexing,
    integer_products,
    normalization,
    patterns,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    shapes,
    signals,
)

_FAMILIES = (
    signals,  # its Atan is tried before the general one
    *(convolution, elementwise, indexing, normalization, patterns, pooling),
    *(products, recurrent, reductions, resampling, shapes),
    *(attention, control, fused, integer_products, quantization),
)


@hookimpl
def planer_converters() -> list[Converter]:
    return [rule for family in _FAMILIES for rule in family.rules]
