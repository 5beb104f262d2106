"""Gives attention its masks as the floats that kernels add to the scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, Node, Value
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import FusedAttention
from planer_layers_basic._layers.elementwise import ShapeKeeping
from planer_layers_basic._layers.standard import FLOAT


class AdditiveMask(ShapeKeeping):
    """Attention's boolean mask as the floats that its kernel adds to the scores."""

    name, family = "mask", "attention"

    def _result_type(self, *inputs: Value) -> Any:
        return FLOAT

    def forward(self, x: Array) -> Array:
        return np.where(x, np.float32(0), np.float32(-np.inf))


def with_additive_masks(graph: Graph) -> Graph:
    return Graph(graph.inputs, list(_with_additive_masks(graph.nodes)), graph.outputs)


def _with_additive_masks(nodes: Sequence[Node]) -> Iterator[Node]:
    added: dict[Value, Value] = {}
    for node in nodes:
        mask = node.inputs[-1] if isinstance(node.layer, FusedAttention) else None
        if node.layer is not None and mask is not None and mask.dtype == np.bool_:
            if mask not in added:
                added[mask] = Value(mask.name, mask.shape, FLOAT)
                yield Node.of(AdditiveMask(), [mask], [added[mask]], node.name)
            inputs = [*node.inputs[:-1], added[mask], added[mask]]  # it replaces where it is not 0
            node = Node.of(changed(node.layer, parts=5), inputs, node.outputs, node.name)
        yield node
