"""Moves arithmetic in front of the permute that follows a Dense, where the Dense can take it in.

Networks that mix convolution with Dense, such as ConvNeXt, scale and add just after it.
"""

from __future__ import annotations

import numpy as np

from planer_core import Capture, Graph, Match, Node, OneOf, Op, Value, rewrite
from planer_layers_basic._layers.nn.dense import Dense
from planer_layers_basic._layers.tensor.arithmetic import Add, Mul
from planer_layers_basic._layers.tensor.shapes import Permute

_DENSE = Op(Dense, Capture("x"))
_SCALED = OneOf(_DENSE, Op(Mul, _DENSE, Capture("gain")))


def hoist_arithmetic(graph: Graph) -> Graph:
    for operator in Mul, Add:
        permuted = Op(Permute, _SCALED).named("permute")
        graph = rewrite(graph, Op(operator, permuted, Capture("other")).either_order(), _hoisted)
    return graph


def _hoisted(match: Match) -> list[Node] | None:
    operator, permute, other = match.nodes[0], match["permute"], match["other"]
    (inner,), (result,) = permute.inputs, operator.outputs
    rank = len(inner.shape or ())
    if not rank or other.shape is None or permute.layer.axes is None or operator.layer is None:
        return None
    if result.shape != permute.outputs[0].shape:
        return None
    back = np.argsort([axis % rank for axis in permute.layer.axes]).tolist()
    nodes = [node for node in reversed(match.nodes) if node not in (operator, permute)]
    if other.constant is not None and other.shape:  # a 0-d constant promotes differently
        moved = Value(constant=other.constant[(None,) * (rank - len(other.shape))].transpose(back))
    elif other.shape == result.shape:
        moved = Value(shape=inner.shape)
        nodes.insert(0, Node.of(Permute(back), [other], [moved], permute.name))
    else:
        return None
    combined = Value(shape=inner.shape)
    nodes.append(Node.of(operator.layer, [inner, moved], [combined], operator.name))
    return [*nodes, Node.of(permute.layer, [combined], [result], permute.name)]
