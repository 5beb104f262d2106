"""Turns an ONNX model into the core's graph of source ops, with its functions inlined.

Ops named `planer::...` are the parser's own, and have converters like any other.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from planer_core import Graph, ModelError, Node, Value
from planer_onnx import _nodes
from planer_onnx._branches import certain_branch, likely_branch
from planer_onnx._files import tensor_array
from planer_onnx._limits import MAX_DEPTH, Budget, check_expansion, function_key
from planer_onnx._runtime_types import runtime_types
from planer_onnx._subgraphs import CONTROL_OPS, Body, parse_subgraphs
from planer_onnx._types import MAX_RANK, Type, computed_as, infer, type_proto

_CONSTANT_TYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


@dataclass(frozen=True)
class _Scope:
    """The names and settings that a graph's or a function's nodes see."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    declared: Mapping[str, Type] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    absent: Collection[str] = ()  # the optional inputs that a function's caller left out
    prefix: str = ""
    depth: int = 0

    def find(self, name: str) -> Value:
        if name not in self.values:
            raise ModelError(f"the model uses the value {name!r}, and nothing in it gives one")
        return self.values[name]


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files list their weights among the inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [entry for entry in graph.input if entry.name not in weights]


class Parser:
    """`converted` names the ops that have converters; any other is inlined if it is a function.

    With `guess`, an `If` on free sizes becomes its likely branch, and a check that this is right.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        budget: Budget,
        model_path: Path | None,
        converted: Collection[str],
        guess: bool,
    ) -> None:
        self.model, self.model_path, self.converted = model, model_path, converted
        self.guess, self.has_open_branch = guess, False
        self.budget = budget
        self.functions = {function_key(function): function for function in model.functions}
        self.producers: dict[Value, Node] = {}
        self.nodes: list[Node] = []
        self.types: dict[Value, Type] = {}
        self.splits: dict[Value, Node] = {}

    def parse(self) -> Graph:
        """The source graph. Its outputs are a tuple, in the file's order."""
        check_expansion(self.model.graph, self.functions, self.budget)
        scope = _Scope(_nodes.opsets_of(self.model.opset_import))
        inputs = []
        for entry in real_inputs(self.model.graph):
            known = Type.of(entry.type)
            if known.kind == "sequence":  # its items are not checked against the declared shape
                known = known._replace(shape=None)
            given = Value(entry.name, known.array_shape, known.dtype)
            self.types[given] = known
            inputs.append(given)
            scope.values[entry.name] = self._converted(given, computed_as(known.dtype))
        results = self._graph(self.model.graph, scope)
        outputs = tuple(self._converted(value, self.types[value].dtype) for value in results)
        return Graph(inputs, self.nodes, outputs)

    def _converted(self, value: Value, dtype: np.dtype[Any] | None) -> Value:
        if dtype is None or value.dtype == dtype:
            return value
        result = Value(value.name, value.shape, dtype)
        self.types[result] = self.types[value]
        args = {"input": value, "dtype": dtype.name}
        self._add(Node("planer::Convert", args, (result,), f"{value.name}_{dtype.name}"))
        return result

    def _add(self, node: Node) -> None:
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

    def _value(self, name: str, known: Type) -> Value:
        if len(known.shape or ()) > MAX_RANK:
            raise ModelError(f"the value {name!r} has more than the limit of {MAX_RANK} axes")
        value = Value(name, known.array_shape, computed_as(known.dtype))
        self.types[value] = known
        return value

    def _subgraph(self, graph: onnx.GraphProto, types: Sequence[Type], scope: _Scope) -> Body:
        entries = real_inputs(graph)
        if len(entries) != len(types):
            raise ModelError(f"graph {graph.name!r} takes {len(entries)} inputs, not {len(types)}")
        inputs = {
            entry.name: self._value(
                entry.name, known if known.code else Type.of(entry.type)._replace(shape=known.shape)
            )
            for entry, known in zip(entries, types, strict=True)
        }
        outer, self.nodes = self.nodes, []
        scope = replace(scope, values=scope.values.new_child(inputs), depth=scope.depth + 1)
        results = self._graph(graph, scope)
        nodes, self.nodes = self.nodes, outer
        return Body(list(inputs.values()), nodes, results, [self.types[v] for v in results])

    def _graph(self, graph: onnx.GraphProto, outer: _Scope) -> list[Value]:
        declared = {e.name: Type.of(e.type) for e in (*graph.value_info, *graph.output)}
        scope = replace(outer, values=outer.values.new_child(), declared=declared)
        for tensor in graph.initializer:
            scope.values[tensor.name] = self._tensor(tensor)
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = self._tensor(sparse)
        self._body(graph.node, scope)
        return [scope.find(entry.name) for entry in graph.output]

    def _body(self, nodes: Sequence[onnx.NodeProto], scope: _Scope) -> None:
        if scope.depth > MAX_DEPTH:
            raise ModelError(f"the model nests deeper than the limit of {MAX_DEPTH} levels")
        for node in _nodes.in_running_order(nodes):
            results = self._node(self._resolved(node, scope), scope)
            for name, value in zip(node.output, results, strict=False):
                if name and value is not None:
                    scope.values[name] = value

    def _tensor(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Value:
        header = tensor if isinstance(tensor, TensorProto) else tensor.values
        return self._constant(
            header.name, tensor_array(tensor, self.model_path, self.budget), header.data_type
        )

    def _constant(self, name: str, array: Any, code: int) -> Value:
        value = Value(name, constant=array.astype(computed_as(array.dtype), copy=False))
        self.types[value] = Type(code, array.shape)
        return value

    @staticmethod
    def _resolved(node: onnx.NodeProto, scope: _Scope) -> onnx.NodeProto:
        """The node with its function's arguments filled in, and its domain in one spelling."""
        refers = scope.absent or any(attribute.ref_attr_name for attribute in node.attribute)
        if not refers and node.domain != "ai.onnx":
            return node
        resolved = onnx.NodeProto()
        resolved.CopyFrom(node)
        resolved.domain = _nodes.domain_of(node.domain)
        resolved.input[:] = ["" if name in scope.absent else name for name in node.input]
        del resolved.attribute[:]
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            if (given := scope.attributes.get(reference) if reference else attribute) is not None:
                resolved.attribute.append(given)
                resolved.attribute[-1].name = attribute.name
        return resolved

    def _node(self, node: onnx.NodeProto, scope: _Scope) -> Sequence[Value | None]:
        if node.domain not in scope.opsets:
            raise ModelError(f"the model uses {_nodes.op_name(node)} and states no opset for it")
        op, opset = _nodes.op_name(node), scope.opsets[node.domain]
        name = scope.prefix + (node.name or node.op_type)
        self.budget.spend(1, len(name) + (node.ByteSize() if scope.attributes else 0))
        inputs = [scope.find(given) if given else None for given in node.input]
        function = self.functions.get(function_key(node))
        if function is not None and op not in self.converted:
            return self._call(function, node, inputs, replace(scope, prefix=f"{name}/"))
        found = _nodes.signature(node.op_type, node.domain, opset)
        attributes = {a.name: _nodes.attribute_value(a, self._tensor) for a in node.attribute}
        unknown = attributes.keys() - found.defaults.keys() if found else set()
        if op == "onnx::Constant" and len(attributes) == len(node.output) == 1 and not unknown:
            return [self._constant_node(node.output[0], *attributes.popitem())]
        if op == "onnx::Identity" and len(inputs) == 1 and not unknown:
            return inputs
        if op == "onnx::If" and (taken := self._branch(node, inputs, scope, name)) is not None:
            return taken
        args = _nodes.bind(found, inputs, attributes) | {"opset": opset}
        if op in CONTROL_OPS and found:
            graphs, types = parse_subgraphs(
                node, args, self.types, lambda graph, given: self._subgraph(graph, given, scope)
            )
            args |= graphs
        else:
            types = self._output_types(node, found, unknown, scope)
        involved = [*(self.types[value] for value in inputs if value is not None), *types]
        foreign = next(filter(None, (known.unsupported for known in involved)), None)
        if found and op not in self.converted and not (unknown or foreign):
            body = self._definition(found.schema, node, inputs, opset)
            if body is not None:
                return self._call(body, node, inputs, replace(scope, prefix=f"{name}/"))
        outputs = tuple(map(self._value, node.output, types))
        if _nodes.is_outdated(node.op_type, node.domain, opset):
            op = f"{op} as it was before opset {_nodes.OLDEST_OPSET}"
        defaults = {**(found.defaults if found else {}), "opset": opset}
        self._add(self._convertible(Node(op, args, outputs, name, defaults), foreign))
        return outputs

    def _convertible(self, node: Node, foreign: str | None) -> Node:
        """The node in a form that converters can take, or marked with the type that NumPy lacks."""
        args = dict(node.args)
        if node.op == "onnx::SplitToSequence":
            self.splits[node.outputs[0]] = node
        elif node.op == "onnx::SequenceAt" and args.get("input_sequence") in self.splits:
            split = self.splits[args.pop("input_sequence")]
            return replace(node, op="planer::SplitAt", args={**split.args, **args})
        if foreign:  # a converter that does not take this argument is passed over
            op = node.op if node.op in self.converted else f"{node.op} on {foreign}"
            return replace(node, op=op, args={**args, "type": foreign})
        if node.op == "onnx::CastLike" and args.get("target_type"):
            args["to"] = self.types[args.pop("target_type")].code
            node = replace(node, op="onnx::Cast", args=args)
        if node.op == "onnx::Cast" and (source := args.get("input")):
            stays_half = args.get("to") == self.types[source].code == TensorProto.FLOAT16
            if stays_half:  # then it changes nothing, and must not round what is held as float32
                return replace(node, args={**args, "to": TensorProto.FLOAT})
        return node

    def _constant_node(self, name: str, form: str, content: Any) -> Value:
        if isinstance(content, Value):
            content.name = name
            return content
        array = np.array(content, _CONSTANT_TYPES[form.removesuffix("s")])
        return self._constant(name, array, helper.np_dtype_to_tensor_dtype(array.dtype))

    def _output_types(
        self, node: onnx.NodeProto, found: _nodes.Signature | None, unknown: set[str], scope: _Scope
    ) -> list[Type]:
        if not node.output:
            raise ModelError(f"{node.op_type} node {node.name!r} has no outputs")
        types = [Type()] * len(node.output)
        if found and not unknown:
            values = {name: scope.values[name] for name in node.input if name}
            given = {name: self.types[value] for name, value in values.items()}
            constants = {name: v.constant for name, v in values.items() if v.constant is not None}
            types = infer(found.schema, node, given, constants, scope.opsets)
        elif not found:
            inputs = [self.types[scope.values[name]] if name else None for name in node.input]
            types = runtime_types(node.op_type, node.domain, inputs, len(node.output))
        return [
            known.completed_by(scope.declared.get(name, Type()))
            for known, name in zip(types, node.output, strict=True)
        ]

    def _definition(
        self, schema: Any, node: onnx.NodeProto, inputs: list[Value | None], opset: int
    ) -> onnx.FunctionProto | None:
        """The body that ONNX itself gives for an op that it defines by other ops."""
        fixed = [v for v in schema.function_opset_versions if v <= opset]
        typed = [v for v in schema.context_dependent_function_opset_versions if v <= opset]
        if fixed:
            content = schema.get_function_with_opset_version(max(fixed))
        elif typed and all(self.types[value].code for value in inputs if value is not None):
            protos = [onnx.TypeProto() if v is None else type_proto(self.types[v]) for v in inputs]
            content = schema.get_context_dependent_function_with_opset_version(
                max(typed), node.SerializeToString(), [p.SerializeToString() for p in protos]
            )
        else:
            return None
        body = onnx.FunctionProto.FromString(content)
        defaults = (attribute.default_value for attribute in schema.attributes.values())
        body.attribute_proto.extend(default for default in defaults if default.type)
        return body if body.node else None

    def _call(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: list[Value | None],
        caller: _Scope,
    ) -> list[Value | None]:
        given = {k: v for k, v in zip(function.input, inputs, strict=False) if v is not None}
        scope = _Scope(
            {**caller.opsets, **_nodes.opsets_of(function.opset_import)},
            ChainMap(given),
            attributes={a.name: a for a in (*function.attribute_proto, *node.attribute)},
            absent=set(function.input) - given.keys(),
            prefix=caller.prefix,
            depth=caller.depth + 1,
        )
        self._body(function.node, scope)
        return [scope.values.get(name) for name in function.output]

    def _branch(
        self, node: onnx.NodeProto, inputs: list[Value | None], scope: _Scope, name: str
    ) -> list[Value] | None:
        graphs = {attribute.name: attribute.g for attribute in node.attribute}
        if len(inputs) != 1 or inputs[0] is None or set(graphs) != {"then_branch", "else_branch"}:
            raise ModelError(f"If node {node.name!r} needs a condition and two branches")
        chosen = certain_branch(self.producers, inputs[0])
        if chosen is None and self.guess:
            chosen = likely_branch(self.producers, inputs[0], graphs["then_branch"])
        if chosen is None:
            self.has_open_branch = True
            return None
        self.nodes.append(Node("planer::Assume", {"cond": inputs[0], "chosen": chosen}, (), name))
        branch = graphs["then_branch" if chosen else "else_branch"]
        return self._graph(branch, replace(scope, depth=scope.depth + 1))
