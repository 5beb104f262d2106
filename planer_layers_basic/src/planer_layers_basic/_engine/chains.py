"""Joins the layers that have kernels into chains, each of which runs as a single schedule."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any

from planer_core import Graph, Node, Value
from planer_core.sizes import Guards, Template, is_symbolic
from planer_layers_basic._engine.builder import Builder
from planer_layers_basic._engine.masks import with_additive_masks
from planer_layers_basic._engine.programs import CompiledRun, Program
from planer_layers_basic._engine.rules import RULES
from planer_layers_basic._engine.runs import join_runs
from planer_layers_basic._engine.schedule import Schedule
from planer_layers_basic._engine.views import View
from planer_layers_basic._kernels.runtime.memory import FLOAT
from planer_layers_basic._support import settings


class Chain(CompiledRun):
    """Stands for the layers of `graph`, which run as one schedule."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        first = graph.nodes[0].layer
        assert first is not None
        self.name, self.family = first.name, first.family

    def _settings(self) -> settings.Settings:
        return settings.current()

    def _compile(self, guards: Guards, inputs: Sequence[View], settings: Any) -> Template[Program]:
        builder = Builder(self.graph, inputs, settings)
        for node in self.graph.nodes:
            made = RULES[type(node.layer)].add(builder, node.layer, node)
            views = [made] if isinstance(made, View) else made
            builder.views.update(zip(node.outputs, views, strict=True))
        outline, formulas = builder.finish(self.graph.results), builder.formulas
        sizes = formulas.sizes.values()
        return Template(guards, sizes, lambda bound: Schedule(outline, formulas.evaluate(bound)))


def make_chains(graph: Graph, singly: bool) -> Graph:
    """`singly` gives each layer a chain of its own, so that it can be timed."""
    return join_runs(with_additive_masks(graph), _has_kernel, Chain, singly)


def _suits(value: Value) -> bool:
    is_float32 = value.dtype is None or value.dtype == FLOAT
    return is_float32 and value.shape is not None and 0 not in value.shape


def _has_kernel(node: Node, made: Container[Value]) -> bool:
    rule = RULES.get(type(node.layer))
    values: Any = (*node.inputs, *node.outputs)
    if rule is None or not node.outputs or not all(map(_suits, values)):
        return False
    count = math.prod(values[-1].shape)
    is_large = rule.fewest < math.inf if is_symbolic(count) else count >= rule.fewest
    return (
        (is_large or any(value in made for value in node.inputs))
        and any(value.constant is None for value in node.inputs)
        and rule.fits(node.layer, node)
    )
