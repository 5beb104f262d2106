"""What an optimizer with kernels of its own shares with the NumPy engine."""

from planer_layers_basic._engine.programs import CompiledRun, Program
from planer_layers_basic._engine.runs import join_runs
from planer_layers_basic._engine.slots import Use, assign_slots
from planer_layers_basic._engine.views import Order, View, dense_strides, with_innermost
from planer_layers_basic._kernels.runtime.memory import address_of
from planer_layers_basic._kernels.runtime.workers import run as run_on_threads
from planer_layers_basic._layers.nn.quantized import (
    LONGEST_SLICE,
    SLICES,
    longest_slices,
    signed_levels,
)
from planer_layers_basic._support.stored import Blocks, is_narrow

__all__ = [
    "LONGEST_SLICE",
    "SLICES",
    "Blocks",
    "CompiledRun",
    "Order",
    "Program",
    "Use",
    "View",
    "address_of",
    "assign_slots",
    "dense_strides",
    "is_narrow",
    "join_runs",
    "longest_slices",
    "run_on_threads",
    "signed_levels",
    "with_innermost",
]
