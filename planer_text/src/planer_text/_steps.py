"""Runs a model that generates, one step at a time.

Its net takes `(tokens, *cache[, source])`, and gives the last position's `logits` and the longer
`cache`. With a source it also gives the `memory`, which is all that the decoder reads of the
encoder. The net is cut there, so the encoder runs once.
"""

import weakref
from dataclasses import dataclass

import numpy as np

from planer_core import Array, Graph, ModelError, Net, Value

# A long prompt is read in parts, since attention needs memory for each pair of tokens.
_PROMPT_PART = 512


@dataclass
class _Parts:
    step: Net | None  # None for the whole net, which must not be kept alive from here
    encoder: Net | None
    empty: list[Array]
    width: int | None = None  # a recurrent model takes one token at a time


_PARTS: weakref.WeakKeyDictionary[Net, _Parts] = weakref.WeakKeyDictionary()


def _parts(graph: Graph) -> _Parts:
    outputs = graph.outputs
    if not (isinstance(outputs, dict) and outputs.keys() >= {"logits", "cache"}):
        raise ModelError("the net does not give the logits and the cache of a step")
    fed = list(graph.inputs[: 1 + len(outputs["cache"])])
    empty = [np.zeros([1, *(n or 0 for n in (x.shape or ())[1:])], np.float32) for x in fed[1:]]
    if "memory" not in outputs:
        return _Parts(None, None, empty, (fed[0].shape or [None])[-1])
    source, memory = graph.inputs[-1], set[Value](outputs["memory"])
    nodes = [node for node in graph.nodes if memory.isdisjoint(node.outputs)]
    # A check of the source alone belongs to the encoder, and would drag it into each step.
    later = set(fed)
    for node in graph.nodes:
        later.update(() if later.isdisjoint(node.inputs) else node.outputs)
    once = [node for node in graph.nodes if later.isdisjoint(node.inputs)]
    nodes = [node for node in nodes if node.outputs or not later.isdisjoint(node.inputs)]
    step = Graph(fed, nodes, {key: outputs[key] for key in ("logits", "cache")}).pruned()
    read = [value for value in dict.fromkeys((*outputs["memory"], source)) if step.consumers(value)]
    return _Parts(
        Net.from_graph(Graph([*fed, *read], step.nodes, step.outputs)),
        Net.from_graph(Graph([source], once, read).pruned()),
        empty,
    )


class Decoder:
    """The state of one text, or of a batch of beams with the same source."""

    def __init__(self, net: Net, source: Array | None = None) -> None:
        if net not in _PARTS:
            _PARTS[net] = _parts(net.graph)
        parts = _PARTS[net]
        self._step, self._cache = parts.step or net, parts.empty
        self._memory: list[Array] = parts.encoder(source) if parts.encoder else []
        self._part = parts.width or _PROMPT_PART
        self._seen = np.zeros((1, 0), np.int64)  # by a model without a cache

    def feed(self, tokens: list[list[int]]) -> Array:
        """The scores of the token that follows these, for each beam."""
        new = np.array(tokens, np.int64)
        if not self._cache:
            self._seen = np.concatenate([self._seen, new], 1)
            return np.array(self._step(self._seen, *self._memory)["logits"])
        for start in range(0, new.shape[1], self._part):
            result = self._step(new[:, start : start + self._part], *self._cache, *self._memory)
            self._cache = result["cache"]
        return np.array(result["logits"])

    def keep(self, beams: list[int]) -> None:
        """Go on from these beams, of which one may be named several times."""
        if len(beams) != len(self._seen):
            self._memory = [np.repeat(x[:1], len(beams), 0) for x in self._memory]
        self._seen, self._cache = self._seen[beams], [x[beams] for x in self._cache]
