"""Converters from ATen ops to the basic layers, one module for each family. None imports torch."""

from __future__ import annotations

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


@hookimpl
def planer_converters() -> list[Converter]:
    # Idioms come first, since one of a single op would otherwise lose to that op's converter.
    named = [item for family in (idioms, *FAMILIES) for item in vars(family).values()]
    return [*idioms.ACTIVATIONS, *(item for item in named if isinstance(item, Converter))]
