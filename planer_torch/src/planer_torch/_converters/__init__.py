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
    spectra,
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
    spectra,
)


def converters_of(family: ModuleType) -> list[Converter]:
    return [item for item in vars(family).values() if isinstance(item, Converter)]


@hookimpl
def planer_converters() -> list[Converter]:
    # Idioms come first, since one of a single op would otherwise lose to that op's converter.
    return [rule for family in (idioms, *FAMILIES) for rule in converters_of(family)]
