"""Reads from a graph what its result means. The values of one input cannot show that."""

from collections.abc import Iterator
from typing import Literal

import planer_layers_basic as basic
from planer_core import Graph, Value

Meaning = Literal["probabilities", "logits", "features"]

# These move, pick, round or pool the values of their first input.
_KEEPING = (
    *(basic.Identity, basic.Cast, basic.Quantize, basic.Dequantize, basic.Reshape, basic.Flatten),
    *(basic.Squeeze, basic.Unsqueeze, basic.Permute, basic.Expand, basic.Split, basic.Unpack),
    *(basic.Index, basic.ArrayIndex, basic.Gather, basic.GatherElements, basic.TopK, basic.Clip),
    *(basic.Reduce, basic.GlobalPool, basic.AdaptivePool, basic.Avgpool, basic.Maxpool),
)
# As in an ensemble's mean, a temperature, or the two classes `p` and `1 - p`.
_COMBINING = basic.Add, basic.Sub, basic.Mul, basic.Div, basic.Concatenate, basic.Where
_HIDDEN = (
    *(basic.ReLU, basic.LeakyReLU, basic.PReLU, basic.ELU, basic.GELU, basic.SiLU, basic.Mish),
    *(basic.HardSwish, basic.Tanh, basic.BatchNorm, basic.LayerNorm, basic.RMSNorm),
    *(basic.GroupNorm, basic.InstanceNorm),
)


def meaning_of(graph: Graph, of_input: Meaning) -> Meaning:
    """What the first result holds. `of_input` is for values that come straight from an input."""
    found = set(_sources(graph, graph.results[0], of_input))
    return "features" if "features" in found else found.pop() if len(found) == 1 else "logits"


def _sources(graph: Graph, result: Value, of_input: Meaning) -> Iterator[Meaning]:
    """The meaning of each layer that the result's values come from."""
    waiting, seen = [result], set()
    while waiting:
        if (value := waiting.pop()) in seen:
            continue
        seen.add(value)
        if (node := graph.producer(value)) is None:
            yield from [of_input] * (value in graph.inputs)
            continue
        layer, inputs = node.layer, node.inputs
        norm = _reduction(graph, inputs[-1]) if isinstance(layer, basic.Div) else None
        if _gives_probabilities(layer) or norm in ("sum", "l1"):
            yield "probabilities"
        elif norm == "l2" or (isinstance(layer, _HIDDEN) and graph.producer(inputs[0])):
            yield "features"
        elif isinstance(layer, basic.If):
            for branch in layer.then, layer.otherwise:
                yield from _sources(branch, branch.results[node.outputs.index(value)], "logits")
        elif isinstance(layer, (*_KEEPING, basic.ReLU)):
            waiting.append(inputs[0])
        elif isinstance(layer, _COMBINING):
            waiting += inputs[isinstance(layer, basic.Where) :]
        elif not isinstance(layer, (basic.Size, basic.Full)):
            yield "logits"


def _gives_probabilities(layer: object) -> bool:
    if isinstance(layer, basic.Clip):
        return layer.low is not None and layer.high is not None and 0 <= layer.low < layer.high <= 1
    if isinstance(layer, basic.Unary):  # of a log softmax, or within a sigmoid that is spelled out
        return layer.function == "exp"
    return isinstance(layer, (basic.Softmax, basic.Sigmoid, basic.HardSigmoid))


def _reduction(graph: Graph, value: Value) -> str | None:
    """The function of the reduction that a divisor is, perhaps kept from 0 and broadcast."""
    while node := graph.producer(value):
        if isinstance(node.layer, basic.Reduce):
            return node.layer.function
        if not isinstance(node.layer, (*_KEEPING, basic.Add)):
            break
        value = node.inputs[0]
    return None
