"""Chooses the branch of an `If` whose condition follows from constants and shapes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from planer_core import Graph, Node, PlanerError, Value, lower, map_leaves

GROUP = "planer.onnx"
# Stand-ins for sizes that are not fixed. A choice is checked again for each input shape.
# The larger is small enough for NumPy to count the elements of seven such axes.
_TRIAL_SIZES = (1, 257)


def choose_branch(
    nodes: Sequence[Node], condition: Value, then_branch: onnx.GraphProto
) -> bool | None:
    """The value that the condition is expected to have; None if it depends on the input."""
    answers = {_evaluate(nodes, condition, size) for size in _TRIAL_SIZES}
    if len(answers) == 1:
        return answers.pop()
    # PyTorch spells squeeze(axis) as "if that size is 1, Squeeze", and the size is meant to be 1.
    squeezes = {node.op_type for node in then_branch.node} - {"Constant"} == {"Squeeze"}
    return True if squeezes and None not in answers else None


def _evaluate(nodes: Sequence[Node], condition: Value, free_size: int) -> bool | None:
    needed, kept = {condition}, []
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            continue
        if node.op in ("onnx::Shape", "onnx::Size") and (shape := node.inputs[0].shape) is not None:
            sizes = [free_size if size is None else size for size in shape]
            try:
                stand_in = Value(constant=np.broadcast_to(np.False_, sizes))
            except ValueError:  # too many free sizes for NumPy to count the elements
                return None
            node = dataclasses.replace(node, args={**node.args, "data": stand_in})
        kept.append(node)
        needed.update(node.inputs)
    # Lowering writes what it folds into the values, so it gets copies.
    copies = {old: dataclasses.replace(old) for n in kept for old in n.outputs}
    if any(value.constant is None and value not in copies for value in needed):
        return None

    def copied(item: Any) -> Any:
        return map_leaves(item, Value, lambda value: copies.get(value, value))

    trial = [
        dataclasses.replace(node, args=copied(node.args), outputs=copied(node.outputs))
        for node in reversed(kept)
    ]
    try:
        result = lower(Graph([], trial, copied(condition)), GROUP).graph.outputs.constant
    except PlanerError:
        return None
    return bool(result.item()) if result is not None and result.size == 1 else None
