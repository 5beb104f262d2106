"""`InferenceSession`: ONNX Runtime's way of calling a model, over a Planer net."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from planer_core import Array, InputError, ModelError, Net, PlanerError, Value, read_net
from planer_onnx._files import load_model
from planer_onnx._parser import real_inputs
from planer_onnx._reader import convert
from planer_onnx._types import Type, type_name


@dataclass(frozen=True)
class NodeArg:
    """An input or output. `shape` holds a number, a name or None for each axis."""

    name: str
    type: str | None
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What the file says of itself."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class InferenceSession:
    """Runs a model by input and output names, as `onnxruntime.InferenceSession` does.

    It takes an ONNX file or its bytes, or any path that `read_net` opens. ONNX Runtime's options
    and providers are accepted and have no effect: `planer.core` chooses the array library.
    """

    net: Net

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
    ) -> None:
        if isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
            self._open_onnx(bytes(path_or_bytes), None)
        elif not isinstance(path_or_bytes, (str, os.PathLike)):
            raise InputError(f"expected a path or bytes, not {type(path_or_bytes).__name__}")
        elif (path := Path(path_or_bytes)).suffix.lower() == ".onnx":
            self._open_onnx(path, path.parent)
        else:
            self._open_saved(path)

    def _open_onnx(self, source: Path | bytes, folder: Path | None) -> None:
        model = load_model(source)
        try:
            self.net = Net.from_graph(convert(model, folder))
        except PlanerError:
            raise
        except Exception as error:
            raise ModelError(f"the ONNX model is damaged: {error!r}") from error
        self._inputs = [_declared(entry) for entry in real_inputs(model.graph)]
        self._outputs = [_declared(entry) for entry in model.graph.output]
        self._metadata = ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.domain,
            model.doc_string,
            model.graph.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def _open_saved(self, path: Path) -> None:
        self.net = read_net(path)
        graph = self.net.graph
        self._inputs = [_described(value.name, value) for value in graph.inputs]
        self._outputs = [
            _described(key or value.name, value) for key, value in _flattened(graph.outputs)
        ]
        self._metadata = ModelMetadata()

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Array],
        run_options: Any = None,
    ) -> list[Array]:
        """The named outputs, or all of them for None, from a dict of inputs by name."""
        inputs, outputs = ([arg.name for arg in args] for args in (self._inputs, self._outputs))
        if not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed must be a dict with the keys {inputs}")
        if input_feed.keys() != set(inputs):
            raise InputError(f"the model's inputs are {inputs}, and {list(input_feed)} were given")
        if isinstance(output_names, str):
            raise InputError(f"output_names must be a list, such as [{output_names!r}], or None")
        if unknown := [name for name in output_names or () if name not in outputs]:
            raise InputError(f"the model has no output {unknown[0]!r}: it has {outputs}")
        results = [y for _, y in _flattened(self.net(*(input_feed[name] for name in inputs)))]
        return [results[outputs.index(name)] for name in output_names] if output_names else results


def _flattened(tree: Any, key: str = "") -> list[tuple[str, Any]]:
    """The leaves of nested outputs, each with its key if it lies directly in a dict."""
    if isinstance(tree, dict):
        return [leaf for name, item in tree.items() for leaf in _flattened(item, str(name))]
    if isinstance(tree, (tuple, list)):
        return [leaf for item in tree for leaf in _flattened(item)]
    return [] if tree is None else [(key, tree)]


def _declared(entry: onnx.ValueInfoProto) -> NodeArg:
    known = Type.of(entry.type)
    shape: list[int | str | None] = [
        (axis.dim_param or None) if size is None else size
        for size, axis in zip(known.shape or (), entry.type.tensor_type.shape.dim, strict=True)
    ]
    return NodeArg(entry.name, f"tensor({type_name(known.code)})" if known.code else None, shape)


def _described(name: str, value: Value) -> NodeArg:
    code = 0 if value.dtype is None else onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return NodeArg(name, f"tensor({type_name(code)})" if code else None, list(value.shape or ()))
