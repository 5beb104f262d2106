"""The whole of fusion: which rules there are, and in which order they apply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import planer_layers_basic as layers
from planer_core import Graph, LayerError, Node
from planer_layers_basic._fusion.direct import mark_direct
from planer_layers_basic._fusion.draft import Draft, Table
from planer_layers_basic._fusion.facts import Facts, is_annotated
from planer_layers_basic._fusion.layers import Fused, FusedElementwise, FusedNorm
from planer_layers_basic._fusion.rules import (
    attention,
    elementwise,
    heads,
    norms,
    products,
    quantized,
    tidying,
)
from planer_layers_basic._fusion.sizes import any_free

# Formulas are found first, since the second sweep would take their layers in as steps.
_SPELLINGS = Table(
    [
        *tidying.RULES,
        *attention.SPELLINGS,
        *norms.SPELLINGS,
        *elementwise.SPELLINGS,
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


def fuse(graph: Graph, shapes: Sequence[Sequence[int | str]]) -> Graph:
    """The graph with fused layers, for all inputs of these shapes. A name is any size above 1.

    A graph that was fused before, and then specialized, gets a second look with its real shapes.
    """
    facts = Facts()
    again = is_annotated(graph)
    draft = Draft(graph if again else facts.annotated(graph, shapes), facts)
    for table in _SPELLINGS, _FUSIONS:
        draft.sweep(table, _is_finished if again else None)
    fused = mark_direct(draft.finished())
    if all(type(size) is int for shape in shapes for size in shape) and not _fits(fused, graph):
        return graph
    return fused if again else facts.without_stand_ins(fused)


def _fits(fused: Graph, graph: Graph) -> bool:
    """Whether the new norms suit their inputs. A plain norm finds that out only when it runs."""
    old = {id(node.layer) for node in graph.nodes}
    try:
        for node in fused.nodes:
            if isinstance(node.layer, (FusedNorm, FusedElementwise)) and id(node.layer) not in old:
                shapes: list[Any] = [value.shape for value in node.inputs]
                if all(shape is not None and not any_free(shape) for shape in shapes):
                    node.layer.output_shape(*shapes)
    except LayerError:
        return False
    return True


def _is_finished(draft: Draft, node: Node) -> bool:
    """Whether a second look can find nothing here, which is so for nearly all fused layers."""
    if any(value.shape is None for value in node.inputs):
        return True  # it gets its look when its shapes are known
    before = draft.producer(node.inputs[0]) if node.inputs else None
    absorbable = before is not None and type(before.layer) in (layers.Pad, layers.Concatenate)
    return isinstance(node.layer, Fused) and not (
        absorbable or type(node.layer) is FusedElementwise
    )
