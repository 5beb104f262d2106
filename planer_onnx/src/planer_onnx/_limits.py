"""Limits that keep a small file from taking much time or memory to open."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from onnx import AttributeProto

from planer_core import Graph, ModelError, UnsupportedError
from planer_onnx._nodes import domain_of

# A model may have this many nodes, and one more for each of its bytes up to the second number.
_NODES_ALLOWED, _MOST_NODES = 20_000, 250_000
MAX_DEPTH = 32
# What a file unpacks to may be this many times its size, and this many bytes more.
_GREATEST_RATIO, _ALWAYS_ALLOWED = 32, 1 << 26
_LARGEST_CONSTANT = 1 << 25  # in values, unless the file itself holds more


class Budget:
    """Counts the nodes and bytes that a model has become while it is parsed."""

    def __init__(self, file_size: int) -> None:
        self.stored = file_size
        self._files: set[Any] = set()
        self._nodes = self._bytes = 0

    def add_file(self, identity: Any, size: int) -> None:
        """External data counts as a part of the model, once for each file."""
        if identity not in self._files:
            self._files.add(identity)
            self.stored += size

    def spend(self, nodes: int = 0, size: int = 0) -> None:
        self._nodes += nodes
        self._bytes += size
        self.check(self._nodes, self._bytes)

    def check(self, nodes: int, size: int) -> None:
        if nodes > (allowed := min(_NODES_ALLOWED + self.stored, _MOST_NODES)):
            raise ModelError(
                f"with its functions and loops written out, the model has more than the limit of "
                f"{allowed:,} nodes for a model of its size"
            )
        if size > (allowed := _GREATEST_RATIO * self.stored + _ALWAYS_ALLOWED):
            raise ModelError(
                f"the model's tensors and functions unpack to more than the limit of {allowed:,} "
                f"bytes for a model of its size"
            )


def function_key(item: onnx.FunctionProto | onnx.NodeProto) -> tuple[str, str, str]:
    name = item.name if isinstance(item, onnx.FunctionProto) else item.op_type
    return domain_of(item.domain), name, item.overload


def check_expansion(
    graph: onnx.GraphProto, functions: Mapping[Any, onnx.FunctionProto], budget: Budget
) -> None:
    """Counts what parsing will make of the graph, in a time that follows the file's size."""
    known: dict[Any, tuple[int, int]] = {}

    def expanded(nodes: Iterable[onnx.NodeProto], depth: int) -> tuple[int, int]:
        if depth > MAX_DEPTH:
            raise ModelError(
                f"the model's functions call themselves, or they and its subgraphs nest deeper "
                f"than the limit of {MAX_DEPTH} levels"
            )
        parts = [part for node in nodes for part in parts_of(node, depth)]
        total = sum(count for count, _ in parts), sum(size for _, size in parts)
        budget.check(*total)
        return total

    def parts_of(node: onnx.NodeProto, depth: int) -> Iterator[tuple[int, int]]:
        yield 1, 0
        is_call = (key := function_key(node)) in functions
        for attribute in node.attribute:
            if attribute.HasField("g") and is_call:
                raise UnsupportedError(f"the function {node.op_type!r} is given a graph")
            if attribute.type == AttributeProto.GRAPH:
                count, size = expanded(attribute.g.node, depth + 1)
                # A loop's body is usually parsed twice, to find the types of its carried values.
                yield (count, size) if node.op_type == "If" else (2 * count, 2 * size)
        if is_call:
            if key not in known:
                count, size = expanded(functions[key].node, depth + 1)
                known[key] = count, size + functions[key].ByteSize()
            yield known[key]

    expanded(graph.node, 0)


def check_constants(graph: Graph, budget: Budget) -> None:
    """Refuses a huge array that the model makes from constants alone. It is not computed here."""
    limit = max(_LARGEST_CONSTANT, _GREATEST_RATIO * budget.stored)
    shapes: dict[Any, Any] = {}
    for node in graph.nodes:
        assert node.layer is not None
        given: list[Any] = [
            shapes.get(v) if v.constant is None else v.constant.shape for v in node.inputs
        ]
        try:
            found: Any = None if None in given else node.layer.output_shape(*given)
        except ValueError:  # the layer says what is wrong when the net is planned
            continue
        for value, shape in zip(
            node.outputs, found if type(found) is list else [found], strict=False
        ):
            shapes[value] = shape
            if shape is not None and math.prod(shape) > limit:
                raise ModelError(
                    f"node {node.name!r} makes a constant of {math.prod(shape):,} values, and the "
                    f"limit for a model of this size is {limit:,}"
                )
