"""Recurrent layers, one level each, with PyTorch's order of gates."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from planer_core import Array, LayerError, Shape, namespace, parameter
from planer_layers_basic._kernels.runtime.threads import matmul
from planer_layers_basic._layers.standard import Standard
from planer_layers_basic._layers.tensor.quantization import rounded_to_bytes
from planer_layers_basic._support import special
from planer_layers_basic._support.arguments import choice, flag, integer, is_list, number
from planer_layers_basic._support.arrays import cast, listed, narrowed, widened

# Each function, and how many constants it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], int]] = {
    "sigmoid": (special.sigmoid, 0),
    "tanh": (lambda xp, x: xp.tanh(x), 0),
    "relu": (lambda xp, x: xp.maximum(x, 0), 0),
    "softsign": (lambda xp, x: x / (1 + xp.abs(x)), 0),
    "softplus": (special.softplus, 0),
    "leakyrelu": (lambda xp, x, alpha: xp.where(x < 0, alpha * x, x), 1),
    "thresholdedrelu": (lambda xp, x, alpha: xp.where(x <= alpha, xp.zeros_like(x), x), 1),
    "elu": (lambda xp, x, alpha: xp.where(x < 0, alpha * xp.expm1(x), x), 1),
    "hardsigmoid": (lambda xp, x, alpha, beta: xp.clip(alpha * x + beta, 0, 1), 2),
    "affine": (lambda xp, x, alpha, beta: alpha * x + beta, 2),
    "scaledtanh": (lambda xp, x, alpha, beta: alpha * xp.tanh(beta * x), 2),
}
_MATRICES = "weight_ih", "weight_hh", "weight_hr"
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _activation(given: Any) -> Any:
    """A name, or a tuple of a name and its constants."""
    name, *constants = given if is_list(given) and len(given) else [given]
    count = _ACTIVATIONS[choice("an activation", name, _ACTIVATIONS)][1]
    if len(constants) != count:
        raise LayerError(f"the activation {name} takes {count} numbers after its name")
    return (name, *(number(name, each) for each in constants)) if count else name


class _Recurrent(Standard):
    """What RNN, GRU and LSTM share. RNN describes the arguments and layouts."""

    family = "recurrent"
    _gates: ClassVar[int]
    _usual_activations: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        direction: str = "forward",
        batch_first: bool = False,
        activations: Sequence[Any] | None = None,
        clip: float | None = None,
        lengths: bool = False,
    ) -> None:
        self.input_size = integer("input_size", input_size, 1)
        self.hidden_size = integer("hidden_size", hidden_size, 1)
        self.direction = choice("direction", direction, _BACKWARDS)
        self.batch_first, self.lengths = flag("batch_first", batch_first), flag("lengths", lengths)
        self.clip = None if clip is None else float(number("clip", clip))
        names = self._usual_activations if activations is None else activations
        sides, count = len(_BACKWARDS[direction]), len(self._usual_activations)
        if not is_list(names) or len(names) not in (count, sides * count):
            raise LayerError(f"activations must list {count} names, or as many for each direction")
        self.activations = tuple(map(_activation, names))
        rows = sides, self._gates * hidden_size
        self.weight_ih = parameter(*rows, input_size)
        self.weight_hh = parameter(*rows, self._state_sizes()[0])
        self.bias_ih = parameter(*rows)
        self.bias_hh = parameter(*rows)
        self.result_count = 1 + len(self._state_sizes())

    def _state_sizes(self) -> tuple[int, ...]:
        return (self.hidden_size,)

    @abstractmethod
    def _step(self, xp: Any, side: int, drive: Array, *states: Array) -> tuple[Array, ...]:
        """The next states in one direction. `drive` is the input's share of the gates."""

    def _activate(self, xp: Any, side: int, which: int, x: Array, clips: bool = True) -> Array:
        if clips and self.clip is not None:
            x = xp.clip(x, -self.clip, self.clip)
        entry = self.activations[which - len(self._usual_activations) if side else which]
        name, *constants = (entry,) if isinstance(entry, str) else entry
        return _ACTIVATIONS[name][0](xp, x, *constants)

    def _product(self, x: Array, weight: Array) -> Array:
        return matmul(x, cast(weight, x.dtype).T)

    def _feedback(self, side: int, h: Array, gates: slice = slice(None)) -> Array:
        y = self._product(h, self.weight_hh[side, gates])
        y += self.bias_hh[side, gates]
        return y

    def forward(self, x: Any) -> tuple[Array, ...]:
        given = listed(x, 1 + self.lengths, 1 + len(self._state_sizes()) + self.lengths)
        xp, (_, *state_shapes) = namespace(given), self.output_shape(*(a.shape for a in given))
        lengths = given.pop().reshape(-1, 1) if self.lengths else None
        sequence = widened(given[0].transpose(1, 0, 2) if self.batch_first else given[0])
        states = [cast(state, sequence.dtype) for state in given[1:]]
        # As in ONNX Runtime, a sequence of length 0 ends with zeros, whatever it started with.
        if not len(sequence):
            states = []
        elif lengths is not None:
            states = [xp.where(lengths > 0, state, xp.zeros_like(state)) for state in states]
        states += [xp.zeros(shape, dtype=sequence.dtype) for shape in state_shapes[len(states) :]]
        sweeps = [
            self._sweep(xp, side, sequence, [state[side] for state in states], lengths)
            for side in range(len(_BACKWARDS[self.direction]))
        ]
        outputs, *finals = zip(*sweeps, strict=True)
        y = outputs[0] if len(outputs) == 1 else xp.concatenate(outputs, axis=2)
        results = y.transpose(1, 0, 2) if self.batch_first else y, *map(xp.stack, finals)
        return tuple(narrowed(result, given[0]) for result in results)

    def _sweep(
        self, xp: Any, side: int, x: Array, states: Sequence[Array], lengths: Array | None
    ) -> tuple[Array, ...]:
        """The outputs and the last states of one direction, for x of (time, batch, features)."""
        steps, samples, _ = x.shape
        rows = x.reshape(steps * samples, self.input_size)
        drives = self._product(rows, self.weight_ih[side]) + self.bias_ih[side]
        drives = drives.reshape(steps, samples, drives.shape[-1])
        y = xp.empty((steps, *states[0].shape), dtype=x.dtype)
        for time in reversed(range(steps)) if _BACKWARDS[self.direction][side] else range(steps):
            new = self._step(xp, side, drives[time], *states)
            if lengths is None:
                states, y[time] = new, new[0]
            else:  # beyond its length a sequence keeps its states, and gives zeros
                live = lengths > time
                states = [xp.where(live, *pair) for pair in zip(new, states, strict=True)]
                y[time] = xp.where(live, new[0], xp.zeros((), dtype=x.dtype))
        return y, *states

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        sequence, *states = shapes[: len(shapes) - self.lengths]
        if len(sequence) != 3 or sequence[2] != self.input_size:
            raise LayerError(f"it expects three axes, the last of size {self.input_size}")
        sides, samples = len(_BACKWARDS[self.direction]), sequence[0 if self.batch_first else 1]
        wanted: list[Shape] = [(sides, samples, size) for size in self._state_sizes()]
        if states != wanted[: len(states)]:
            raise LayerError(f"it expects states of shapes {wanted}")
        if self.lengths and shapes[-1] != (samples,):
            raise LayerError(f"it expects {samples} lengths")
        return [(*sequence[:2], sides * wanted[0][2]), *wanted]

    def flops(self, *shapes: Shape) -> int:
        matrices = [getattr(self, name) for name in _MATRICES if name in self._parameters]
        return 2 * math.prod(shapes[0][:2]) * sum(int(matrix.size) for matrix in matrices)


