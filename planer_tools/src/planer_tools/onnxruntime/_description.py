"""A net's inputs, outputs and metadata, in ONNX Runtime's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from planer_core import UnsupportedError

_TYPE_NAMES = {"float32": "float", "float64": "double"}
# The numbers of ONNX's TensorProto.DataType.
TYPE_CODES = {
    **dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64"], 1)),
    **dict(enumerate(["bool", "float16", "float64", "uint32", "uint64"], 9)),
}


@dataclass(frozen=True)
class NodeArg:
    """An input or output. `shape` holds a number, a name or None for each axis."""

    name: str
    type: str | None
    shape: list[int | str | None] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's source said of itself."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict, hash=False)


def type_name(dtype: Any) -> str | None:
    """ONNX's name for a NumPy type, such as `tensor(float)`."""
    if dtype is None:
        return None
    return f"tensor({_TYPE_NAMES.get(str(dtype), dtype)})"


def type_code(dtype: Any) -> int:
    """ONNX's number for a NumPy type."""
    for code, name in TYPE_CODES.items():
        if dtype == name:
            return code
    raise UnsupportedError(f"Planer has no number in ONNX for the type {dtype}")


def as_dtype(element_type: Any) -> np.dtype[Any]:
    """The type that a NumPy type, or ONNX's number for one, stands for."""
    if isinstance(element_type, int) and element_type not in TYPE_CODES:
        raise UnsupportedError(f"NumPy lacks ONNX's type number {element_type}")
    dtype: np.dtype[Any] = np.dtype(TYPE_CODES.get(element_type, element_type))
    return dtype


def node_arg(name: str, entry: Mapping[str, Any], sizes: Mapping[str, int]) -> NodeArg:
    """`entry` is one of a net's signature, and `sizes` replaces the names of free sizes."""
    shape = [sizes.get(size, size) for size in entry.get("shape") or ()]
    kind = type_name(entry.get("dtype"))
    if entry.get("dtype") == "sequence":
        kind = f"seq({type_name(entry.get('items')) or 'tensor'})"
    return NodeArg(name, f"optional({kind})" if entry.get("optional") else kind, shape)


def metadata(source: Mapping[str, Any]) -> ModelMetadata:
    said = {each.name: source[each.name] for each in fields(ModelMetadata) if each.name in source}
    return ModelMetadata(**said, custom_metadata_map=dict(source.get("properties", {})))
