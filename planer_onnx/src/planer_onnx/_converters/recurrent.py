"""RNN, GRU and LSTM. The layers keep PyTorch's gate order and layouts."""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import Rules, dtype, sizes, weight_size

rules = Rules()

# The layer, ONNX's position of each of its gates, and its number of activations.
_KINDS: dict[str, tuple[Any, list[int], int]] = {
    "onnx::RNN": (layers.RNN, [0], 1),
    "onnx::GRU": (layers.GRU, [1, 0, 2], 2),
    "onnx::LSTM": (layers.LSTM, [0, 2, 3, 1], 3),
}
_PEEPHOLE_ORDER = [0, 2, 1]
# The defaults of the alpha and beta of each activation that takes any. None means it has none.
_CONSTANTS: dict[str, tuple[float | None, ...]] = {
    "leakyrelu": (0.01,),
    "thresholdedrelu": (None,),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "affine": (None, None),
    "scaledtanh": (None, None),
}


@rules(*_KINDS)
def recurrent(
    b: Builder,
    X: Value,
    W: Value,
    R: Value,
    B: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None = None,
    P: Value | None = None,
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    quantized: bool = False,
) -> Any:
    layer, order, activation_count = _KINDS["onnx::LSTM" if quantized else b.node.op]
    directions, hidden = 1 + (direction == "bidirectional"), hidden_size or weight_size(b, R, 2)
    weights = {"weight_ih": _reordered(b, W, order), "weight_hh": _reordered(b, R, order)}
    if B is not None:
        halves = b.add(layers.Split(axis=1, count=2), B, outputs=2)
        weights["bias_ih"], weights["bias_hh"] = (_reordered(b, half, order) for half in halves)
    options: dict[str, Any] = {}
    if P is not None:
        options["peepholes"] = True
        peepholes = _reordered(b, P, _PEEPHOLE_ORDER)
        weights["weight_peephole"] = b.add(layers.Reshape([directions, 3, -1]), peepholes)
    if layer is layers.GRU:
        options["linear_before_reset"] = bool(linear_before_reset)
    if activations:
        listed = _activations(activations, activation_alpha or [], activation_beta or [])
        first, both = listed[:activation_count], listed[: activation_count * directions]
        options["activations"] = first if both == first * directions else both
    if layer is layers.LSTM:
        options.update(coupled=bool(input_forget), quantized=quantized)

    def swapped(state: Value) -> Any:
        return b.add(layers.Permute([1, 0, 2]), state) if layout else state

    if initial_h is None and initial_c is not None:
        initial_h = b.add(layers.Full, shape=sizes(b, initial_c), dtype=dtype(initial_c).name)
    if initial_c is None and initial_h is not None and layer is layers.LSTM:
        initial_c = b.add(layers.Full, shape=sizes(b, initial_h), dtype=dtype(initial_h).name)
    states = [swapped(state) for state in (initial_h, initial_c) if state is not None]
    y, *last = b.add(
        layer,
        X,
        *states,
        *([] if sequence_lens is None else [sequence_lens]),
        weights=weights,
        outputs=3 if layer is layers.LSTM else 2,
        input_size=weight_size(b, W, 2),
        hidden_size=hidden,
        direction=direction,
        batch_first=bool(layout),
        clip=clip,
        lengths=sequence_lens is not None,
        **options,
    )
    y = b.add(layers.Reshape, y, shape=[0, 0, directions, hidden], copy_zeros=True)
    return y if layout else b.add(layers.Permute([0, 2, 1, 3]), y), *map(swapped, last)


def _reordered(b: Builder, weight: Value, order: list[int]) -> Any:
    if len(order) == 1:
        return weight
    gates = b.add(layers.Split(axis=1, count=len(order)), weight, outputs=len(order))
    return b.add(layers.Concatenate(1), *(gates[position] for position in order))


def _activations(names: list[str], alphas: list[float], betas: list[float]) -> list[Any]:
    """Each function that takes an alpha or a beta takes the next one in its list."""
    supplies, listed = (iter(alphas), iter(betas)), list[Any]()
    for name in map(str.lower, names):
        constants = list(map(next, supplies, _CONSTANTS.get(name, ())))
        if None in constants:
            raise UnsupportedError(f"its activation {name} lacks an alpha or a beta")
        listed.append([name, *constants] if constants else name)
    return listed
