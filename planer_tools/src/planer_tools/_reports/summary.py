"""A table of a net's layers with their shapes, parameters and FLOPs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from planer_core import Array, Graph, Node, Plan, PlanerError
from planer_core.tools import (
    OPTIMIZERS,
    Executor,
    current,
    default_arguments,
    nested_nodes,
    registry,
    stored_weights,
)
from planer_layers_basic.graphs import is_assumed, with_shapes
from planer_tools._drawing import Report, argument_texts, elided, shapes_text, table
from planer_tools._reports.nesting import opened, shown_arguments


class LayerSummary(NamedTuple):
    name: str
    kind: str
    arguments: str
    shapes: tuple[tuple[int | None, ...] | None, ...]
    parameters: int
    flops: int | None


class Summary(Report):
    """The table as text, with its figures as attributes. `flops` leaves out unknown counts."""

    layers: list[LayerSummary]
    engines: list[str]
    """For each of `layers`, the optimizer or the array library that runs it."""
    parameters: int
    flops: int


def summary(source: Graph, shapes: Sequence[Sequence[int]] | None) -> Summary:
    graph = opened(with_shapes(source, shapes))
    layers = [_row(node) for node in graph.nodes]
    parameters = _count(array for node in nested_nodes(source) for array in _weights(node))
    engines = _engines(source, graph)
    flops = sum(row.flops or 0 for row in layers)

    rows = [
        (
            row.name,
            row.kind,
            engine,
            elided(row.arguments, 56),
            shapes_text(row.shapes),
            f"{row.parameters:,}" if row.parameters else "",
            "?" if row.flops is None else f"{row.flops:,}",
        )
        for row, engine in zip(layers, engines, strict=True)
    ]
    lines = [
        table(("Layer", "Kind", "Engine", "Arguments", "Output", "Parameters", "FLOPs"), rows, 2),
        "",
    ]
    declared = shapes_text([value.shape for value in source.inputs])
    accepted = f"; it takes {declared}" if all(value.shape for value in source.inputs) else ""
    guessed = f" (assumed{accepted})" if is_assumed(source, graph, shapes) else ""
    lines.append(f"Input:      {shapes_text([v.shape for v in graph.inputs])}{guessed}")
    lines.append(f"Output:     {shapes_text([v.shape for v in graph.results])}")
    skipped = len(list(nested_nodes(source))) - len(layers)
    note = f" (and {skipped} that need not run at this size)" if skipped else ""
    lines.append(f"Layers:     {len(layers):,}{note}")
    lines.append(f"Parameters: {parameters:,}")
    unknown = sum(row.flops is None for row in layers)
    note = f" (without the {unknown} marked ?)" if unknown else ""
    lines.append(f"FLOPs:      {flops:,}{note}")

    report = Summary("\n".join(lines))
    report.layers, report.parameters, report.flops = layers, parameters, flops
    report.engines = engines
    return report


def _engines(source: Graph, shown: Graph) -> list[str]:
    """For each node that is shown, the engine of the planned node that stands for it."""
    shapes: Any = tuple(value.shape for value in shown.inputs)
    plan = Plan(Graph([], [], ()), current())
    if registry().group(OPTIMIZERS) and all(s is not None and None not in s for s in shapes):
        with suppress(PlanerError):
            plan = Executor(source).plan(shapes, current(), profiling=True)
    # A fused layer keeps the names of its results, and takes in layers that come before them.
    by_value = {value.name: plan.engine(n) for n in plan.graph.nodes for value in n.outputs}
    engines = []
    for node in reversed(shown.nodes):
        found = (by_value[value.name] for value in node.outputs if value.name in by_value)
        engines.append(next(found, None) or plan.engine(node))
        for value in node.inputs:
            by_value.setdefault(value.name, engines[-1])
    return engines[::-1]


def _row(node: Node) -> LayerSummary:
    layer = node.layer
    assert layer is not None
    given: list[Any] = [value.shape for value in node.inputs]
    known = all(shape is not None and None not in shape for shape in given)
    flops = layer.flops(*given) if known else None
    return LayerSummary(
        node.name,
        layer.name,
        ", ".join(argument_texts(shown_arguments(layer), default_arguments(layer))),
        tuple(value.shape for value in node.outputs),
        _count(_weights(node)),
        None if flops is None else int(flops),
    )


def _weights(node: Node) -> list[Array]:
    """The layer's own weights, and the float arrays that it is given, such as an embedding."""
    assert node.layer is not None
    constants = [value.constant for value in node.inputs if value.constant is not None]
    return [*stored_weights(node.layer), *(c for c in constants if c.ndim and c.dtype.kind == "f")]


def _count(arrays: Iterable[Array]) -> int:
    """The number of values, with shared memory counted once."""
    places = {(a.__array_interface__["data"][0], a.size): a.size for a in arrays}
    return int(sum(places.values()))
