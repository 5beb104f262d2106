"""`InferenceSession`: ONNX Runtime's way of calling a model, over a Planer net."""

from __future__ import annotations

import copy
import operator
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any, Literal

from planer_core import Array, InputError, LayerError, Net, PlanerError, Value, read_net
from planer_layers_basic.graphs import signature
from planer_layers_basic.settings import use_threads
from planer_tools.onnxruntime._binding import IOBinding, OrtValue
from planer_tools.onnxruntime._description import ModelMetadata, NodeArg, metadata, node_arg
from planer_tools.onnxruntime._options import SessionOptions
from planer_tools.onnxruntime._process import PROVIDER

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class _RunError(LayerError, InputError):
    """ONNX Runtime's ops report a bad index or size as `InvalidArgument`, or by other names."""


class InferenceSession:
    """Runs a model by input and output names, as `onnxruntime.InferenceSession` does.

    It takes a `Net`, or a path or bytes that `read_net` opens. Of the options, the thread count
    and the folder of external data take effect. Providers are accepted and ignored, since
    `planer.core` chooses the array library.
    """

    net: Net
    # Sessions that release 0.1.0 pickled have none of these.
    _options: Any = None
    _threads = 0
    _model_path: str | None = None  # optimum reads it

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | Net,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        reading = {}
        with suppress(AttributeError, RuntimeError):  # there are no options, or no such entry
            if folder := sess_options.get_session_config_entry(_DATA_FOLDER):
                reading["data_folder"] = folder
        if isinstance(path_or_bytes, Net):
            if reading:
                raise InputError(f"a Net has its weights already, so {_DATA_FOLDER} cannot apply")
            self.net = path_or_bytes
        elif isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
            self.net = read_net(bytes(path_or_bytes), **reading)
        elif isinstance(path_or_bytes, (str, os.PathLike)):
            self.net = read_net(path_or_bytes, **reading)
            self._model_path = os.fspath(path_or_bytes)
        else:
            raise InputError(f"expected a path, bytes or a Net, not {type(path_or_bytes).__name__}")
        # ONNX Runtime's own options object serves too, but it cannot be pickled with the session.
        if isinstance(sess_options, SessionOptions):
            self._options = copy.deepcopy(sess_options)
        self._threads = max(0, operator.index(getattr(sess_options, "intra_op_num_threads", 0)))

    @cached_property
    def _input_names(self) -> list[str]:
        return [value.name for value in self.net.graph.inputs]

    @cached_property
    def _output_tree(self) -> Any:
        return self.net.graph.outputs

    @cached_property
    def _output_names(self) -> list[str]:
        return [name for name, _ in _by_name(self._output_tree, self._output_tree)]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: self._output_names.index(name) for name in self._output_names}

    @cached_property
    def _is_flat(self) -> bool:
        tree = self._output_tree
        return isinstance(tree, (tuple, list)) and all(isinstance(item, Value) for item in tree)

    def _described(self, side: Literal["inputs", "outputs"], names: list[str]) -> list[NodeArg]:
        entries, sizes = signature(self.net.graph, side), self.get_session_options()._sizes
        return [node_arg(name, entry, sizes) for name, entry in zip(names, entries, strict=True)]

    @cached_property
    def _inputs(self) -> list[NodeArg]:
        return self._described("inputs", self._input_names)

    @cached_property
    def _outputs(self) -> list[NodeArg]:
        return self._described("outputs", self._output_names)

    @cached_property
    def _metadata(self) -> ModelMetadata:
        return metadata(self.net.meta.get("source", {}))

    def get_inputs(self) -> list[NodeArg]:
        return copy.deepcopy(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return copy.deepcopy(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None, since a call cannot replace a weight."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._metadata)

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._options) or SessionOptions(intra_op_num_threads=self._threads)

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """There is one provider, so nothing changes."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No profile is written, so there is no file name. Use `session.net.profile`."""
        return ""

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Array],
        run_options: Any = None,
    ) -> list[Array]:
        """The named outputs, or all of them for None, from a dict of inputs by name."""
        inputs, outputs = self._input_names, self._output_names
        if not isinstance(input_feed, (dict, Mapping)):  # the first is quicker to tell
            raise InputError(f"input_feed must be a dict with the keys {inputs}")
        if input_feed.keys() != set(inputs):
            raise InputError(f"the model's inputs are {inputs}, and {list(input_feed)} were given")
        if isinstance(output_names, str):
            raise InputError(f"output_names must be a list, such as [{output_names!r}], or None")
        wanted = [] if output_names is None else list(output_names)
        for name in wanted:
            if not (isinstance(name, str) and name in self._places):
                raise InputError(f"the model has no output {name!r}: it has {outputs}")
        if getattr(run_options, "terminate", False):
            raise PlanerError("the run did not start, since its options have `terminate` set")
        try:
            with use_threads(self._threads) if self._threads else nullcontext():
                tree = self.net(*map(input_feed.__getitem__, inputs))
        except LayerError as error:
            raise _RunError(*error.args) from error
        results = list(tree) if self._is_flat else [y for _, y in _by_name(self._output_tree, tree)]
        return [results[self._places[name]] for name in wanted] if wanted else results

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Array],
        callback: Callable[[list[Array], Any, str], Any],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Run on a new thread, which then calls `callback(results, user_data, error_text)`."""

        def work() -> None:
            try:
                results, problem = self.run(output_names, input_feed, run_options), ""
            except (PlanerError, MemoryError) as error:
                results, problem = [], str(error) or "out of memory"
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return [OrtValue(y) for y in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding._targets:
            raise InputError("no output is bound: call bind_output for each one that you need")
        iobinding._receive(self.run(list(iobinding._targets), iobinding._inputs, run_options))


def _by_name(outputs: Any, tree: Any, key: str = "") -> list[tuple[str, Any]]:
    """What `tree` holds in the place of each of a graph's outputs, which a dict's key may name."""
    if isinstance(outputs, Value):
        return [(key or outputs.name, tree)]
    if isinstance(outputs, dict):
        return [pair for k in outputs for pair in _by_name(outputs[k], tree[k], str(k))]
    members = zip(outputs or (), tree or (), strict=True)
    return [pair for output, item in members for pair in _by_name(output, item)]
