"""Reads the pairs that the original Planer saved in 2020, translating their arguments."""

from __future__ import annotations

import difflib
import inspect
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import planer_layers_basic as basic
from planer_core import Graph, Layer, LayerError, ModelError, Node, Value, read_vector
from planer_layers_basic._legacy.shared import names_in, rows_of

_NO_INPUT = "None"
_Step: TypeAlias = Layer | Value | None
"""What a layer row becomes: a layer, a constant, or None where it hands on its inputs."""


def _conv(per_group: int, out: int, kernel: int, groups: int, stride: int, dilation: int) -> Layer:
    return basic.Conv2d(per_group * groups, out, kernel, stride, groups=groups, dilation=dilation)


def _pool(cls: Callable[..., Layer]) -> Callable[[int, int], Layer]:
    return lambda window, stride: cls(window, stride, 0 if window == stride else (window - 1) // 2)


def _upsample(factor: float, mode: str) -> Layer:
    if mode not in ("nearest", "linear"):
        raise LayerError(f"the mode is 'nearest' or 'linear', not {mode!r}")
    return basic.UpSample(factor, mode)


def _const(value: float) -> Value:
    if type(value) not in (int, float):
        raise LayerError(f"the value must be a number, not {reprlib.repr(value)}")
    return Value(constant=np.array(value, np.float32))


_KINDS: dict[str, Callable[..., _Step]] = {
    "conv": _conv,
    "dense": lambda inputs, outputs: basic.Dense(inputs, outputs),
    "batchnorm": lambda channels: basic.BatchNorm(channels),
    "maxpool": _pool(basic.Maxpool),
    "avgpool": _pool(basic.Avgpool),
    "upsample": _upsample,
    "leakyrelu": lambda slope: basic.LeakyReLU(slope),
    "const": _const,
    "softmax": lambda axis: basic.Softmax(axis),
    "gap": lambda: basic.Reduce("mean", [2, 3]),
    "concat": lambda: basic.Concatenate(),
    "relu": lambda: basic.ReLU(),
    "sigmoid": lambda: basic.Sigmoid(),
    "flatten": lambda: basic.Flatten(),
    "add": lambda: basic.Add(),
    "mul": lambda: basic.Mul(),
    "return": lambda: None,
}
_WEIGHTS = ("weight", "bias", "mean", "variance")


def read_2020(document: dict[str, Any], weights: Path) -> Graph:
    steps = _steps(rows_of(document, "layers"))
    graph = _connect(steps, rows_of(document, "flow"))
    layers = [step for step in steps.values() if isinstance(step, Layer)]
    count = sum(getattr(x, name).size for x in layers for name in _WEIGHTS if hasattr(x, name))
    try:
        with weights.open("rb") as file:
            vector = read_vector(file, count, "float32", "float16", "float64")
    except ModelError as error:
        raise ModelError(f"{weights}: {error}") from None
    vector = vector.astype(np.float32, copy=False)
    vector.flags.writeable = False  # lets the layers keep views of it
    for layer in layers:
        vector = vector[layer.load(vector) :]
    return graph


def _steps(rows: list[list[Any]]) -> dict[str, _Step]:
    steps: dict[str, _Step] = {}
    for name, kind, arguments in rows:
        if not (isinstance(name, str) and isinstance(kind, str)):
            raise ModelError(
                f"a layer's name and kind are text, unlike {reprlib.repr([name, kind])}"
            )
        if name in steps:
            raise ModelError(f"duplicate layer name {name!r}")
        if kind not in _KINDS:
            hint = "".join(
                f": did you mean {k!r}?" for k in difflib.get_close_matches(kind.lower(), _KINDS, 1)
            )
            raise ModelError(f"unknown layer kind {kind!r} in a 2020 file{hint}")
        expected = list(inspect.signature(_KINDS[kind]).parameters)
        arguments = [] if arguments is None else arguments
        try:
            if not isinstance(arguments, list) or len(arguments) != len(expected):
                raise LayerError(f"a 2020 file gives [{', '.join(expected)}]")
            steps[name] = _KINDS[kind](*arguments)
        except Exception as error:
            raise LayerError(
                f"layer {name!r} ({kind}): wrong arguments {reprlib.repr(arguments)}: {error}"
            ) from error
    return steps


def _connect(steps: dict[str, _Step], rows: list[list[Any]]) -> Graph:
    flow = [[names_in(part) for part in row] for row in rows]
    first = next((name for row in flow for name in row[0] if name != _NO_INPUT), None)
    if first is None:
        raise ModelError("its flow reads no input")
    image = Value(first)
    # `return` can give one name to several values.
    bound: dict[str, list[Value]] = {_NO_INPUT: [], first: [image]}
    nodes = []
    for reads, chain, writes in flow:
        if undefined := [name for name in reads if name not in bound]:
            raise ModelError(f"value {undefined[0]!r} is undefined: no earlier row writes it")
        if len(reads) > 1 and any(len(bound[name]) > 1 for name in reads):
            raise ModelError(f"a row reads a list of lists, in {reprlib.repr(reads)}")
        if len(writes) != 1 or not chain:
            raise ModelError(f"a flow row has layers and one result, unlike {chain} and {writes}")
        values = [value for name in reads for value in bound[name]]
        for position, name in enumerate(chain, 1):
            if name not in steps:
                raise ModelError(f"the flow uses the undefined layer {name!r}")
            step = steps[name]
            if isinstance(step, Value):
                values = [step]
            elif not values:
                raise ModelError(f"layer {name!r} is given no input")
            elif step is not None:
                result = Value(writes[0] if position == len(chain) else "")
                nodes.append(Node.of(step, values, [result], name))
                values = [result]
        bound[writes[0]] = values
    return Graph([image], nodes, values[0] if len(values) == 1 else tuple(values))
