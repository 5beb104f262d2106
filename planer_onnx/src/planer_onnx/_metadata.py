"""What an ONNX file says of itself, as the plain data of a net's `meta`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from planer_onnx._parser import real_inputs
from planer_onnx._types import Type


def metadata(model: onnx.ModelProto, output_types: Sequence[Type]) -> dict[str, Any]:
    source = {
        "producer_name": _text(model.producer_name),
        "graph_name": _text(model.graph.name),
        "domain": _text(model.domain),
        "description": _text(model.doc_string),
        "graph_description": _text(model.graph.doc_string),
        "version": model.model_version,
        "properties": {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
    }
    return {
        "source": {key: item for key, item in source.items() if item},
        "inputs": [_entry(entry, Type()) for entry in real_inputs(model.graph)],
        "outputs": list(map(_entry, model.graph.output, output_types)),
    }


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _entry(entry: onnx.ValueInfoProto, inferred: Type) -> dict[str, Any]:
    """An input or output as the file declares it. Inference fills in what that leaves out."""
    declared = Type.of(entry.type)
    known = declared if declared.code else inferred
    said: dict[str, Any] = {"name": _text(entry.name)}
    if entry.type.HasField("optional_type"):
        said["optional"] = True
    if known.kind != "tensor":
        items = Type(known.code).dtype
        return said | {"dtype": known.kind, "shape": None, "items": getattr(items, "name", None)}
    shape: Any = inferred.shape if declared.shape is None else declared.shape
    if axes := entry.type.tensor_type.shape.dim:
        fits = inferred.shape is not None and len(inferred.shape) == len(axes)
        found = inferred.shape if fits and inferred.shape else shape
        shape = [
            next((n for n in (size, other) if n is not None), _text(axis.dim_param) or None)
            for size, other, axis in zip(shape, found, axes, strict=True)
        ]
    return said | {
        "dtype": None if known.dtype is None else known.dtype.name,
        "shape": None if shape is None else list(shape),
    }
