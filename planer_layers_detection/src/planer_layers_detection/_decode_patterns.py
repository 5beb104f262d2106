"""The usual ways to spell the v3 and v5 decode in PyTorch, as patterns.

The grid, stride and anchors are captured as they are and passed to the layer, so nothing is
assumed about how the model makes them.
"""

from __future__ import annotations

import itertools
from typing import Any

from planer_core import Capture, OneOf, Op, converter
from planer_layers_basic import Mul
from planer_layers_basic.graphs import Builder
from planer_layers_detection._layers.decode import YoloBoxes

_XY, _WH, _REST = (0, 2), (2, 4), (4, None)
_RAW = Capture("raw")
_axis_numbers = itertools.count()

_Span = tuple[int, int | None]


def _axis() -> Capture:
    """Any axis. Whether it is the last one depends on the rank, so the converter checks that."""
    return Capture(f"axis_{next(_axis_numbers)}")


def _number(name: str) -> Capture:
    return Capture(name, lambda argument: isinstance(argument, (int, float)))


def _times(first: Any, second: Any) -> Op:
    return Op("aten::mul", first, second).either_order()


def _bounds(span: _Span) -> tuple[Any, ...]:
    start, stop = span
    return _axis(), start or OneOf(0, None), stop or OneOf(None, 2**63 - 1)


def _columns(source: Any, span: _Span) -> OneOf:
    options = [Op("aten::slice", source, *_bounds(span))]
    if span in (_XY, _WH, _REST):
        split = Op(("aten::split", "aten::split_with_sizes"), source, [2, 2, Capture("_")], _axis())
        options.append(split.output(span[0] // 2))
    return OneOf(*options)


def _squashed(span: _Span, raw: Any, activated: Any) -> OneOf:
    """The sigmoid of some columns, taken before or after they were cut out."""
    return OneOf(Op("aten::sigmoid", _columns(raw, span)), _columns(activated, span))


def _centres(squashed: Any) -> Op:
    scaled = OneOf(_times(squashed, _number("scale_xy")), squashed)
    shifted = OneOf(Op("aten::sub", scaled, _number("offset")), scaled)
    return _times(Op("aten::add", shifted, Capture("grid")).either_order(), Capture("stride"))


def _sizes(growth: Op) -> OneOf:
    sizes = _times(growth, Capture("anchors"))
    return OneOf(sizes, _times(sizes, Capture("anchor_unit")))


def _v3_sizes(raw: Any) -> OneOf:
    return _sizes(Op("aten::exp", _columns(raw, _WH)))


def _v5_sizes(squashed: Any) -> OneOf:
    return _sizes(Op("aten::pow", _times(squashed, 2), 2))


def _concatenated(sizes: OneOf) -> Op:
    """`cat([xy, wh, rest], -1)`, where objectness and classes may come apart."""
    boxes = [_centres(_squashed(_XY, _RAW, _activated())), sizes]
    rest, objectness, classes = (
        _squashed(span, _RAW, _activated()) for span in (_REST, (4, 5), (5, None))
    )
    return Op("aten::cat", OneOf([*boxes, rest], [*boxes, objectness, classes]), _axis())


def _activated() -> Op:
    return Op("aten::sigmoid", _RAW)


def _assigned(target: Any, span: _Span, values: Any) -> Op:
    """`target[..., start:stop] = values`."""
    broadcast = Op("aten::copy", _columns(target, span), values)
    return Op("aten::slice_scatter", target, OneOf(values, broadcast), *_bounds(span), 1)


def _v3_in_place() -> Op:
    """Each step may read the raw map or the one being written: its columns are still raw there."""
    with_xy = _assigned(_RAW, _XY, _centres(Op("aten::sigmoid", _columns(_RAW, _XY))))
    with_wh = _assigned(with_xy, _WH, _v3_sizes(OneOf(_RAW, with_xy)))
    return _assigned(with_wh, _REST, Op("aten::sigmoid", _columns(OneOf(_RAW, with_wh), _REST)))


def _v5_in_place() -> Op:
    activated = _activated()
    with_xy = _assigned(activated, _XY, _centres(_columns(activated, _XY)))
    return _assigned(with_xy, _WH, _v5_sizes(_columns(OneOf(activated, with_xy), _WH)))


def _decode(builder: Builder, convention: str, found: dict[str, Any]) -> Any:
    raw, anchors = found["raw"], found["anchors"]
    rank, dtype = len(raw.shape), builder.node.outputs[0].dtype
    axes = [axis for name, axis in found.items() if name.startswith("axis_")]
    if any(axis not in (-1, rank - 1) for axis in axes) or raw.dtype != dtype:
        return None
    if "anchor_unit" in found:
        anchors = builder.add(Mul(), anchors, found["anchor_unit"])
    layer = YoloBoxes(convention, found.get("scale_xy", 1.0), -found.get("offset", 0.0))
    return builder.add(layer, raw, found["grid"], found["stride"], anchors)


@converter(_concatenated(_v3_sizes(_RAW)), _v3_in_place())
def yolo_v3_decode(builder: Builder, **found: Any) -> Any:
    return _decode(builder, "v3", found)


@converter(_concatenated(_v5_sizes(_squashed(_WH, _RAW, _activated()))), _v5_in_place())
def yolo_v5_decode(builder: Builder, **found: Any) -> Any:
    return _decode(builder, "v5", found)
