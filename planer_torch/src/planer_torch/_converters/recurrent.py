"""Recurrent layers"""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import Layer, UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import aten, op_name, picked, shared, size, stacked

_KINDS: dict[str, tuple[type[Layer], dict[str, Any]]] = {
    "lstm": (layers.LSTM, {}),
    "gru": (layers.GRU, {}),
    "rnn_tanh": (layers.RNN, {}),
    "rnn_relu": (layers.RNN, {"activations": ["relu"]}),
}


def _joined(builder: Builder, directions: list[Value]) -> Value:
    return shared("stacked", directions, lambda: stacked(builder, directions))


def _one_layer(
    builder: Builder,
    x: Value,
    states: list[Value],
    directions: list[dict[str, Value]],
    **options: Any,
) -> Any:
    """The outputs and the final states, from each direction's weights by name."""
    layer, fixed = _KINDS[op_name(builder).removesuffix("_cell")]
    first = directions[0]
    hidden = size(builder, first["weight_hh"], 1)
    if "weight_hr" in first:
        options["projection"], hidden = hidden, size(builder, first["weight_hr"], 1)
    return builder.add(
        layer,
        x,
        *states,
        input_size=size(builder, first["weight_ih"], 1),
        hidden_size=hidden,
        direction="bidirectional" if len(directions) == 2 else "forward",
        weights={name: _joined(builder, [own[name] for own in directions]) for name in first},
        outputs=1 + len(states),
        **fixed,
        **options,
    )


@aten(*_KINDS)
def recurrence(
    builder: Builder,
    input: Value,
    hx: Value | list[Value],
    params: list[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    if train and dropout and num_layers > 1:
        raise UnsupportedError("its dropout is random in training mode")
    count = 2 if bidirectional else 1
    each = len(params) // (count * num_layers)
    names = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * has_biases, "weight_hr"][:each]
    remaining, x, finals = iter(params), input, []
    for depth in range(num_layers):
        rows = [depth * count, (depth + 1) * count, 1]
        states = [picked(builder, s, 0, rows) for s in (hx if isinstance(hx, list) else [hx])]
        directions = [{name: next(remaining) for name in names} for _ in range(count)]
        x, *last = _one_layer(builder, x, states, directions, batch_first=bool(batch_first))
        finals.append(last)
    return x, *(builder.add(layers.Concatenate(0), *parts) for parts in zip(*finals, strict=True))


@aten(*(f"{kind}_cell" for kind in _KINDS))
def cell(
    builder: Builder,
    input: Value,
    hx: Value | list[Value],
    w_ih: Value,
    w_hh: Value,
    b_ih: Value | None,
    b_hh: Value | None,
) -> Any:
    given = {"weight_ih": w_ih, "weight_hh": w_hh, "bias_ih": b_ih, "bias_hh": b_hh}
    weights = {name: weight for name, weight in given.items() if weight is not None}
    step, *states = (
        stacked(builder, [x]) for x in [input, *(hx if isinstance(hx, list) else [hx])]
    )
    _, *last = _one_layer(builder, step, states, [weights])
    return [picked(builder, state, 0, 0) for state in last]
