"""The whole of fusion: which rules there are, and in which order they apply."""

from __future__ import annotations

import functools
from typing import Any

from planer_core import Graph
from planer_core.sizes import planning
from planer_layers_basic._fusion.direct import mark_direct
from planer_layers_basic._fusion.draft import Draft, Table
from planer_layers_basic._fusion.layers import Fused
from planer_layers_basic._fusion.rules import (
    attention,
    elementwise,
    heads,
    integers,
    norms,
    products,
    quantized,
    tidying,
)
from planer_layers_basic._fusion.sharing import with_merged_products, without_repeats

# Formulas are found first, since the second sweep would take their layers in as steps.
_SPELLINGS = Table(
    [
        *tidying.RULES,
        *attention.SPELLINGS,
        *norms.SPELLINGS,
        *elementwise.SPELLINGS,
        *integers.SPELLINGS,
    ]
)
_FUSIONS = Table(
    [
        *tidying.RULES,
        *products.RULES,
        *norms.RULES,
        *heads.RULES,
        *elementwise.RULES,
        *quantized.RULES,
    ]
)


def fuse(graph: Graph, rest: Graph | None) -> Graph:
    """The graph with fused layers. Its values have their shapes, which may be symbolic."""
    graph = without_repeats(_swept(graph, _SPELLINGS))
    fused = mark_direct(with_merged_products(_swept(graph, _FUSIONS)), rest)
    for node in fused.nodes:  # engines rely on this check, and read as far as the shapes say
        shapes: list[Any] = [value.shape for value in node.inputs]
        if isinstance(node.layer, Fused) and None not in shapes:
            node.layer.output_shape(*shapes)
    return fused


def _swept(graph: Graph, table: Table) -> Graph:
    draft = Draft(graph)
    planning.get().record(functools.partial(draft.sweep, table), ignore_coincidences=True)
    return draft.finished()
