"""The fused layers. Each stands for a group of standard layers, and `forward` is its meaning.

They exist only in plans. They share their weights with the layers that they stand for, and are
never changed once they are made.
"""

from __future__ import annotations

import inspect
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from planer_core import Array, Footprint, LayerError, Shape, Value, check_shape, namespace
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._kernels.conv import portable
from planer_layers_basic._kernels.runtime.threads import matmul
from planer_layers_basic._layers.nn.conv import Convolution
from planer_layers_basic._layers.nn.normalization import LayerNorm, RMSNorm
from planer_layers_basic._layers.nn.patches import ChannelShuffle
from planer_layers_basic._layers.nn.products import Attention
from planer_layers_basic._layers.nn.quantized import float_levels, float_product, rounded_input
from planer_layers_basic._layers.standard import BOOL, FLOAT, Standard
from planer_layers_basic._layers.tensor.arithmetic import Add
from planer_layers_basic._layers.tensor.slicing import Concatenate, Split
from planer_layers_basic._support.arrays import cast, listed, mean, narrowed, on_axis, widened
from planer_layers_basic._support.stored import ReadsAsFloats

_Columns = tuple[tuple[int, int], ...]
_JOIN = Concatenate(axis=1)


class Fused(Standard):
    """One main operation on the first `parts` inputs, and then `steps` on its result.

    The inputs after the first `parts` are the operands of the steps, in their order.
    """

    parts = 1
    steps: tuple[Step, ...] = ()

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The weights, with None for an absent one. They are the same objects at every size."""
        return ()

    @abstractmethod
    def _main(self, parts: list[Array]) -> Any:
        """The result of the main operation."""

    @abstractmethod
    def _main_shape(self, parts: Sequence[Shape]) -> Any:
        """The shape of that result."""

    def para(self) -> dict[str, Any]:
        arguments = inspect.signature(type(self).__init__).parameters.values()
        state = vars(self)  # which has narrow weights as they are
        held = [
            (each, state[each.name] if each.name in state else getattr(self, each.name))
            for each in arguments
            if each.name != "self"
        ]
        return {each.name: given for each, given in held if repr(given) != repr(each.default)}

    def forward(self, x: Any) -> Any:
        inputs = listed(x)
        y, operands = self._main(inputs[: self.parts]), iter(inputs[self.parts :])
        for step in self.steps:
            y = step.apply(y, next(operands) if step.takes_input else None)
        return y

    def output_shape(self, *shapes: Shape) -> Any:
        result = self._main_shape(shapes[: self.parts])
        for shape in shapes[self.parts :]:
            if result is not None and not _broadcasts_to(shape, result):
                return _enlarged(result, shape)
        return result

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        """Only that of the samples, since tiles are planned before fusion."""
        return Footprint() if axis == -len(shapes[0]) < -1 else None

    def infer(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        for value in outputs:
            value.dtype = FLOAT if all(each.dtype in (FLOAT, BOOL) for each in inputs) else None


def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(n in (1, size) for n, size in pairs)


def _enlarged(result: Shape, operand: Shape) -> Any:
    """No shape, for an operand that turns out to enlarge the result, which `forward` allows."""
    if any(
        1 not in pair and pair[0] != pair[1]
        for pair in zip(result[::-1], operand[::-1], strict=False)
    ):
        raise LayerError(f"an operand of shape {operand} does not fit the result, {result}")
    return None


def _joined_shape(parts: Sequence[Shape]) -> Shape:
    return parts[0] if len(parts) == 1 else _JOIN.output_shape(*parts)


def _affine(y: Array, scale: Array, bias: Array, axis: int) -> Array:
    """`y * scale + bias` along an axis, in place."""
    if scale is not None:
        y *= on_axis(scale, axis, y.ndim)
    if bias is not None:
        y += on_axis(bias, axis, y.ndim)
    return y


def _bits(weight: Any) -> int:
    return 8 * weight.itemsize if getattr(weight, "dtype", FLOAT).kind == "i" else 0


class FusedConv(Fused):
    """`layer(x) * scale + bias`, where x is the first `parts` inputs, concatenated on axis 1.

    Args:
        layer: An ordinary or transposed convolution without a bias. If its weight holds integers,
            it computes as `QuantizedConv` does, with that many `bits`. Otherwise those are 0.
        scale, bias: A float32 value for each filter, or None.
        parts, steps: As in `Fused`.
        direct: Whether each result must be the plain sum of its own products. Winograd's
            algorithm is not, since it turns exact zeros into small numbers of either sign.
    """

    family = "convolution"

    def __init__(
        self,
        layer: Convolution,
        scale: Array = None,
        bias: Array = None,
        parts: int = 1,
        steps: tuple[Step, ...] = (),
        direct: bool = False,
    ) -> None:
        self.name, self.layer, self.scale, self.bias = layer.name, layer, scale, bias
        self.parts, self.steps, self.direct = parts, steps, direct

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.layer.weight, self.scale, self.bias

    @property
    def bits(self) -> int:
        return _bits(self.layer.weight)

    @property
    def is_pointwise(self) -> bool:
        """Whether each result reads one pixel and no padding, through one matrix. It may stride."""
        conv = self.layer
        is_padded = not isinstance(conv.padding, str) and any(map(any, conv.padding))
        return {*conv.kernel, conv.groups} == {1} and not (is_padded or conv._transposed)

    def _main(self, parts: list[Array]) -> Array:
        x = _JOIN.forward(parts)
        layer, wide = self.layer, widened(x)
        if self.bits:
            layer = float_product(layer, float_levels(layer.weight, wide.dtype))
            wide = rounded_input(wide, self.bits, 1)
        if self.direct and x.size and not layer._transposed:
            y = portable.convolve(wide, layer.weight, layer._geometry(x.shape))
        else:
            y = layer.forward(wide)
        return narrowed(_affine(y, self.scale, self.bias, 1), x)

    def _main_shape(self, parts: Sequence[Shape]) -> Shape:
        return self.layer.output_shape(_joined_shape(parts))


class FusedDense(Fused):
    """`x @ concatenate(weights).T * scale + bias`, from (..., in_features) to (..., out_features).

    Args:
        weights: One array of shape (out, in_features), or several where products of one input
            were merged, such as those for queries, keys and values. Integers compute as in
            `QuantizedDense`, with that many `bits`. Otherwise those are 0.
        scale, bias: A float32 value for each of `out_features`, or None.
        steps: As in `Fused`.
    """

    name = family = "dense"
    weights: Any = ReadsAsFloats()

    def __init__(
        self,
        weights: tuple[Array, ...],
        scale: Array = None,
        bias: Array = None,
        steps: tuple[Step, ...] = (),
    ) -> None:
        self.weights, self.scale, self.bias, self.steps = weights, scale, bias, steps
        self.in_features, self.out_features = weights[0].shape[1], sum(map(len, weights))

    @property
    def stored(self) -> tuple[Any, ...]:
        """`weights` as they are held, which may be in 16 bits or in `Blocks`."""
        return vars(self)["weights"]  # type: ignore[no-any-return]

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *self.weights, self.scale, self.bias

    @property
    def bits(self) -> int:
        return _bits(self.stored[0])

    def _main(self, parts: list[Array]) -> Array:
        (x,) = parts
        shape, weights = self._main_shape([x.shape]), self.weights
        rows = widened(x.reshape(math.prod(shape[:-1]), self.in_features))
        if self.bits:
            rows, weights = rounded_input(rows, self.bits, 1), map(float_levels, weights)
        y = _JOIN.forward([matmul(rows, cast(weight, rows.dtype).T) for weight in weights])
        return narrowed(_affine(y, self.scale, self.bias, 1).reshape(shape), x)

    def _main_shape(self, parts: Sequence[Shape]) -> Shape:
        *rows, features = parts[0]
        if features != self.in_features:
            check_shape(parts[0], (*[None] * len(rows), self.in_features))
        return *rows, self.out_features


class FusedElementwise(Fused):
    """A run of elementwise layers, which may begin with `x * scale + bias` along axis 1.

    Args:
        scale, bias: A float32 value for each channel, from a batch norm, or both None.
        parts: How many inputs are concatenated on axis 1 to give x. Without `scale` it is 1.
        steps: As in `Fused`.
    """

    family = "arithmetic"

    def __init__(
        self, scale: Array = None, bias: Array = None, parts: int = 1, steps: tuple[Step, ...] = ()
    ) -> None:
        self.name = "elementwise" if scale is None else "batchnorm"
        self.scale, self.bias, self.parts, self.steps = scale, bias, parts, steps

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.scale, self.bias

    def _main(self, parts: list[Array]) -> Array:
        if self.scale is None:
            return parts[0]
        x = _JOIN.forward(parts)
        self._main_shape([x.shape])
        return narrowed(_affine(widened(x) * on_axis(self.scale, 1, x.ndim), None, self.bias, 1), x)

    def _main_shape(self, parts: Sequence[Shape]) -> Shape:
        shape = _joined_shape(parts)
        if self.scale is not None and shape[1:2] != self.scale.shape:
            raise LayerError(f"it expects {len(self.scale)} channels on axis 1")
        return shape


class FusedNorm(Fused):
    """`layer(x)`, where x is the first input, or the sum of the first two.

    Args:
        layer: A LayerNorm or RMSNorm of one axis, a GroupNorm or an InstanceNorm.
        axis: Where the axis is that the layer's weights lie along: -1, or 1 for channels first.
        parts: 1, or 2 for a sum. Both inputs have the same shape.
        steps: As in `Fused`.
    """

    family = "normalization"

    def __init__(self, layer: Any, axis: int, parts: int = 1, steps: tuple[Step, ...] = ()) -> None:
        self.name, self.layer, self.axis = layer.name, layer, axis
        self.parts, self.steps = parts, steps

    @property
    def arrays(self) -> tuple[Array, ...]:
        return getattr(self.layer, "weight", None), getattr(self.layer, "bias", None)

    @property
    def is_by_row(self) -> bool:
        """Whether it normalises along `axis` alone, as LayerNorm and RMSNorm do."""
        return isinstance(self.layer, (LayerNorm, RMSNorm))

    def _main(self, parts: list[Array]) -> Array:
        x = parts[0] if len(parts) == 1 else Add().forward(parts)
        if self.axis == -1 or not self.is_by_row:
            return self.layer.forward(x)
        xp = namespace(x)
        return xp.moveaxis(self.layer.forward(xp.moveaxis(x, 1, -1)), -1, 1)

    def _main_shape(self, parts: Sequence[Shape]) -> Any:
        shape, layer = parts[0], self.layer
        if parts[-1] != shape:
            return _enlarged(shape, parts[-1])
        size = layer.shape[0] if self.is_by_row else layer.channels
        if not -len(shape) <= self.axis < len(shape) or size not in (None, shape[self.axis]):
            raise LayerError(f"it expects {size} values on axis {self.axis}")
        return shape


class FusedGate(Fused):
    """Squeeze and excite: `x * excite(squeeze(m))` on (N, C, ...), where m is each channel's mean.

    Args:
        squeeze, excite: Products on (N, C) with one weight each, whose steps take no input.
        steps: As in `Fused`.
    """

    name = "gate"
    family = "attention"

    def __init__(
        self, squeeze: FusedDense, excite: FusedDense, steps: tuple[Step, ...] = ()
    ) -> None:
        self.squeeze, self.excite, self.steps = squeeze, excite, steps

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *self.squeeze.arrays, *self.excite.arrays

    def _main(self, parts: list[Array]) -> Array:
        (x,) = parts
        means = narrowed(mean(widened(x), range(2, x.ndim)), x)
        gate = self.excite.forward(self.squeeze.forward(means.reshape(x.shape[:2])))
        return x * gate.reshape(means.shape)

    def _main_shape(self, parts: Sequence[Shape]) -> Shape:
        self.squeeze.output_shape(parts[0][:2])
        return parts[0]


class FusedAttention(Fused):
    """`softmax(q @ k.T * scale + mask) @ v` for each head, from `[q, k, v]` and any masks.

    The mask broadcasts to (..., heads, queries, keys). A boolean one is true where a query may
    attend, and any other is added to the scores. Where a fifth input, `hidden`, is not zero, that
    mask replaces the score instead, even a NaN. It is -1e30 or less there. There are no steps.

    Args:
        scale: The factor of the scores.
        causal: Whether query i attends only to the keys up to i.
        empty: The result for a query whose scores are all minus infinity: 0 or NaN.
        heads: None if q, k, v and the result are (..., heads, length, size), as in `Attention`.
            Otherwise they are (..., length, features), where each head is an equal run of the
            features, and this is the number of heads of q and that of k and v.
        columns: With `heads`, the (start, stop) of the features that count in q, in k and in v.
            After a merged product, all three are the same array.
        parts: 3, or 4 with a mask, or 5 with `hidden`.
        clears: Whether the weights of a query become zeros if they are NaN. It needs `empty` 0.
    """

    name = family = "attention"

    def __init__(
        self,
        scale: float,
        causal: bool = False,
        empty: float = 0.0,
        heads: tuple[int, int] | None = None,
        columns: _Columns = (),
        parts: int = 3,
        clears: bool = False,
    ) -> None:
        self.scale, self.causal, self.empty = scale, causal, empty
        self.heads, self.columns, self.parts, self.clears = heads, columns, parts, clears
        self._plain = Attention(scale, causal)
        self._plain._least_total = 0 if math.isnan(empty) else 1
        self._plain._most_inputs, self._plain._clears = 5, clears

    def _by_head(self, shapes: Sequence[Shape]) -> list[Shape]:
        """The shapes (..., length, heads, size) of q, k and v."""
        assert self.heads is not None
        each = zip(shapes, (*self.heads, self.heads[1]), self.columns, strict=False)
        return [(*shape[:-1], n, (stop - start) // n) for shape, n, (start, stop) in each]

    def _main(self, parts: list[Array]) -> Array:
        if self.heads is None:
            return self._plain.forward(parts)
        xp, shapes = namespace(parts), self._by_head([part.shape for part in parts])
        split = [
            xp.swapaxes(part[..., start:stop].reshape(shape), -2, -3)
            for part, shape, (start, stop) in zip(parts, shapes, self.columns, strict=False)
        ]
        y = xp.swapaxes(self._plain.forward([*split, *parts[3:]]), -2, -3)
        return y.reshape(*y.shape[:-2], y.shape[-2] * y.shape[-1])

    def _main_shape(self, parts: Sequence[Shape]) -> Shape:
        if self.heads is None:
            return self._plain.output_shape(*parts)
        split = [(*lead, n, length, size) for *lead, length, n, size in self._by_head(parts)]
        *lead, count, length, size = self._plain.output_shape(*split, *parts[3:])
        return *lead, length, count * size

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        if self.heads is None:
            return super().footprint(axis, *shapes) if axis < -3 else None
        # The mask has an axis for the heads, so its samples do not line up with the others.
        shared_mask = all(len(shape) < 3 for shape in shapes[3:])
        return super().footprint(axis, *shapes) if axis < -2 and shared_mask else None


class FusedShuffle(Fused):
    """Concatenates `parts` inputs on axis 1, shuffles the channels, and cuts them into pieces.

    There are no steps.

    Args:
        groups: As in `ChannelShuffle`.
        sizes: The channels of each result. A single result is an array, and several are a tuple.
        parts: As in `Fused`.
    """

    name = "channelshuffle"
    family = "resampling"

    def __init__(self, groups: int, sizes: tuple[int, ...], parts: int = 1) -> None:
        self.groups, self.sizes, self.parts = groups, sizes, parts
        self.result_count = len(sizes)
        self._shuffle, self._split = ChannelShuffle(groups), Split(sizes, axis=1)

    def _main(self, parts: list[Array]) -> Any:
        pieces = self._split.forward(self._shuffle.forward(_JOIN.forward(parts)))
        return pieces if len(pieces) > 1 else pieces[0]

    def _main_shape(self, parts: Sequence[Shape]) -> Shape | list[Shape]:
        shapes = self._split.output_shape(_joined_shape(parts))
        return shapes if len(shapes) > 1 else shapes[0]
