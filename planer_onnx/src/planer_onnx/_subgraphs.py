"""Parses the graphs of `If`, `Loop` and `Scan`, and works out the types that they give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx
from onnx import TensorProto

from planer_core import Graph, ModelError, Node, Value
from planer_onnx._types import Type


class Body(NamedTuple):
    """A parsed subgraph. It may still read values of the graphs around it."""

    inputs: list[Value]
    nodes: list[Node]
    results: list[Value]
    types: list[Type]


Parse: TypeAlias = Callable[[onnx.GraphProto, Sequence[Type]], Body]
_Parsed: TypeAlias = tuple[dict[str, Body], list[Type]]


def parse_subgraphs(
    node: onnx.NodeProto, args: Mapping[str, Any], types: Mapping[Value, Type], parse: Parse
) -> tuple[dict[str, Any], list[Type]]:
    """The node's graphs and their `outer` values as arguments, and the types of its outputs."""
    graphs = {item.name: item.g for item in node.attribute if item.HasField("g")}
    try:
        bodies, results = _PARSERS[node.op_type](graphs, args, types, parse)
        if len(results) != len(node.output):
            raise ModelError(f"its graph gives {len(results)} outputs, not {len(node.output)}")
    except (KeyError, IndexError, TypeError) as error:
        raise ModelError(
            f"{node.op_type} node {node.name!r} lacks an input or a graph, or they do not fit"
        ) from error
    outer = list(dict.fromkeys(value for body in bodies.values() for value in _outer(body)))
    closed = {
        name: Graph([*body.inputs, *outer], body.nodes, tuple(body.results))
        for name, body in bodies.items()
    }
    return {**closed, "outer": outer}, results


def _outer(body: Body) -> list[Value]:
    own = {*body.inputs, *(value for node in body.nodes for value in node.outputs)}
    used = Graph(body.inputs, body.nodes, body.results).pruned().nodes
    read = [*(value for node in used for value in node.inputs), *body.results]
    return [value for value in read if value.constant is None and value not in own]


def _if(graphs: Any, args: Any, types: Mapping[Value, Type], parse: Parse) -> _Parsed:
    if args["cond"] is None:
        raise KeyError("cond")
    bodies = {name: parse(graphs[name], []) for name in ("then_branch", "else_branch")}
    first, second = (body.types for body in bodies.values())
    if len(first) != len(second):
        raise IndexError("outputs")
    return bodies, list(map(Type.either, first, second))


def _loop(graphs: Any, args: Any, types: Mapping[Value, Type], parse: Parse) -> _Parsed:
    # As in ONNX Runtime, the loop's own values are vectors of one if the body declares any axis.
    turn, condition = (
        Type(code, (1,) if Type.of(graphs["body"].input[position].type).shape else ())
        for position, code in enumerate([TensorProto.INT64, TensorProto.BOOL])
    )
    condition = condition if args["cond"] is None else types[args["cond"]]
    carried = [condition, *(types[value] for value in args["v_initial"])]
    body, final = _repeated(graphs["body"], [turn], carried, [], parse)
    return {"body": body}, [*final[1:], *(_stacked(t, 0) for t in body.types[len(carried) :])]


def _scan(graphs: Any, args: Any, types: Mapping[Value, Type], parse: Parse) -> _Parsed:
    given = [types[value] for value in args["initial_state_and_scan_inputs"]]
    has_batch = args["opset"] < 9
    given = [_sliced(known, 0) for known in given] if has_batch else given
    states = len(given) - args["num_scan_inputs"]
    if not 0 <= states < len(given):
        raise IndexError("num_scan_inputs")
    axes = args.get("scan_input_axes") or [0] * (len(given) - states)
    slices = list(map(_sliced, given[states:], axes))
    body, results = _repeated(graphs["body"], [], given[:states], slices, parse)
    axes = args.get("scan_output_axes") or [0] * (len(body.types) - states)
    results += map(_stacked, body.types[states:], axes)
    return {"body": body}, [_stacked(known, 0) for known in results] if has_batch else results


def _repeated(
    graph: onnx.GraphProto, before: list[Type], carried: list[Type], after: list[Type], parse: Parse
) -> tuple[Body, list[Type]]:
    """A loop's body, and the types that its carried values have in every round.

    They start as those of the initial values, and lose each fact that the body does not keep.
    """
    while True:
        body = parse(graph, [*before, *carried, *after])
        kept = [known.either(body.types[position]) for position, known in enumerate(carried)]
        if kept == carried:
            return body, kept
        carried = kept


def _sliced(known: Type, axis: int) -> Type:
    if known.shape is None:
        return known
    sizes = list(known.shape)
    del sizes[axis]
    return known._replace(shape=tuple(sizes))


def _stacked(known: Type, axis: int) -> Type:
    if known.shape is None:
        return known
    at = axis % (len(known.shape) + 1)
    return known._replace(shape=(*known.shape[:at], None, *known.shape[at:]))


_PARSERS = {"If": _if, "Loop": _loop, "Scan": _scan}
CONTROL_OPS = frozenset(f"onnx::{op}" for op in _PARSERS)
