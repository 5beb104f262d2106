"""How each family's own program fits a picture to the net and chooses among its boxes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Convention(NamedTuple):
    grey: float  # of the bars, as a share of white
    iou_threshold: float
    max_detections: int | None
    uses_opencv: bool  # for resizing
    trims_bars: bool = False  # to the net's stride, if it takes any size


CONVENTIONS = {
    "darknet": Convention(0.5, 0.45, None, uses_opencv=False),
    "yolov5": Convention(114 / 255, 0.45, 1000, uses_opencv=True),
    "ultralytics": Convention(114 / 255, 0.7, 300, uses_opencv=True, trims_bars=True),
}
_USUAL_STRIDE = 32


def exported_for(meta: Mapping[str, Any]) -> tuple[str, int]:
    """The convention and the stride, from what an exporter wrote into the model's source file."""
    properties = meta.get("source", {}).get("properties", {})
    stated = str(properties.get("stride"))
    stride = max(int(stated) if stated.isdecimal() else 0, _USUAL_STRIDE)
    if "names" not in properties or not properties.keys() & {"task", "stride"}:
        return "darknet", stride
    return "ultralytics" if "task" in properties else "yolov5", stride
