"""Element types, and the types and ranks that each node gives its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from planer_core import Array, ModelError

Sizes: TypeAlias = "tuple[int | None, ...] | None"

_DTYPES: dict[int, np.dtype[Any]] = {
    getattr(TensorProto, name.upper()): np.dtype(name if name != "float" else "float32")
    for name in (
        *("float", "double", "float16", "bool"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    )
}
# Only the quantising ops take these. For each: its bits, and the NumPy type that holds it.
NARROW = {"int4": (4, "int8"), "uint4": (4, "uint8"), "int2": (2, "int8"), "uint2": (2, "uint8")}
# Inference reads constants only for axes, shapes and the like.
_SMALL = 64
MAX_RANK = 64  # NumPy's own limit
_KEEP_RANK = frozenset(("Slice", "Pad", "Resize", "Upsample", "Tile", "Split", "TopK", "MaxUnpool"))


class Type(NamedTuple):
    """What is known of a value. `code` is ONNX's element type, or 0; `kind` is its container."""

    code: int = 0
    shape: Sizes = None
    kind: str = "tensor"

    @classmethod
    def of(cls, proto: onnx.TypeProto) -> Type:
        if proto.HasField("optional_type"):  # what is absent is found out when the net runs
            return cls.of(proto.optional_type.elem_type)
        if proto.sequence_type.elem_type.HasField("tensor_type"):
            return cls.of(proto.sequence_type.elem_type)._replace(kind="sequence")
        kind = (proto.WhichOneof("value") or "tensor").removesuffix("_type")
        tensor = proto.tensor_type
        if not tensor.HasField("shape"):
            return cls(tensor.elem_type, None, kind)
        sizes = (d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim)
        return cls(tensor.elem_type, tuple(None if size < 0 else size for size in sizes))

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return np.dtype(object) if self.kind == "sequence" else _DTYPES.get(self.code)

    @property
    def array_shape(self) -> Sizes:
        """A sequence flows through a net as one object. Its `shape` is that of its items."""
        return () if self.kind == "sequence" else self.shape

    @property
    def unsupported(self) -> str | None:
        """The name of the type, if NumPy has no array for it."""
        if self.kind == "sequence" and self.code:
            held = self.code in _DTYPES and self.code != TensorProto.FLOAT16
            return None if held else f"sequence of {type_name(self.code)}"
        if self.kind != "tensor":
            return self.kind
        return type_name(self.code) if self.code and self.dtype is None else None

    def completed_by(self, declared: Type) -> Type:
        """Fills gaps from the file's own notes. Their sizes are often stale, and are not taken."""
        rank = None if declared.shape is None else (None,) * len(declared.shape)
        kind = declared.kind if self.kind == "tensor" and not self.code else self.kind
        shape = rank if self.shape is None and kind == "tensor" else self.shape
        return Type(self.code or declared.code, shape, kind)

    def either(self, other: Type) -> Type:
        """What holds for a value that has this type or the other."""
        shape = None
        if not (self.shape is None or other.shape is None) and len(self.shape) == len(other.shape):
            shape = tuple(
                a if a == b else None for a, b in zip(self.shape, other.shape, strict=True)
            )
        return (self if self.code else other)._replace(shape=shape)


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if known else f"type {code}"


def computed_as(dtype: np.dtype[Any] | None) -> np.dtype[Any] | None:
    """Half precision is computed as float32, as ONNX Runtime does on a CPU."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def type_proto(known: Type) -> onnx.TypeProto:
    tensor = helper.make_tensor_type_proto(known.code, known.shape)
    return helper.make_sequence_type_proto(tensor) if known.kind == "sequence" else tensor


def infer(
    schema: onnx.defs.OpSchema,
    node: onnx.NodeProto,
    types: Mapping[str, Type],
    constants: Mapping[str, Array],
    opsets: Mapping[str, int],
) -> list[Type]:
    """The types of a node's outputs, from those of its inputs by name."""
    if schema.deprecated:  # ONNX will not infer these; each gives an array like its first input
        first = types.get(node.input[0] if node.input else "", Type())
        return [Type().completed_by(first)] * len(node.output)
    if not node.domain and node.op_type in ("Optional", "OptionalGetElement"):
        stated = (Type.of(attribute.tp)._replace(shape=None) for attribute in node.attribute)
        return [next(iter(types.values()), None) or next(stated, Type())] * len(node.output)
    if not node.domain and node.op_type == "OptionalHasElement":
        return [Type(TensorProto.BOOL, ())] * len(node.output)
    types = _with_shared_codes(schema, node, types)
    found: dict[str, onnx.TypeProto] = {}
    if all(known.code and known.unsupported in (None, *NARROW) for known in types.values()):
        data = {
            name: numpy_helper.from_array(array.astype(types[name].dtype))
            for name, array in constants.items()
            if array.size <= _SMALL and not types[name].unsupported
        }
        protos = {name: type_proto(known) for name, known in types.items()}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, protos, data, opset_imports=imports
            )
        except onnx.checker.ValidationError as error:
            raise ModelError(f"{node.op_type} node {node.name!r} is not valid: {error}") from None
        except onnx.shape_inference.InferenceError:
            # Inference is stricter than runtimes are. The layers check shapes when they run.
            if any(known.shape is not None for known in types.values()):
                unshaped = {name: known._replace(shape=None) for name, known in types.items()}
                return infer(schema, node, unshaped, {}, opsets)
    results = [Type.of(found[name]) if name in found else Type() for name in node.output]
    rank = _rank(node.op_type, [types.get(name, Type()).shape for name in node.input])
    if rank is None or node.domain:
        return results
    return [result.completed_by(Type(shape=(None,) * rank)) for result in results]


def _with_shared_codes(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, types: Mapping[str, Type]
) -> Mapping[str, Type]:
    """An input of unknown type has the type of any other that shares its type variable."""
    if all(known.code for known in types.values()) or not (formals := schema.inputs):
        return types
    variables = {
        name: formals[min(position, len(formals) - 1)].type_str
        for position, name in enumerate(node.input)
        if name
    }
    codes = {variables[name]: known.code for name, known in types.items() if known.code}
    return {
        name: known._replace(code=known.code or codes.get(variables[name], 0))
        for name, known in types.items()
    }


def _rank(op: str, shapes: Sequence[Sizes]) -> int | None:
    """The output's rank where it follows from lengths alone, which ONNX's inference can miss."""
    data, second = [*shapes, None, None][:2]
    length = second[0] if second is not None and len(second) == 1 else None
    if length is not None and length > MAX_RANK:
        return None
    if op == "Reshape":
        return length
    if data is None:
        return None
    if op in _KEEP_RANK:
        return len(data)
    if length is None:
        return None
    rules = {"Unsqueeze": len(data) + length, "Expand": max(len(data), length)}
    return len(data) - length if op == "Squeeze" and length else rules.get(op)
