"""Symbolic sizes, for the layers and optimizers that declare `symbolic_sizes`."""

from planer_core._contract.guards import Binding, Guards
from planer_core._contract.layer import held_sizes
from planer_core._contract.sizes import (
    Size,
    broadcast_shapes,
    derived,
    is_symbolic,
    larger,
    planning,
    same,
    smaller,
)
from planer_core._run.plan import bound_graph
from planer_core._run.specializing import describe_results
from planer_core._run.variants import Template, Variants

__all__ = [
    "Binding",
    "Guards",
    "Size",
    "Template",
    "Variants",
    "bound_graph",
    "broadcast_shapes",
    "derived",
    "describe_results",
    "held_sizes",
    "is_symbolic",
    "larger",
    "planning",
    "same",
    "smaller",
]
