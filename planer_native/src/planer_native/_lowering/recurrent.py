"""RNN, GRU and LSTM in their usual forms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from planer_core import Node
from planer_layers_basic.engines import View
from planer_layers_basic.fused import Step
from planer_native._lowering.builder import Builder, shape_of
from planer_native._lowering.products import multiply
from planer_native._lowering.steps import actions_of
from planer_native._lowering.weights import Weights, cache, pack
from planer_native._runtime import records

_ACTIVATIONS = {
    "sigmoid": Step("sigmoid"),
    "tanh": Step("tanh"),
    "relu": Step("clip", (0.0, math.inf)),
    "hardsigmoid": Step("hard_sigmoid"),
}
_USUAL = {
    **dict.fromkeys(["lengths", "peepholes", "coupled", "projection"], False),
    "clip": None,
    "linear_before_reset": True,
}
_MOST_ACTIVATIONS = 3


def _activations(layer: Any) -> list[Step] | None:
    """Those of one direction, unless the other's differ or C lacks one."""
    count = {1: 1, 3: 2, 4: 3}[layer.weight_hh.shape[1] // layer.hidden_size]
    entries = [(entry,) if isinstance(entry, str) else entry for entry in layer.activations]
    if entries[:count] != entries[-count:] or any(name not in _ACTIVATIONS for name, *_ in entries):
        return None
    return [
        Step(_ACTIVATIONS[n].op, tuple(args) or _ACTIVATIONS[n].args)
        for n, *args in entries[:count]
    ]


def accepts(node: Node, layer: Any) -> bool:
    usual = all(getattr(layer, name, value) == value for name, value in _USUAL.items())
    return usual and _activations(layer) is not None


def _weights(layer: Any) -> tuple[Weights, Weights]:
    """For the input, as one product, and for the state, in a group for each direction and gate."""

    def make() -> tuple[Weights, Weights]:
        units = layer.hidden_size
        return (
            pack([layer.weight_ih.reshape(1, -1, layer.input_size, 1)], None, layer.bias_ih),
            pack([layer.weight_hh.reshape(-1, units, units, 1)], None, layer.bias_hh),
        )

    return cache.get([layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh], make)


def lower(builder: Builder, node: Node, layer: Any) -> None:
    x, (for_input, for_state) = builder.read_dense(node.inputs[0], -1), _weights(layer)
    (directions, rows), units = layer.bias_hh.shape, layer.hidden_size
    if is_quantized := getattr(layer, "quantized", False):
        x = builder.copied(x)
        builder.emit(records.sequence_rounding(values=builder.place(x), count=math.prod(x.shape)))
    drives = multiply(builder, x, for_input, directions * rows, [])
    y = builder.tensors[node.outputs[0]] = builder.new(shape_of(node.outputs[0]))
    if layer.batch_first:
        drives, y = drives.permuted((1, 0, 2)), y.permuted((1, 0, 2))
    (times, samples, _), zero = y.shape, builder.constant(np.zeros((), np.float32))
    given = [*map(builder.read, node.inputs[1:]), zero, zero]
    outputs, cells = (builder.copied(s.broadcast((directions, samples, units))) for s in given[:2])

    def sequence(tensor: View) -> list[int]:
        start, (time, sample, _) = builder.place(tensor), tensor.strides
        return records.sequence(start=start, time_stride=time, sample_stride=sample)

    actions = actions_of(builder, _activations(layer) or ()) * _MOST_ACTIVATIONS
    first_backward = layer.direction != "reverse"
    activations = []
    for (function, a, b), _ in actions[:_MOST_ACTIVATIONS]:
        activations += records.activation(function=function, a=a, b=b)
    builder.emit(
        records.recurrence(
            times=times,
            samples=samples,
            units=units,
            gates=rows // units,
            directions=directions,
            first_backward=first_backward,
            is_quantized=is_quantized,
            activations=activations,
            weights=builder.fixed(for_state.packed),
            bias=builder.fixed(for_state.bias),
            drives=sequence(drives),
            y=sequence(y),
            first_outputs=builder.place(outputs),
            cells=builder.place(cells),
        )
    )
    for direction in range(directions):
        last = y.sliced(0, 0 if direction >= first_backward else times - 1, 1)
        builder.copy(last.sliced(2, direction * units, units), outputs.sliced(0, direction, 1))
    builder.tensors.update(zip(node.outputs[1:], (outputs, cells), strict=False))