class RNN(_Recurrent):
    """Elman's recurrent layer. Takes `[x, h]` or x alone, and gives `(y, h)`.

    x is (time, batch, input_size), and y is (time, batch, directions * hidden_size). A state is
    (directions, batch, size), and starts at zero unless it is given. `weight_ih`, `weight_hh`,
    `bias_ih` and `bias_hh` are PyTorch's, with a first axis of directions.

    Args:
        input_size, hidden_size: The features of x and of the state.
        direction: "forward", "reverse" or "bidirectional".
        batch_first: Whether x and y start with (batch, time).
        activations: A list in ONNX's order: here of one, or of one for each direction. An entry is
            "sigmoid", "tanh", "relu", "softsign" or "softplus"; `[name, alpha]` for "leakyrelu",
            "thresholdedrelu" and "elu"; or `[name, alpha, beta]` for "hardsigmoid", "affine"
            and "scaledtanh".
        clip: A bound on the size of each gate's input.
        lengths: Whether a last input, (batch,), gives the length of each sequence.
    """

    _gates = 1
    _usual_activations = ("tanh",)

    def _step(self, xp: Any, side: int, drive: Array, *states: Array) -> tuple[Array, ...]:
        return (self._activate(xp, side, 0, drive + self._feedback(side, states[0])),)


