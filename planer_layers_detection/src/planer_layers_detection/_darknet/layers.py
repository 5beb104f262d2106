"""What each Darknet section computes. Defaults and meanings are Darknet's own."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

import planer_layers_basic as basic
from planer_core import Graph, Layer, ModelError, PlanerError, UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_layers_detection._darknet.cfg import Section
from planer_layers_detection._layers.decode import YoloDecode
from planer_layers_detection._layers.space_to_depth import SpaceToDepth

# Darknet's versions add between nearly 0 and 1e-5 to the variance. The default is OpenCV's.
_BATCH_NORM_EPS, _ALEXEYAB_EPS = 1e-6, 1e-5

_MOST_CONNECTIONS, _LARGEST_MAP = 20_000, 1 << 32

_ACTIVATIONS: dict[str, Callable[[], Layer]] = {
    "leaky": lambda: basic.LeakyReLU(0.1),
    "logistic": lambda: basic.Sigmoid(),
    "mish": lambda: basic.Mish(),
    "swish": lambda: basic.SiLU(),
    "relu": lambda: basic.ReLU(),
    "relu6": lambda: basic.Clip(0.0, 6.0),
    "elu": lambda: basic.ELU(),
    "tanh": lambda: basic.Tanh(),
}

# Options that steer training, scheduling, tracking or suppression, and never the net's output.
_HARMLESS = """
    angle assisted_excitation burnin_update clip dont_update dontsave dot grad_centr learning_rate
    onlyforward smooth stopbackward stream train_only_bn truth wait_stream
"""
_HARMLESS_IN = {
    "convolutional": "reverse",
    "dropout": "probability dropblock dropblock_size_abs dropblock_size_rel",
    "maxpool": "out_channels",  # read only with maxpool_depth
    "yolo": """
        beta_nms cls_normalizer counters_per_class delta_normalizer dets_for_show dets_for_track
        embedding_layer focal_loss ignore_thresh iou_loss iou_normalizer iou_thresh iou_thresh_kind
        jitter label_smooth_eps map max max_delta nms_kind nms_threshold obj_normalizer
        objectness_smooth random resize show_details sim_thresh thresh track_ciou_norm
        track_history_size truth_thresh uc_normalizer
    """,
}
# Features that are not implemented, with the settings that switch them off.
_NEUTRAL = """
    activation=linear alpha=1 antialiasing=0 beta=1 bin_output=0 binary=0 coordconv=0 dontload=0
    dontloadscales=0 flipped=0 maxpool_depth=0 maxpool_zero_nonmax=0 numload=0 reverse=0 rotate=0
    scale_wh=0 stretch=0 stretch_sway=0 sway=0 weights_normalization=none weights_type=none xnor=0
    yolo_point=center
