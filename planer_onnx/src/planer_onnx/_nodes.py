"""Facts about one ONNX node: its schema, its arguments by name, and its place in the order."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, helper

from planer_core import ModelError, UnsupportedError

# Broadcasting, and much else, meant something different before this opset.
OLDEST_OPSET = 7


class Signature(NamedTuple):
    """An op's schema, with what binding needs taken out of it once."""

    schema: onnx.defs.OpSchema
    inputs: tuple[str, ...]
    variadic: bool
    defaults: dict[str, Any]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def op_name(node: onnx.NodeProto) -> str:
    return f"{domain_of(node.domain) or 'onnx'}::{node.op_type}"


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {"com.microsoft": 1}  # which ONNX Runtime's own optimiser does not always state
    opsets |= {domain_of(entry.domain): entry.version for entry in imports}
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(
            f"the model has opset {opsets['']}, and onnx {onnx.__version__} knows opsets up to "
            f"{newest}: upgrade onnx"
        )
    return opsets


@functools.lru_cache(maxsize=1024)
def signature(op: str, domain: str, opset: int) -> Signature | None:
    """The op as it was in that opset; None if ONNX does not define it there."""
    if (op, domain) == ("LayerNormalization", ""):
        opset = max(opset, 17)  # ONNX Runtime had the same op before that
    try:
        schema = onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None
    option = onnx.defs.OpSchema.FormalParameterOption
    defaults: dict[str, Any] = {i.name: None for i in schema.inputs if i.option == option.Optional}
    for name, attribute in sorted(schema.attributes.items()):
        stated = attribute.default_value
        defaults[name] = attribute_value(stated) if stated.type else None
    variadic = bool(schema.inputs) and schema.inputs[-1].option == option.Variadic
    return Signature(schema, tuple(formal.name for formal in schema.inputs), variadic, defaults)


def is_outdated(op: str, domain: str, opset: int) -> bool:
    """Whether the op had an older meaning in that opset than any that is implemented."""
    if domain or opset >= OLDEST_OPSET:
        return False
    oldest = signature(op, domain, OLDEST_OPSET)
    return oldest is not None and oldest.schema.since_version > opset


def attribute_value(attribute: AttributeProto, tensor: Callable[[Any], Any] = repr) -> Any:
    """The attribute as plain Python. Tensors go through `tensor`, and graphs are left out."""

    def plain(item: Any) -> Any:
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        if isinstance(item, (onnx.TensorProto, onnx.SparseTensorProto)):
            return tensor(item)
        return item if isinstance(item, (int, float)) else f"<{type(item).__name__}>"

    try:
        value = helper.get_attribute_value(attribute)
    except ValueError as error:
        raise ModelError(f"attribute {attribute.name!r} is damaged") from error
    return [plain(item) for item in value] if isinstance(value, list) else plain(value)


def bind(found: Signature | None, inputs: list[Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """The arguments by name: inputs in order, and then attributes."""
    if found is None:
        # `opset` is the model's, and QLinearSoftmax has an attribute of that name.
        own = {"own_opset" if name == "opset" else name: item for name, item in attributes.items()}
        return {"inputs": inputs, **own}
    count = len(found.inputs)
    if found.variadic:
        inputs = [*inputs[: count - 1], inputs[count - 1 :]]
    named = dict(zip(found.inputs, [*inputs, *[None] * count], strict=False))
    return named | {k: v for k, v in found.defaults.items() if k not in named} | attributes


def in_running_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """ONNX asks for sorted nodes, but runtimes accept any order, and some tools rely on that."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: {makers[name] for name in _names_read(node) if name in makers}
        for index, node in enumerate(nodes)
    }
    if all(needed < index for index in needs for needed in needs[index]):
        return nodes
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise ModelError("the graph has a cycle") from error


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            own = {name for inner in attribute.g.node for name in inner.output}
            own.update(entry.name for entry in (*attribute.g.input, *attribute.g.initializer))
            for inner in attribute.g.node:
                yield from (name for name in _names_read(inner) if name not in own)
