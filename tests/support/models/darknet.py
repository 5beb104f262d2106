"""Seeded Darknet weights for any .cfg, and OpenCV's reading of the pair. Uses nothing of Planer."""

import re

import numpy as np


def sections(text):
    """(kind, options) for each section of a tidy .cfg."""
    bodies = re.findall(r"^\[(\w+)\]([^[]*)", re.sub(r"#.*| ", "", text), re.MULTILINE)
    return [(kind, dict(re.findall(r"(\w+)=(\S+)", body))) for kind, body in bodies]


def seeded_weights(text, version=(0, 2, 5)):
    """The bytes of a .weights file under which activations neither die nor blow up."""
    rng = np.random.default_rng(0)
    (_, net), *layers = sections(text)
    parts = [np.array([*version, 7, 0][: 5 if version >= (0, 2) else 4], "<i4")]
    width, widths = int(net["channels"]), []
    for (kind, options), (following, _) in zip(layers, [*layers[1:], ("", {})], strict=True):
        groups = int(options.get("groups", 1))
        if kind == "convolutional":
            filters, fan_in = int(options["filters"]), width // groups * int(options["size"]) ** 2
            parts.append(rng.normal(0, 0.1, filters).astype("<f4"))
            if options.get("batch_normalize") == "1":
                scale, mean, variance = rng.uniform(0.6, 1.4, (3, filters))
                parts.append(np.array([scale, (mean - 1) / 2, variance], "<f4"))
            gain = {"shortcut": 0.1, "yolo": 0.5}.get(following, 1.6)
            weight = rng.random(filters * fan_in, np.float32) - np.float32(0.5)
            parts.append(weight * np.float32((12 * gain / fan_in) ** 0.5))
            width = filters
        elif kind == "route":
            width = sum(widths[int(index)] for index in options["layers"].split(",")) // groups
        elif kind == "scale_channels":
            width = widths[int(options["from"])]
        elif kind == "reorg":
            width *= int(options["stride"]) ** 2
        widths.append(width)
    return b"".join(part.tobytes() for part in parts)


def opencv_rows(net, image):
    """OpenCV's boxes for one CHW image, as (boxes, 5 + classes) in pixels.

    Its class columns hold probability times objectness, or zero where that is at most 0.2.
    """
    net.setInput(image[None])
    names = sorted(net.getUnconnectedOutLayersNames(), key=net.getLayerId)
    rows = np.concatenate(net.forward(names))
    rows[:, :4] *= np.tile(image.shape[:0:-1], 2)
    return rows