"""
_ALIASES = {"conv": "convolutional", "max": "maxpool", "avg": "avgpool"}


class Assembly:
    """Builds the graph a section at a time, following shapes at the size that [net] names."""

    def __init__(self, net: Section, is_alexeyab: bool) -> None:
        self.eps = _ALEXEYAB_EPS if is_alexeyab else _BATCH_NORM_EPS
        # Nothing else in [net] bears on inference.
        channels, height, width = map(net.integer, ("channels", "height", "width"))
        self.image_size = height, width
        self.image = Value("image", (None, channels, None, None), np.dtype("float32"))
        self.shapes: dict[Value, tuple[int, ...]] = {self.image: (1, channels, height, width)}
        self.slots: list[tuple[Layer, str]] = []
        self.heads: list[Value] = []
        self._builder = Builder()
        self._outputs: list[Value] = []
        self._section = net
        self._connections = 0

    def append(self, section: Section) -> None:
        kind = _ALIASES.get(section.kind, section.kind)
        if kind not in SECTIONS:
            raise UnsupportedError(
                f"line {section.line}: [{section.kind}] is not implemented. "
                f"These are: {', '.join(SECTIONS)}"
            )
        self._section = section
        harmless = f"{_HARMLESS} {_HARMLESS_IN.get(kind, '')}".split()
        self._outputs.append(SECTIONS[kind](self, section))
        section.refuse_the_rest(harmless, _NEUTRAL.split())

    def add(self, layer: Layer, *inputs: Value, weights: str = "") -> Value:
        """Apply a layer. `weights` names those that the file holds for it, in the file's order."""
        shapes = [self.shapes.get(value, ()) for value in inputs]
        try:
            shape = layer.output_shape(*shapes)
            if not isinstance(shape, tuple) or min(shape) < 1:
                raise ModelError("nothing would be left")
        except (PlanerError, ValueError) as error:
            shown = " and ".join(str(shape[1:]) for shape in shapes if shape)
            raise self.fault(f"cannot take {shown}: {error}") from error
        self._connections += len(inputs)
        if self._connections > _MOST_CONNECTIONS:
            raise self.fault(
                f"passes the limit of {_MOST_CONNECTIONS:,} connections between layers"
            )
        if math.prod(shape) > _LARGEST_MAP:
            raise self.fault(f"makes a map of more than the limit of {_LARGEST_MAP:,} values")
        self.slots += [(layer, name) for name in weights.split()]
        value: Value = self._builder.add(layer, *inputs, label=f"{layer.name}_{len(self._outputs)}")
        self.shapes[value] = shape
        return value

    def fault(self, problem: str) -> ModelError:
        return ModelError(f"line {self._section.line}: [{self._section.kind}] {problem}")

    def constant(self, number: float) -> Value:
        return self._builder.constant(number)

    def channels(self, value: Value) -> int:
        return self.shapes[value][1]

    def previous(self) -> Value:
        return self._feature_map(self._outputs[-1]) if self._outputs else self.image

    def earlier(self, key: str) -> list[Value]:
        """The outputs of the layers that an option lists, by number or counting back."""
        indices, count = self._section.integers(key), len(self._outputs)
        if not all(-count <= index < count for index in indices):
            raise ModelError(
                f"{self._section.place(key)}: only {count} layers come before this one"
            )
        return [self._feature_map(self._outputs[index]) for index in indices]

    def _feature_map(self, value: Value) -> Value:
        if value in self.heads:
            line = self._section.line
            raise UnsupportedError(f"line {line}: reading a [yolo] layer's map is not implemented")
        return value

    def activated(self, x: Value, default: str = "linear") -> Value:
        name = self._section.text("activation", default)
        if name != "linear" and name not in _ACTIVATIONS:
            raise UnsupportedError(
                f"{self._section.place('activation')} is not implemented. "
                f"These are: linear, {', '.join(_ACTIVATIONS)}"
            )
        return x if name == "linear" else self.add(_ACTIVATIONS[name](), x)

    def channel_range(self, x: Value, start: int, stop: int) -> Value:
        if (start, stop) == (0, self.channels(x)):
            return x
        return self.add(basic.Index([[None, None, 1], [start, stop, 1]]), x)

    def joined(self, parts: list[Value]) -> Value:
        return parts[0] if len(parts) == 1 else self.add(basic.Concatenate(1), *parts)

    def graph(self) -> Graph:
        """The graph that gives the boxes of all heads, or the last map if there is no head."""
        return self._builder.graph([self.image], self.joined(self.heads or self._outputs[-1:]))


def _strides(section: Section) -> list[int]:
    stride = section.integer("stride", 1)
    return [section.integer("stride_y", stride), section.integer("stride_x", stride)]


