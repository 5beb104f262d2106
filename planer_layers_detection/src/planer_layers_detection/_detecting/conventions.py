"""How each family's own program fits a picture to the net and chooses among its boxes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

HEADS = ("detect", "segment", "pose", "obb")


class Convention(NamedTuple):
    grey: float  # of the bars, as a share of white
    iou_threshold: float
    max_detections: int | None
    uses_opencv: bool  # for resizing
    trims_bars: bool = False  # to the net's stride, if it takes any size
    uses_pillow: bool = False  # and has no bars: the size limits the shorter and the longer side


CONVENTIONS = {
    "darknet": Convention(0.5, 0.45, None, uses_opencv=False),
    "yolov5": Convention(114 / 255, 0.45, 1000, uses_opencv=True),
    "ultralytics": Convention(114 / 255, 0.7, 300, uses_opencv=True, trims_bars=True),
    "detr": Convention(0, 1, None, uses_opencv=False, uses_pillow=True),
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


def exported_head(meta: Mapping[str, Any]) -> tuple[str, int]:
    """What the exporter says follows the classes, and the number of columns of a key point."""
    properties = meta.get("source", {}).get("properties", {})
    has_prototypes = exported_for(meta)[0] == "yolov5" and len(meta.get("outputs", ())) == 2
    head = properties.get("task", "segment" if has_prototypes else None)
    is_flat = str(properties.get("kpt_shape")).rstrip("])").endswith("2")
    return head if head in HEADS else "detect", 2 if is_flat else 3
