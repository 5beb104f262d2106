"""Works out the condition of an `If` that follows from constants and shapes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np
import onnx

from planer_core import Graph, Node, PlanerError, Value, map_leaves
from planer_layers_basic.graphs import lower

GROUP = "planer.onnx"
# Example values for sizes that are not fixed. A guess is checked again for each input shape.
# The larger is small enough for NumPy to count the elements of seven such axes.
_TRIAL_SIZES = (1, 257)
_LONGEST_CONDITION = 64  # in nodes


def certain_branch(producers: Mapping[Value, Node], condition: Value) -> bool | None:
    """The condition's value, if constants, ranks and fixed sizes decide it."""
    return _evaluate(producers, condition, None)


def likely_branch(
    producers: Mapping[Value, Node], condition: Value, then_branch: onnx.GraphProto
) -> bool | None:
    """The value that a condition on free sizes is expected to have; None if that is open."""
    answers = {_evaluate(producers, condition, size) for size in _TRIAL_SIZES}
    if len(answers) == 1:
        return answers.pop()
    # PyTorch spells squeeze(axis) as "if that size is 1, Squeeze", and the size is meant to be 1.
    squeezes = {node.op_type for node in then_branch.node} - {"Constant"} == {"Squeeze"}
    return True if squeezes and None not in answers else None


class _OpenError(Exception):
    """The value depends on something that is not known yet."""


def _evaluate(producers: Mapping[Value, Node], condition: Value, free: int | None) -> bool | None:
    nodes: list[Node] = []
    copies: dict[Value, Value] = {}  # lowering writes what it folds into the values

    def copied(value: Value) -> Value:
        if value.constant is None and value not in copies:
            if value not in producers or len(copies) > _LONGEST_CONDITION:
                raise _OpenError
            node = producers[value]
            copies.update({old: dataclasses.replace(old) for old in node.outputs})
            args = map_leaves(_with_example_sizes(node, producers, free), Value, copied)
            outputs = tuple(copies[old] for old in node.outputs)
            nodes.append(dataclasses.replace(node, args=args, outputs=outputs))
        return copies.get(value, value)

    try:
        wanted = copied(condition)
        result = lower(Graph([], nodes, wanted), GROUP).graph.outputs.constant
    except (_OpenError, PlanerError, ValueError):  # the last: too many elements for NumPy to count
        return None
    return bool(result.item()) if result is not None and result.size == 1 else None


def _with_example_sizes(
    node: Node, producers: Mapping[Value, Node], free: int | None
) -> dict[str, object]:
    """The node's arguments, with a constant for an input of which it reads only known sizes."""
    args = dict(node.args)
    data = args.get("data")
    if not isinstance(data, Value):
        return args
    if node.op in ("onnx::Shape", "onnx::Size") and data.shape is not None:
        sizes = [free if size is None else size for size in data.shape]
        if None not in sizes:
            args["data"] = Value(constant=np.broadcast_to(np.False_, np.array(sizes, int)))
    elif node.op == "onnx::Gather" and (source := producers.get(data)) and free is None:
        shape = source.inputs[0].shape if source.op == "onnx::Shape" else None
        axes = args["indices"].constant
        if shape is not None and axes is not None:
            part = shape[source.args.get("start") : source.args.get("end")]
            known = np.array([-1 if size is None else size for size in part], np.int64)
            if (abs(axes + 0.5) < len(known)).all() and (known[axes] >= 0).all():
                args["data"] = Value(constant=known)
    return args