class GRU(_Recurrent):
    """A gated recurrent unit. Takes `[x, h]` or x alone, and gives `(y, h)`, laid out as in RNN.

    The weights hold the gates in the order reset, update, new.

    Args:
        input_size, hidden_size, direction, batch_first, clip, lengths: As in RNN.
        activations: Two names: for the gates, and for the new state.
        linear_before_reset: True is PyTorch's form. False resets the state before its product.
    """

    _gates = 3
    _usual_activations = "sigmoid", "tanh"

    def __init__(
        self, input_size: int, hidden_size: int, *, linear_before_reset: bool = True, **options: Any
    ) -> None:
        super().__init__(input_size, hidden_size, **options)
        self.linear_before_reset = flag("linear_before_reset", linear_before_reset)

    def _step(self, xp: Any, side: int, drive: Array, *states: Array) -> tuple[Array, ...]:
        (h,), size = states, self.hidden_size
        gates, last = slice(0, 2 * size), slice(2 * size, None)
        feedback = self._feedback(side, h, slice(None) if self.linear_before_reset else gates)
        opened = self._activate(xp, side, 0, drive[:, gates] + feedback[:, gates])
        reset, update = opened[:, :size], opened[:, size:]
        if self.linear_before_reset:
            recalled = reset * feedback[:, last]
        else:
            recalled = self._feedback(side, reset * h, last)
        new = self._activate(xp, side, 1, drive[:, last] + recalled)
        return (new + update * (h - new),)


class LSTM(_Recurrent):
    """Long short-term memory. Takes `[x, h, c]` or fewer, and gives `(y, h, c)`, as in RNN.

    The weights hold the gates in the order input, forget, cell, output.

    Args:
        input_size, hidden_size, direction, batch_first, clip, lengths: As in RNN.
        activations: Three names: for the gates, for the cell's input and for its output.
        projection: PyTorch's `proj_size`. Adds `weight_hr`, (directions, projection, hidden_size).
        peepholes: Whether the input, forget and output gates also see the cell, as in ONNX.
            Adds `weight_peephole`, (directions, 3, hidden_size).
        coupled: Whether the forget gate is 1 less the input gate: ONNX's `input_forget`.
        quantized: Whether x, and h at each step, are rounded to the grid that Calibrate gives
            them, before they meet the weights.
    """

    _gates = 4
    _usual_activations = "sigmoid", "tanh", "tanh"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        projection: int = 0,
        peepholes: bool = False,
        coupled: bool = False,
        quantized: bool = False,
        **options: Any,
    ) -> None:
        self.projection = integer("projection", projection, 0)
        self.peepholes = flag("peepholes", peepholes)
        self.coupled, self.quantized = flag("coupled", coupled), flag("quantized", quantized)
        super().__init__(input_size, hidden_size, **options)
        sides = len(_BACKWARDS[self.direction])
        if projection:
            self.weight_hr = parameter(sides, projection, hidden_size)
        if peepholes:
            self.weight_peephole = parameter(sides, 3, hidden_size)

    def _state_sizes(self) -> tuple[int, ...]:
        return self.projection or self.hidden_size, self.hidden_size

    def _product(self, x: Array, weight: Array) -> Array:
        return super()._product(rounded_to_bytes(x) if self.quantized else x, weight)

    def _step(self, xp: Any, side: int, drive: Array, *states: Array) -> tuple[Array, ...]:
        (h, c), size = states, self.hidden_size
        gates = self._feedback(side, h)
        gates += drive
        write, keep, cell, show = (gates[:, k * size : (k + 1) * size] for k in range(4))
        if self.peepholes:
            write += self.weight_peephole[side, 0] * c
            keep += self.weight_peephole[side, 1] * c
        opened = self._activate(xp, side, 0, gates[:, : 2 * size])
        kept = 1 - opened[:, :size] if self.coupled else opened[:, size:]
        c = kept * c + opened[:, :size] * self._activate(xp, side, 1, cell)
        if self.peepholes:
            show += self.weight_peephole[side, 2] * c
        h = self._activate(xp, side, 0, show) * self._activate(xp, side, 2, c, clips=False)
        if self.projection:
            h = self._product(h, self.weight_hr[side])
        return h, c
