"""Branches, loops, and the sequences and optional values that pass through them.

The parser gives a subgraph the values that it takes from outside as its last inputs, and gives the
node the same values as `outer`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Graph, Node, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import Rules, size

rules = Rules()


def _lowered(b: Builder, source: Graph, outer: list[Value]) -> Graph:
    """A subgraph as layers. Outer values that have become constants are no longer its inputs."""
    own = len(source.inputs) - len(outer)
    taken = [old for old, new in zip(source.inputs[own:], outer, strict=True) if _varies(new)]
    return b.lower(Graph([*source.inputs[:own], *taken], source.nodes, source.outputs))


def _varies(value: Value) -> bool:
    return value.constant is None


@rules("planer::Assume")
def assume(b: Builder, cond: Value, chosen: bool) -> Any:
    message = f"this input shape needs the other branch of {b.node.name!r}, which was not converted"
    holds = cond if chosen else b.add(layers.Unary("not"), cond)
    return b.add(layers.Require(message), holds, outputs=0)


@rules("If")
def undecided_if(
    b: Builder, cond: Value, outer: list[Value], then_branch: Graph, else_branch: Graph
) -> Any:
    layer = layers.If(_lowered(b, then_branch, outer), _lowered(b, else_branch, outer))
    return b.add(layer, cond, *filter(_varies, outer), outputs=len(then_branch.outputs))


@rules("Loop")
def loop(
    b: Builder,
    M: Value | None,
    cond: Value | None,
    v_initial: list[Value],
    outer: list[Value],
    body: Graph,
) -> Any:
    stacked = [_stacking(value, 0) for value in body.outputs[1 + len(v_initial) :]]
    # TensorFlow passes weights from round to round. As constants, they get the fast kernels.
    fixed = [
        k
        for k, value in enumerate(v_initial)
        if not _varies(value) and body.outputs[1 + k] is body.inputs[2 + k]
    ]
    for k in fixed:
        body.inputs[2 + k].constant = b.known(v_initial[k])
        body.inputs[2 + k].shape = v_initial[k].shape
    inputs = [value for k, value in enumerate(body.inputs, -2) if k not in fixed]
    outputs = tuple(value for k, value in enumerate(body.outputs, -1) if k not in fixed)
    step = _lowered(b, Graph(inputs, body.nodes, outputs), outer)
    if inputs[0].shape == (1,):  # the layer counts with a scalar
        turn = Value("round")
        widening = Node.of(layers.Reshape([1]), [turn], inputs[:1], "round")
        step = Graph([turn, *step.inputs[1:]], [widening, *step.nodes], step.outputs)
    results = b.add(
        layers.Loop(step, stacked),
        M or np.iinfo(np.int64).max,
        cond or np.ones(inputs[1].shape or (), bool),
        *(value for k, value in enumerate(v_initial) if k not in fixed),
        *filter(_varies, outer),
        outputs=len(outputs) - 1,
    )
    computed = iter(results if isinstance(results, tuple) else [results])
    return [v_initial[k] if k in fixed else next(computed) for k in range(len(body.outputs) - 1)]


def _stacking(value: Value, axis: int) -> dict[str, Any]:
    """Where no round runs, a size that is not fixed is 0, as in ONNX Runtime."""
    shape = [n or 0 for n in value.shape or ()]
    return {"axis": axis, "dtype": np.dtype(value.dtype or "float32").name, "shape": shape}


@rules("Scan")
def scan(
    b: Builder,
    initial_state_and_scan_inputs: list[Value],
    outer: list[Value],
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    directions: list[int] | None = None,
) -> Any:
    given, fixed = initial_state_and_scan_inputs, list(filter(_varies, outer))
    states = len(given) - num_scan_inputs
    axes = scan_input_axes or [0] * num_scan_inputs
    result_axes = scan_output_axes or [0] * (len(body.outputs) - states)
    stacked = [_stacking(*pair) for pair in zip(body.outputs[states:], result_axes, strict=True)]
    step = _lowered(b, body, outer)

    def scanned(b: Builder, inputs: Sequence[Value]) -> list[Value]:
        end = states + num_scan_inputs
        along = _flipped(b, inputs[states:end], axes, scan_input_directions or directions)
        results = _scan(b, step, inputs[:states], along, axes, inputs[end:], stacked)
        flipped = _flipped(b, results[states:], result_axes, scan_output_directions)
        return [*results[:states], *flipped]

    if b.node.args["opset"] > 8:
        return scanned(b, [*given, *fixed])
    # In opset 8, everything has a batch axis first, and each example is scanned by itself.
    inner, inputs = Builder(), [Value() for _ in (*given, *fixed)]
    example = inner.graph(inputs, tuple(scanned(inner, inputs)))
    batches = [_stacking(value, 0) for value in body.outputs]
    return _scan(b, example, [], given, [0] * len(given), fixed, batches)


def _flipped(
    b: Builder, values: Sequence[Value], axes: Sequence[int], directions: Sequence[int] | None
) -> list[Value]:
    return [
        b.add(layers.Flip(axis), value) if backwards else value
        for value, axis, backwards in zip(values, axes, directions or [0] * len(axes), strict=True)
    ]


def _scan(
    b: Builder,
    step: Graph,
    states: Sequence[Value],
    scanned: Sequence[Value],
    axes: Sequence[int],
    fixed: Sequence[Value],
    stacked: list[dict[str, Any]],
) -> list[Value]:
    """A loop whose `step` gets the states, one slice of each scanned value, and the fixed ones."""
    count, *others = (size(b, value, axis) for value, axis in zip(scanned, axes, strict=True))
    for other in others:
        same = b.add(layers.Compare("eq"), count, other)
        b.add(layers.Require("the scanned inputs must have the same length"), same, outputs=0)
    turn, condition = Value("round"), Value("condition")
    start, stop = len(states), len(states) + len(scanned)
    wholes = [Value(piece.name + "_all") for piece in step.inputs[start:stop]]
    slicing = [
        Node.of(layers.Gather(axis), [whole, turn], [piece], "slice")
        for whole, piece, axis in zip(wholes, step.inputs[start:stop], axes, strict=True)
    ]
    inputs = [turn, condition, *step.inputs[:start], *wholes, *step.inputs[stop:]]
    body = Graph(inputs, [*slicing, *step.nodes], (condition, *step.outputs))
    layer, outputs = layers.Loop(body, stacked), len(step.outputs)
    results = b.add(layer, count, True, *states, *scanned, *fixed, outputs=outputs)
    return [results] if outputs == 1 else list(results)


def _apply(b: Builder, operation: str, *inputs: Value | None, axis: int = 0) -> Any:
    return b.add(layers.SequenceOp(operation, axis), *filter(None, inputs))


@rules("SequenceEmpty")
def sequence_empty(b: Builder, dtype: int | None) -> Any:
    return _apply(b, "make")


@rules("SequenceConstruct")
def sequence_construct(b: Builder, inputs: list[Value]) -> Any:
    return _apply(b, "make", *inputs)


@rules("SequenceInsert")
def sequence_insert(b: Builder, input_sequence: Value, tensor: Value, position: Any) -> Any:
    return _apply(b, "insert", input_sequence, tensor, position)


@rules("SequenceAt", "SequenceErase")
def sequence_item(b: Builder, input_sequence: Value, position: Value | None) -> Any:
    return _apply(b, "at" if b.node.op == "onnx::SequenceAt" else "erase", input_sequence, position)


@rules("SequenceLength")
def sequence_length(b: Builder, input_sequence: Value) -> Any:
    return _apply(b, "length", input_sequence)


@rules("ConcatFromSequence")
def sequence_join(b: Builder, input_sequence: Value, axis: int, new_axis: int) -> Any:
    return _apply(b, "stack" if new_axis else "concatenate", input_sequence, axis=axis)


@rules("SplitToSequence")
def sequence_split(b: Builder, input: Value, split: Value | None, axis: int, keepdims: int) -> Any:
    return _apply(b, "split" if split or keepdims else "unstack", input, split, axis=axis)


@rules("Optional")
def optional(b: Builder, input: Value | None, type: Any) -> Any:
    return input or _apply(b, "none")


@rules("OptionalHasElement")
def optional_has(b: Builder, input: Value | None) -> Any:
    return _apply(b, "has", input) if input else b.constant(False)


@rules("OptionalGetElement")
def optional_get(b: Builder, input: Value) -> Any:
    return _apply(b, "get", input)