def _convolutional(net: Assembly, section: Section) -> Value:
    x, filters, size = net.previous(), section.integer("filters", 1), section.integer("size", 1)
    groups, dilation = section.integer("groups", 1), section.integer("dilation", 1)
    dilation = 1 if size == 1 else dilation
    padding = section.integer("padding", 0, least=0)
    normalized = section.flag("batch_normalize") | section.flag("cbn")
    if net.channels(x) % groups or filters % groups:
        raise net.fault(f"cannot split {net.channels(x)} and {filters} channels in {groups} groups")
    conv = basic.Conv2d(
        net.channels(x),
        filters,
        size,
        _strides(section),
        padding=dilation * (size // 2 if section.flag("pad") else padding),
        dilation=dilation,
        groups=groups,
        bias=not normalized,
    )
    x = net.add(conv, x, weights="" if normalized else "bias")
    if normalized:
        norm = basic.BatchNorm(filters, net.eps)
        x = net.add(norm, x, weights="bias weight mean variance")
    net.slots.append((conv, "weight"))
    return net.activated(x, "logistic")


def _maxpool(net: Assembly, section: Section) -> Value:
    size = section.integer("size", section.integer("stride", 1))
    padding = section.integer("padding", size - 1, least=0)
    sides = [padding // 2, padding - padding // 2]
    return net.add(basic.Maxpool(size, _strides(section), [sides, sides]), net.previous())


def _upsample(net: Assembly, section: Section) -> Value:
    x = net.add(basic.UpSample(section.integer("stride", 2)), net.previous())
    scale = section.number("scale", 1)
    return x if scale == 1 else net.add(basic.Mul(), x, net.constant(scale))


def _route(net: Assembly, section: Section) -> Value:
    groups, chosen = section.integer("groups", 1), section.integer("group_id", 0, least=0)
    parts = []
    for source in net.earlier("layers"):
        width, extra = divmod(net.channels(source), groups)
        if extra or chosen >= groups:
            raise net.fault(f"has no group {chosen} of {groups} in {net.channels(source)} channels")
        parts.append(net.channel_range(source, chosen * width, (chosen + 1) * width))
    return net.joined(parts)


def _shortcut(net: Assembly, section: Section) -> Value:
    x = net.previous()
    for other in net.earlier("from"):
        if net.shapes[other][2:] != net.shapes[x][2:]:
            raise UnsupportedError(
                f"{section.place('from')}: adding maps of different sizes is not implemented"
            )
        # The sum keeps the previous layer's channels, and covers those that both maps have.
        total, shared = net.channels(x), min(net.channels(x), net.channels(other))
        parts = [net.add(basic.Add(), *(net.channel_range(v, 0, shared) for v in (x, other)))]
        if shared < total:
            parts.append(net.channel_range(x, shared, total))
        x = net.joined(parts)
    return net.activated(x)


def _gate(net: Assembly, section: Section, per_channel: bool) -> Value:
    """An earlier map times the previous layer, which has a factor for each channel or value."""
    factors, (x, *others) = net.previous(), net.earlier("from")
    needed = (*net.shapes[x][:2], 1, 1) if per_channel else net.shapes[x]
    if others or net.shapes[factors] != needed:
        raise net.fault(f"needs one 'from' layer, and a previous one of shape {needed[1:]}")
    return net.activated(net.add(basic.Mul(), x, factors))


def _reorg(net: Assembly, section: Section) -> Value:
    return net.add(SpaceToDepth(section.integer("stride", 1), "reorg"), net.previous())


def _anchors(section: Section) -> list[list[float]]:
    sides, total = section.numbers("anchors"), section.integer("num", 1)
    if len(sides) % 2 or len(sides) > 2 * total:
        raise ModelError(f"{section.place('anchors')}: expected num={total} pairs")
    mask = section.integers("mask") if section.find("mask") else range(total)
    if not all(0 <= index < len(sides) // 2 for index in mask):
        raise ModelError(f"{section.place('mask')}: there are only {len(sides) // 2} anchors")
    return [sides[2 * index : 2 * index + 2] for index in mask]


def _yolo(net: Assembly, section: Section) -> Value:
    x, anchors, classes = net.previous(), _anchors(section), section.integer("classes", 20, least=0)
    if net.channels(x) != (needed := len(anchors) * (5 + classes)):
        raise net.fault(
            f"has {len(anchors)} anchors and {classes} classes, so the layer before it needs "
            f"filters={needed}, and has {net.channels(x)}"
        )
    if net.heads and net.shapes[net.heads[0]][2] != 5 + classes:
        raise UnsupportedError(f"{section.place('classes')} differs from the first [yolo] section")
    squared = section.flag("new_coords")  # the convolution before it then applies the sigmoid
    decode = YoloDecode(
        anchors,
        classes,
        convention="v5" if squared else "v3",
        scale_xy=section.number("scale_x_y", 1),
        activated=squared,
        order="cell",
        image_size=net.image_size,
    )
    net.heads.append(net.add(decode, x, net.image))
    return net.heads[-1]


SECTIONS: dict[str, Callable[[Assembly, Section], Value]] = {
    "convolutional": _convolutional,
    "maxpool": _maxpool,
    "avgpool": lambda net, _: net.add(basic.GlobalPool(), net.previous()),
    "upsample": _upsample,
    "route": _route,
    "shortcut": _shortcut,
    "scale_channels": partial(_gate, per_channel=True),
    "sam": partial(_gate, per_channel=False),
    "reorg": _reorg,
    "dropout": lambda net, _: net.previous(),
    "yolo": _yolo,
}
