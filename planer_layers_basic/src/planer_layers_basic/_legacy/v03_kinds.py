"""The layer kinds of Planer 0.3x, each with the meaning of the ONNX op that it was made from.

A kind takes the builder, the row's inputs (None where one is left out) and its arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import planer_layers_basic as basic
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder

_CONVOLUTIONS = {1: basic.Conv1d, 2: basic.Conv2d, 3: basic.Conv3d}
_TRANSPOSED = {1: basic.ConvTranspose1d, 2: basic.ConvTranspose2d, 3: basic.ConvTranspose3d}
_RELATIONS = {"equal": "eq", "greater": "gt", "greaterorequal": "ge"}


def result_type(kind: str, position: int, arguments: Any, inputs: list[Any]) -> Any:
    """The files state no types, and division needs to know whether it is of integers."""
    if kind in ("shape", "nonzero") or (kind, position) == ("topk", 1):
        return np.dtype(np.int64)
    if kind in ("cast", "constantofshape"):
        return np.dtype(arguments.get("dtype", "float32"))
    return np.dtype(bool) if kind in _RELATIONS else inputs[kind == "where"].dtype


def _pairs(pads: list[int] | None) -> Any:
    return np.reshape(pads, (2, -1)).T.tolist() if pads else 0


def _scalar(b: Builder, given: Any) -> Any:
    return b.add(basic.Reshape([]), given) if isinstance(given, Value) else given


def _convolution(transposed: bool) -> Callable[..., Any]:
    def build(
        b: Builder,
        x: Value,
        weight: Value,
        bias: Value | None = None,
        *,
        group: int = 1,
        strides: Any = 1,
        dilations: Any = 1,
        pads: Any = None,
        **output_padding: Any,
    ) -> Any:
        whole, per_group, *kernel = b.known(weight, "its weight").shape
        channels = (whole, per_group * group) if transposed else (per_group * group, whole)
        layer = (_TRANSPOSED if transposed else _CONVOLUTIONS)[len(kernel)](
            *channels,
            kernel,
            strides,
            padding=_pairs(pads),
            dilation=dilations,
            groups=group,
            bias=bias is not None,
            **output_padding,
        )
        return b.add(layer, x, weights={"weight": weight, "bias": bias})

    return build


def _dense(b: Builder, x: Value, weight: Value, bias: Any = None, *, shp: Any = None) -> Any:
    outputs, inputs = b.known(weight, "its weight").shape
    row = None if bias is None else np.broadcast_to(b.known(bias, "its bias").reshape(-1), outputs)
    layer = basic.Dense(inputs, outputs, bias=bias is not None)
    return b.add(layer, x, weights={"weight": weight, "bias": row})


def _batchnorm(b: Builder, x: Value, scale: Value, shift: Value) -> Any:
    """The statistics are already folded into a scale and a shift."""
    weight, bias = (array.reshape(-1) for array in b.known((scale, shift), "its weight"))
    weights = {"weight": weight, "bias": bias, "variance": np.ones_like(weight)}
    return b.add(basic.BatchNorm(weight.size, eps=0.0), x, weights=weights)


def _instancenorm(
    b: Builder, x: Value, weight: Value, bias: Value, *, epsilon: float = 1e-5
) -> Any:
    layer = basic.InstanceNorm(b.known(weight, "its weight").size, epsilon)
    return b.add(layer, x, weights={"weight": weight, "bias": bias})


def _pool(cls: Any) -> Callable[..., Any]:
    def build(b: Builder, x: Value, *, w: Any, strides: Any = 1, pads: Any = None) -> Any:
        return b.add(cls(w, strides, _pairs(pads)), x)

    return build


def _resize(
    b: Builder,
    x: Value,
    *targets: Any,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    rule: dict[str, Any] = {"coordinates": coordinate_transformation_mode, "rounding": nearest_mode}
    if mode == "cubic" or rule["coordinates"] == "tf_crop_and_resize":
        raise UnsupportedError("0.3x did not save all that this resize needs: open the ONNX file")
    if len(targets) == 1:  # Upsample, or Resize of opset 10
        shrinks = targets[0].constant is not None and (targets[0].constant < 1).any()
        if shrinks and mode == "nearest" and (targets[0].constant > 1).any():
            raise UnsupportedError("it both shrinks and grows: open the ONNX file")
        rule = {"coordinates": "asymmetric", "rounding": "ceil" if shrinks else "floor"}
    by_size = len(targets) == 3 and targets[2] is not None and targets[2].shape != (0,)
    rule.update({"size": targets[2]} if by_size else {"scale": targets[:2][-1]})
    return b.add(basic.UpSample, x, mode=mode, **rule)


def _reduce(function: str) -> Callable[..., Any]:
    def build(b: Builder, x: Value, axes: Any = None, *, keepdims: int = 1) -> Any:
        y = b.add(basic.Reduce, x, function=function, axes=axes or None, keepdims=bool(keepdims))
        return y if x.dtype is None or x.dtype.kind == "f" else b.add(basic.Cast(x.dtype.name), y)

    return build


def _slice(
    b: Builder, x: Value, starts: Value, ends: Value, axes: Any = None, steps: Any = None
) -> Any:
    listed = range(b.known(starts, "a start").size) if axes is None else b.known(axes).tolist()
    for position, axis in enumerate(listed):
        bounds = [part and b.add(basic.Index([position]), part) for part in (starts, ends, steps)]
        whole = [[None, None, None]] * (axis if axis >= 0 else -1 - axis)
        x = b.add(basic.Index, x, index=[*whole, bounds] if axis >= 0 else ["...", bounds, *whole])
    return x


def _pad(b: Builder, x: Value, pads: Value, constant_value: Any = 0, mode: str = "constant") -> Any:
    padding = b.add(basic.Permute(), b.add(basic.Reshape([2, -1]), pads))
    return b.add(basic.Pad, x, padding=padding, mode=mode, value=_scalar(b, constant_value or 0))


def _clip(b: Builder, x: Value, *bounds: Any, min: float = 0.0, max: float | None = None) -> Any:
    # Bounds were attributes before opset 11, and 0.3x left out any that was zero.
    low, high = [*bounds, None][:2] if bounds else (min, max)
    return b.add(basic.Clip, x, low=_scalar(b, low), high=_scalar(b, high))


def _scatter_nd(b: Builder, x: Value, indices: Value, updates: Value) -> Any:
    # Without shapes the length of an index tuple is unknown, so tuples become flat positions.
    length = b.add(basic.Size(-1), indices)
    shape = b.add(basic.Size(), x)
    head = b.add(basic.Index, shape, index=[[None, length, None]])
    tail = b.add(basic.Index, shape, index=[[length, None, None]])
    inside = b.add(basic.Compare("lt"), indices, head)
    from_start = b.add(basic.Compare("ge"), indices, b.add(basic.Neg(), head))
    in_range = b.add(basic.Binary("and"), inside, from_start)
    b.add(basic.Require("an index of scatternd is out of range"), in_range, outputs=0)
    steps = b.add(basic.Accumulate("prod", exclusive=True, reverse=True), head)
    offsets = b.add(basic.Mul(), b.add(basic.Mod(), indices, head), steps)
    rows = b.add(basic.Reshape, x, shape=b.add(basic.Concatenate(0), b.constant([-1]), tail))
    rows = b.add(basic.SetArrayIndex(), rows, b.add(basic.Reduce("sum", -1), offsets), updates)
    return b.add(basic.Reshape, rows, shape=shape)


def _lstm(
    b: Builder,
    x: Value,
    weight_ih: Value,
    weight_hh: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
) -> Any:
    arrays = {"weight_ih": b.known(weight_ih), "weight_hh": b.known(weight_hh)}
    if biases is not None:
        arrays["bias_ih"], arrays["bias_hh"] = np.split(b.known(biases), 2, axis=1)
    directions, _, hidden = arrays["weight_hh"].shape
    # ONNX orders the gates input, output, forget, cell. PyTorch has the output gate last.
    rows = np.arange(4 * hidden).reshape(4, -1)[[0, 2, 3, 1]].reshape(-1)
    if (h is None) != (c is None):
        raise UnsupportedError("it has only one of its two initial states: open the ONNX file")
    layer = basic.LSTM(
        arrays["weight_ih"].shape[2], hidden, direction=direction, lengths=lengths is not None
    )
    weights = {name: array[:, rows] for name, array in arrays.items()}
    y, *states = b.add(layer, x, *filter(None, (h, c, lengths)), weights=weights, outputs=3)
    y = b.add(basic.Reshape([0, 0, directions, hidden], copy_zeros=True), y)
    return b.add(basic.Permute([0, 2, 1, 3]), y), *states


def _div(b: Builder, x: Value, y: Value) -> Any:
    integers = any(value.dtype is not None and value.dtype.kind in "iu" for value in (x, y))
    return b.add(basic.Div("trunc" if integers else None), x, y)


def _range(b: Builder, *bounds: Value) -> Any:
    start, stop, step = (_scalar(b, bound) for bound in bounds)
    return b.add(basic.Arange, start=start, stop=stop, step=step, dtype=str(bounds[0].dtype))


def _plain(cls: Any, *settings: Any) -> Callable[..., Any]:
    return lambda b, *inputs: b.add(cls(*settings), *inputs)


KINDS: dict[str, Callable[..., Any]] = {
    "conv": _convolution(transposed=False),
    "convtranspose": _convolution(transposed=True),
    "dense": _dense,
    "batchnorm": _batchnorm,
    "instancenormalization": _instancenorm,
    "maxpool": _pool(basic.Maxpool),
    "averagepool": _pool(basic.Avgpool),
    "upsample": _resize,
    "resize": _resize,
    "slice": _slice,
    "pad": _pad,
    "clip": _clip,
    "scatternd": _scatter_nd,
    "lstm": _lstm,
    "div": _div,
    "range": _range,
    "relu": _plain(basic.ReLU),
    "sigmoid": _plain(basic.Sigmoid),
    "tanh": _plain(basic.Tanh),
    "add": _plain(basic.Add),
    "sub": _plain(basic.Sub),
    "mul": _plain(basic.Mul),
    "pow": _plain(basic.Pow),
    "matmul": _plain(basic.MatMul),
    "where": _plain(basic.Where),
    "flatten": _plain(basic.Flatten),
    "gap": _plain(basic.GlobalPool),
    "shape": _plain(basic.Size),
    **{kind: _plain(basic.Unary, kind) for kind in ("exp", "log", "sqrt", "erf", "reciprocal")},
    **{kind: _plain(basic.Compare, relation) for kind, relation in _RELATIONS.items()},
    **{f"reduce{function}": _reduce(function) for function in ("sum", "mean", "max", "min")},
    "identity": lambda b, x: x,
    "const": lambda b, *_, value=0, dtype="float32": b.constant(value, dtype),
    "leakyrelu": lambda b, x, alpha=0.01: b.add(basic.LeakyReLU(alpha), x),
    "hardsigmoid": lambda b, x, alpha=0.2, beta=0.5: b.add(basic.HardSigmoid(alpha, beta), x),
    "softmax": lambda b, x, axis=-1: b.add(basic.Softmax(axis), x),
    "logsoftmax": lambda b, x, axis=-1: b.add(basic.LogSoftmax(axis), x),
    "concat": lambda b, *inputs, axis=0: b.add(basic.Concatenate(axis), *inputs),
    "gather": lambda b, x, indices, axis=0: b.add(basic.Gather(axis), x, indices),
    "transpose": lambda b, x, axis=None: b.add(basic.Permute(axis), x),
    "squeeze": lambda b, x, axes=None: b.add(basic.Squeeze, x, axes=axes),
    "unsqueeze": lambda b, x, axes: b.add(basic.Unsqueeze, x, axes=axes),
    "reshape": lambda b, x, shape: b.add(basic.Reshape, x, shape=shape, copy_zeros=True),
    "expand": lambda b, x, shape: b.add(basic.Expand, x, shape=shape),
    "tile": lambda b, x, repeats: b.add(basic.Tile, x, repeats=repeats),
    "cast": lambda b, x, dtype: b.add(basic.Cast(dtype), x),
    "nonzero": lambda b, x: b.add(basic.Permute(), b.add(basic.NonZero(), x)),
    "constantofshape": lambda b, shape, value=0, dtype="float32": b.add(
        basic.Full, shape=shape, value=value, dtype=dtype
    ),
    "split": lambda b, x, split=None, *, count, axis=0: b.add(
        basic.Split, x, outputs=count, sizes=split, axis=axis, count=count
    ),
    "topk": lambda b, x, k, axis=-1, largest=1, sorted=1: b.add(
        basic.TopK, x, outputs=2, k=_scalar(b, k), axis=axis, largest=bool(largest)
    ),
}
