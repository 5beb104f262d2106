"""A net's results, whatever their structure, as a flat list and back."""

import difflib
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import (
    Array,
    Graph,
    InputError,
    Net,
    Value,
    core,
    leaves,
    map_leaves,
    named_leaves,
)


def captured(net: Net) -> Graph:
    graph: Graph = vars(Net)["graph"].__get__(net)  # a subclass may have its own attribute `graph`
    return graph


def narrowed(net: Net, names: str | int | Sequence[str | int]) -> Net:
    """The net with one output, by its key or position or a layer's name, or a tuple of them."""
    graph = captured(net)
    known = {node.name: node.outputs[0] for node in graph.nodes if node.outputs}
    outputs = dict(named_leaves(graph.outputs))
    known |= {str(position): value for position, value in enumerate(graph.results)} | outputs

    def find(name: str) -> Value:
        if name not in known:
            near = [*filter(None, outputs), *difflib.get_close_matches(name, known, 3)]
            hint = f": try {', '.join(dict.fromkeys(near))}" if near else ""
            raise InputError(f"the model has no output or layer named {name!r}{hint}")
        return known[name]

    is_several = isinstance(names, (list, tuple)) and len(names) > 0
    wanted = (
        tuple(find(str(n)) for n in leaves(names, (str, int))) if is_several else find(str(names))
    )
    kept = Graph(graph.inputs, graph.nodes, wanted).pruned()
    kept.meta = {key: value for key, value in graph.meta.items() if key != "outputs"}
    return Net.from_graph(kept)


def run_on_host(net: Net, inputs: Sequence[Array]) -> Any:
    """The net's results as NumPy arrays, on whichever backend it ran."""
    result = net(*inputs)
    return map_leaves(result, tuple({type(y) for _, y in named_leaves(result)}), core().asnumpy)


def flatten(result: Any) -> list[Array]:
    return list(leaves(result, np.ndarray))


def rebuild(like: Any, arrays: Sequence[Array]) -> Any:
    remaining = iter(arrays)
    return map_leaves(like, np.ndarray, lambda _: next(remaining))


def matched(out: Any, result: Any) -> list[Any]:
    """What `out` gives for each array of the result."""
    if out is None:
        return [None] * len(flatten(result))
    if isinstance(result, np.ndarray):
        return [out]
    if isinstance(result, dict):
        if not isinstance(out, dict) or out.keys() != result.keys():
            raise InputError(f"out must be a dict with the keys {list(result)}, as the result is")
        out, result = [out[key] for key in result], list(result.values())
    if not isinstance(out, (tuple, list)) or len(out) != len(result or ()):
        raise InputError(f"out must be a tuple of {len(result or ())}, as the result is")
    return [target for pair in zip(out, result, strict=True) for target in matched(*pair)]
