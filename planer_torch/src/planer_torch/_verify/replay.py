"""Runs a recording's ops in PyTorch, to get the values inside the model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from planer_core import Graph, Node, Value, map_leaves
from planer_torch._record.recorder import Recording


def replay(
    recording: Recording, inputs: list[torch.Tensor], disturb: Any = lambda value, item: item
) -> dict[Value, Any]:
    """Every value of the recorded graph. `disturb` may change each as it is made."""
    known: dict[Value, Any] = dict(zip(recording.graph.inputs, inputs, strict=True))
    for node in recording.graph.nodes:
        for value, item in zip(node.outputs, run_op(recording, node, known), strict=False):
            # The graph has lost the model's calls of `contiguous`, which a few ops insist on.
            if torch.is_tensor(item):
                item = disturb(value, item.resolve_conj().resolve_neg().contiguous())
            known[value] = item
    return {value: np.asarray(item) for value, item in known.items()}


def run_op(recording: Recording, node: Node, known: Mapping[Value, Any]) -> list[Any]:
    def fetch(value: Value) -> Any:
        return known[value] if value in known else torch.from_numpy(np.array(value.constant))

    result = recording.log.steps[node].run(fetch)
    return list(result) if isinstance(result, (tuple, list)) else [result]


def results(graph: Graph, known: Mapping[Value, Any]) -> Any:
    return map_leaves(graph.outputs, Value, lambda value: known.get(value, value.constant))
