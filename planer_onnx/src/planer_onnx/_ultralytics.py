"""The recipe in the metadata that Ultralytics' exporters write."""

from __future__ import annotations

import ast
from typing import Any

from planer_core import Graph
from planer_layers_basic.graphs import with_shapes

_BOX_TASKS = ("detect", "segment", "pose", "obb")
_MAX_CHARACTERS = 1_000_000


def ultralytics_recipe(graph: Graph) -> dict[str, Any]:
    """Empty for any other model."""
    properties = graph.meta.get("source", {}).get("properties", {})
    if not properties.keys() & {"task", "stride"} or len(graph.inputs) != 1:
        return {}
    names, shape = _literal(properties, "names"), graph.inputs[0].shape or ()
    if isinstance(names, dict):
        names = [names.get(number) for number in range(len(names))]
    if not isinstance(names, list) or not names or None in names or len(shape) != 4:
        return {}
    recipe: dict[str, Any] = {
        k: properties[k] for k in ("description", "license") if k in properties
    }
    recipe["labels"] = [str(name) for name in names]
    is_fixed, task = None not in shape[2:], properties.get("task")
    size = list(shape[2:]) if is_fixed else _size(_literal(properties, "imgsz"))
    if task == "classify" and size:
        sides = size[:1] if size[0] == size[1] else size
        resize = {"kind": "resize", "value": sides, "rounded": True}
        recipe["inputs"] = [{"stages": [resize, {"kind": "crop", "value": size}]}]
    elif task is None or task in _BOX_TASKS:
        recipe["boxes"] = _boxes(graph, properties, len(names)) | ({"size": size} if size else {})
    return recipe


def _boxes(graph: Graph, properties: dict[str, str], class_count: int) -> dict[str, Any]:
    if "task" not in properties:  # YOLOv5's own exporter
        return {"layout": "v3", "classes": class_count}
    if "detr" in properties.get("head", properties.get("description", "")).lower():
        return {"layout": "rtdetr-fractions", "stretch": True, "classes": class_count}
    arguments = _literal(properties, "args")
    is_end_to_end = isinstance(arguments, dict) and arguments.get("nms")
    if "end2end" in properties:
        is_end_to_end = is_end_to_end or properties["end2end"] == "True"
    elif not is_end_to_end:  # earlier releases do not say
        shape = graph.meta["outputs"][0]["shape"]
        if not (shape and isinstance(shape[-1], int)):
            shape = with_shapes(graph).results[0].shape
        is_end_to_end = bool(shape) and shape[-1] == 6 and shape[1] != 4 + class_count
    return {"layout": "v10"} if is_end_to_end else {"layout": "v8", "classes": class_count}


def _size(given: Any) -> list[int] | None:
    sides = given if isinstance(given, (list, tuple)) else [given, given]
    return list(sides) if len(sides) == 2 and all(type(n) is int and n > 0 for n in sides) else None


def _literal(properties: dict[str, str], key: str) -> Any:
    """The exporters write Python's text for lists and dicts. Nothing in it is run."""
    try:
        return ast.literal_eval(properties.get(key, "")[:_MAX_CHARACTERS])
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
