"""Finds the longest runs of layers that an engine can do, and replaces each with one layer."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from planer_core import Graph, Layer, Node, Value
from planer_core.tools import explain


def join_runs(
    graph: Graph,
    takes: Callable[[Node, Container[Value]], bool],
    wrap: Callable[[Graph], Layer | None],
    singly: bool,
    adopts: Callable[[Node], bool] = lambda node: False,
) -> Graph:
    """`takes(node, made)` is told what the engine makes. `wrap` may decline a run with None.

    With `singly`, each node is a run of its own, so that it can be timed. A node that the engine
    leaves, but `adopts`, joins a run that alone reads it.
    """
    nodes: list[Node] = []
    needed = set(graph.results)
    for others, run in reversed(_rounds(graph.nodes, takes, singly)):
        for node in others[::-1] if run else ():
            if node.outputs and needed.isdisjoint(node.outputs) and adopts(node):
                others.remove(node)
                run.insert(0, node)
            else:
                needed.update(node.inputs)
        made = dict.fromkeys([value for node in run for value in node.outputs])
        read = dict.fromkeys([value for node in run for value in node.inputs if value not in made])
        inputs = [value for value in read if value.constant is None]
        results = [value for value in made if value in needed]
        if run and (layer := wrap(Graph(inputs, run, results))) is not None:
            if any(value.dtype is None for value in inputs):
                explain(f"{run[0].name} runs plainly if its input turns out not to be float32")
            run = [Node.of(layer, inputs, results, run[-1].name)]
        for node in reversed(others + run):
            nodes.append(node)
            needed.update(node.inputs)
    return Graph(graph.inputs, nodes[::-1], graph.outputs)


def _rounds(
    nodes: Sequence[Node], takes: Callable[[Node, Container[Value]], bool], singly: bool
) -> list[tuple[list[Node], list[Node]]]:
    """The nodes in rounds: some that the engine leaves, then some that it takes. Each is in the
    earliest round that its inputs allow, and none passes a check."""
    rounds: list[tuple[list[Node], list[Node]]] = []
    made: dict[Value, int] = {}  # by the engine, and in which round
    others: dict[Value, int] = {}
    barrier = 0
    for node in nodes:
        is_taken = takes(node, made)
        index = len(rounds) if singly else barrier
        for value in node.inputs:
            index = max(
                index, made[value] + (not is_taken) if value in made else others.get(value, 0)
            )
        if not node.outputs:
            barrier = index
        if index == len(rounds):
            rounds.append(([], []))
        rounds[index][is_taken].append(node)
        (made if is_taken else others).update(dict.fromkeys(node.outputs, index))
    return rounds
