"""Keeps the values between a quantised net's layers in bytes.

Fusion leaves them as floats that steps round and clip. Where those steps end a layer, its result is
stored as bytes instead, and turned into floats only if some layer needs them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import planer_layers_basic as basic
from planer_core import Graph, Node, Value
from planer_layers_basic.fused import FusedElementwise, FusedInteger, Step
from planer_layers_basic.geometry import pool_windows
from planer_native._lowering.builder import shape_of

_MOVING = (
    *(basic.Reshape, basic.Flatten, basic.Squeeze, basic.Unsqueeze, basic.Permute, basic.Expand),
    *(basic.Flip, basic.Index, basic.Split, basic.Concatenate, basic.Maxpool),
)


class Levels(NamedTuple):
    """Floats that are `(stored - zero) * scale`."""

    stored: Value
    zero: int
    scale: float = 1.0


class Rounding(NamedTuple):
    """`rint(clip(y / divisor, low, high)) * scale`, which is stored with `zero` added."""

    divisor: float
    low: float
    high: float
    zero: int
    scale: float = 1.0


class Rescaling(NamedTuple):
    """Stands for a layer: a `product` or none, and then what C's `rescaling` does.

    Its inputs are x, which is `source` if it is stored, any `addend`, and the steps' operands.
    """

    product: FusedInteger | None = None
    source: Levels | None = None
    first: Rounding | None = None
    addend: Levels | None = None
    steps: tuple[Step, ...] = ()
    last: Rounding | None = None
    name: str = "rescaling"

    @property
    def parts(self) -> int:
        return 1 + (self.addend is not None)


def _factor(steps: Sequence[Step], op: str) -> float | None:
    """The positive number with which the last step multiplies or divides."""
    fits = steps and steps[-1].op == op and steps[-1].args and 0 < steps[-1].args[0] < math.inf
    return steps[-1].args[0] if fits else None


def _rounding_at_end(given: Sequence[Step]) -> tuple[tuple[Step, ...], Rounding | None]:
    """The steps before a final rounding to at most 256 levels, and that rounding."""
    steps = [*given]
    if scale := _factor(steps, "mul"):
        steps.pop()
    if [step.op for step in steps[-2:]] not in (["round", "clip"], ["round", "saturate"]):
        return tuple(given), None
    low, high = steps[-1].args
    if not low <= 0 <= high <= low + 255 or low % 1 or high % 1:
        return tuple(given), None
    del steps[-2:]
    if divisor := _factor(steps, "div"):
        steps.pop()
    zero = -int(low)
    if steps and steps[-1].op == "clip":
        with np.errstate(all="ignore"):
            bounds = np.array(steps.pop().args, np.float32) / np.float32(divisor or 1)
        low, high = bounds.clip(low, high).tolist()
    return tuple(steps), Rounding(divisor or 1, low, high, zero, scale or 1)


class _Rewriter:
    def __init__(self, keeps_bytes: bool) -> None:
        self.nodes: list[Node] = []
        self._keeps_bytes = keeps_bytes
        self._levels: dict[Value, Levels] = {}
        self._unmade: set[Value] = set()  # as floats

    def _emit(self, layer: Any, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.nodes.append(Node.of(layer, inputs, outputs))

    def _keep(self, value: Value, levels: Levels) -> None:
        self._levels[value] = levels
        self._unmade.add(value)

    def floats(self, value: Value) -> Value:
        if value in self._unmade:
            self._unmade.remove(value)
            levels = self._levels[value]
            self._emit(Rescaling(source=levels), [levels.stored], [value])
        return value

    def _whole(self, value: Value, zero: int | None) -> Levels:
        """Whole numbers as bytes, or as int16 if their zero point is not known."""
        levels = self._levels.get(value)
        if levels is None or levels.scale != 1:
            last = (
                Rounding(1, -255, 255, 0) if zero is None else Rounding(1, -zero, 255 - zero, zero)
            )
            levels = Levels(
                Value("", value.shape, np.dtype("i2" if zero is None else "u1")), last.zero
            )
            self._emit(Rescaling(last=last), [self.floats(value)], [levels.stored])
            if zero is not None:
                self._levels[value] = levels
        return levels

    def _rescale(self, node: Node, how: Rescaling, x: Value, steps: Sequence[Step]) -> None:
        (y,), inputs, operands = node.outputs, [x], [*node.inputs[1:]]
        last = first = addend = None
        if self._keeps_bytes:
            steps, last = _rounding_at_end(steps)
            for count in (4, 3, 2) if how.product else ():
                before, found = _rounding_at_end(steps[:count])
                if found and not before and found.divisor == 1:
                    first, steps = found, steps[count:]
                    break
        if steps and steps[0] == Step("add") and operands[0] in self._levels:
            addend, steps = self._levels[operands.pop(0)], steps[1:]
            inputs.append(addend.stored)
        inputs += map(self.floats, operands)
        if last:
            self._keep(y, Levels(Value("", y.shape, np.dtype(np.uint8)), last.zero, last.scale))
            y = self._levels[y].stored
        how = how._replace(first=first, addend=addend, steps=tuple(steps), last=last)
        self._emit(how, inputs, [y])

    def _moves_bytes(self, node: Node) -> bool:
        layer = node.layer
        grids = {x in self._levels and self._levels[x][1:] for x in node.inputs}
        if type(layer) not in _MOVING or len(grids) > 1 or not all(grids):
            return False
        if type(layer) is basic.Maxpool:  # each window must reach a value
            windows = pool_windows(layer, shape_of(node.inputs[0])).values()
            ends = [
                (w.before, (w.out - 1) * w.stride - w.before - w.size + w.kernel) for w in windows
            ]
            return all(
                w.dilation == 1 and max(e) < w.kernel for w, e in zip(windows, ends, strict=True)
            )
        return True

    def add(self, node: Node) -> None:
        layer: Any = node.layer
        levels = self._levels.get(node.inputs[0])
        if type(layer) is FusedInteger:
            source = None if layer.grid == "call" else self._whole(node.inputs[0], layer.grid)
            x = source.stored if source else self.floats(node.inputs[0])
            self._rescale(node, Rescaling(layer, source), x, layer.steps)
        elif levels and self._moves_bytes(node):
            for y in node.outputs:
                self._keep(y, levels._replace(stored=Value("", y.shape, levels.stored.dtype)))
            stored = (
                [self._levels[v].stored for v in side] for side in (node.inputs, node.outputs)
            )
            self._emit(layer, *stored)
        elif self._keeps_bytes and type(layer) is FusedElementwise and layer.scale is None:
            steps = layer.steps
            if levels and levels.scale == 1 and (scale := _factor(steps[:1], "mul")):
                levels, steps = levels._replace(scale=scale), steps[1:]
            if levels and not steps:
                self._keep(node.outputs[0], levels)
            else:
                x = levels.stored if levels else node.inputs[0]
                self._rescale(node, Rescaling(source=levels), x, steps)
        else:
            for value in node.inputs:
                self.floats(value)
            self.nodes.append(node)


def with_stored_levels(graph: Graph) -> Sequence[Node]:
    """The nodes to lower, among which a `Rescaling` stands for each product of integers."""
    products = [node.layer for node in graph.nodes if type(node.layer) is FusedInteger]
    if not products:
        return graph.nodes
    # Bytes hold no NaN, so other nets keep their floats even if they round and clip them.
    rewriter = _Rewriter(any(type(layer.grid) is int for layer in products))
    for node in graph.nodes:
        rewriter.add(node)
    for value in graph.results:
        rewriter.floats(value)
    return rewriter.nodes
