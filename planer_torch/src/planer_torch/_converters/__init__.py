"""Converters from ATen ops to the basic layers, one module for each family. None imports torch."""

from __future__ import annotations

from types import ModuleType

from planer_core import Converter, hookimpl
from planer_torch._converters import (
    activations,
    arithmetic,
    attention,
    convolution,
    factories,
    idioms,
    indexing,
    joining,
    logic,
    matrices,
    normalization,
    pooling,
    recurrent,
    reductions,
    resampling,
    shapes,
)

FAMILIES = (
    convolution,
    pooling,
    normalization,
    activations,
    resampling,
    matrices,
    attention,
    recurrent,
    arithmetic,
    logic,
    reductions,
    shapes,
    joining,
    indexing,
    factories,
    idioms,
)


def converters_of(family: ModuleType) -> list[Converter]:
    return [item for item in vars(family).values() if isinstance(item, Converter)]


@hookimpl
def planer_converters() -> list[Converter]:
    return [rule for family in FAMILIES for rule in converters_of(family)]
