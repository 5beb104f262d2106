"""The fused layers that optimizer plugins receive. They exist only in plans."""

from planer_layers_basic._fusion.integers import FusedInteger
from planer_layers_basic._fusion.layers import (
    Fused,
    FusedAttention,
    FusedConv,
    FusedDense,
    FusedElementwise,
    FusedGate,
    FusedNorm,
    FusedShuffle,
)
from planer_layers_basic._fusion.steps import Step

__all__ = [
    "Fused",
    "FusedAttention",
    "FusedConv",
    "FusedDense",
    "FusedElementwise",
    "FusedGate",
    "FusedInteger",
    "FusedNorm",
    "FusedShuffle",
    "Step",
]
