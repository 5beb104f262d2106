"""A model as users give it, and its example, in one form: flat named inputs, and plain outputs."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import itertools
import os
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.export import ExportedProgram

from planer_core import (
    InputError,
    MissingFileError,
    ModelError,
    UnsupportedError,
    map_leaves,
)
from planer_torch._code.authors import Ran, noting_code
from planer_torch._compat import internals, torchscript
from planer_torch._model import advice, arguments, caches, generation
from planer_torch._model.borrow import HALF
from planer_torch._model.precision import in_float32


class Source:
    """A module with an example. `inputs` are the example's tensors, and `names` their names.

    `notes` are what the user should be warned of. `ran` is the code that the module was seen to
    run, and `denied` has the places where it was told that it is not being captured. Its casts to
    the `narrowed` types give float32. `layout` says where in the arguments each input is.
    """

    def __init__(self, module: Any, example: Any) -> None:
        self.module = module
        self.notes: list[str] = []
        self.ran: Ran = {}
        self.denied: dict[str, None] = {}
        self.narrowed: Collection[torch.dtype] = ()
        bound = _bound(self._signature(), example)
        self.names = _open_arguments(bound, self._note)
        self.layout = _layout(bound)
        self._args, self._kwargs = bound.args, bound.kwargs
        self.inputs = [_prepared(item) for item in arguments.arrays((self._args, self._kwargs))]
        if not self.inputs:
            raise InputError(f"the example must hold a tensor or an array, and is {example!r:.60}")

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def advice(self) -> str:
        """What to try if the conversion fails. Empty if nothing is known about such a model."""
        known = advice.advice(self.module) if isinstance(self.module, nn.Module) else ""
        if known or not self.denied:
            return known
        return (
            f"The model asks whether it is being captured, at {', '.join(self.denied)}. It was "
            "told no, so that the net does what an ordinary call does. To convert the other path, "
            "trace or export the model yourself, and pass the result."
        )

    def _signature(self) -> inspect.Signature:
        if not torchscript.is_script(self.module):
            return inspect.signature(self.module.forward)
        forward: Any = self.module.forward
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        return inspect.Signature(
            [
                inspect.Parameter(a.name, kind, default=None if a.has_default_value() else empty)
                for a in forward.schema.arguments[1:]
            ]
        )

    def arguments(self, inputs: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The example's arguments, with these in place of its tensors."""
        args, kwargs = arguments.filled((self._args, self._kwargs), iter(inputs), [])
        return args, kwargs

    def call(self, inputs: Sequence[torch.Tensor]) -> Any:
        """The module's result for the tensors that a front end follows."""
        containers: list[Any] = []
        args, kwargs = arguments.filled((self._args, self._kwargs), iter(inputs), containers)
        with generation.same_ops_at_each_step(self.module, containers):
            return self._result(args, kwargs)

    def _result(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with in_float32(self.narrowed):
            return plain_outputs(self.module(*args, **kwargs), self._note)

    def run(self, inputs: Sequence[torch.Tensor]) -> Any:
        """PyTorch's own result."""
        with torchscript.unoptimized():
            outputs = self._result(*self.arguments([tensor.clone() for tensor in inputs]))
        return map_leaves(outputs, torch.Tensor, torch.clone)

    def failure(self) -> Exception | None:
        """What PyTorch raises on these inputs, if anything."""
        try:
            with noting_code(self.ran):
                self.run(self.inputs)
        except Exception as error:
            return error
        return None

    def resized(self, shapes: Sequence[tuple[int, ...]]) -> Source:
        """The same model, with an example of other shapes."""
        twin = copy.copy(self)
        twin.inputs = list(map(_resized, self.inputs, shapes))
        return twin

    def state(self) -> dict[int, str]:
        """The names of the model's tensors, by their address."""
        named = [*self.module.named_parameters(), *self.module.named_buffers()]
        for path, module in self.module.named_modules():
            named += [(f"{path}.{key}".lstrip("."), item) for key, item in vars(module).items()]
        strided = [(n, t) for n, t in named if torch.is_tensor(t) and t.layout == torch.strided]
        return {tensor.data_ptr(): name for name, tensor in strided}


def _bound(signature: inspect.Signature, example: Any) -> inspect.BoundArguments:
    """A tuple or list is the arguments, and a dict the keywords, unless only one of them fits."""
    if example is None:
        raise InputError("give an example input: a tensor, or a tuple of forward's arguments")
    readings: list[tuple[Any, Any]] = [((example,), {})]
    if isinstance(example, (tuple, list)):
        readings.insert(0, (example, {}))
    elif isinstance(example, Mapping):
        readings.insert(0, ((), example))
    errors = []
    for args, kwargs in readings:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            errors.append(error)
        else:
            return bound
    raise InputError(f"the example does not fit forward{signature}: {errors[0]}")


def _open_arguments(bound: inspect.BoundArguments, note: Callable[[str], None]) -> list[str]:
    """Open each argument in place, and return the names of the tensors in them."""
    names: list[str] = []
    for name, given in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        keywords = kind is inspect.Parameter.VAR_KEYWORD
        holder = given if keywords else bound.arguments
        for key in given if keywords else [name]:
            holder[key] = arguments.opened(holder[key], key, note)
            count = len(list(arguments.arrays(holder[key])))
            names += [key] if count == 1 else [f"{key}_{position}" for position in range(count)]
        if kind is inspect.Parameter.VAR_POSITIONAL:
            holder[name] = holder[name].contents
    return names


def _layout(bound: inspect.BoundArguments) -> dict[str, Any]:
    by_name: dict[str, Any] = {}
    for name, given in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            by_name |= {f"{name}_{position}": item for position, item in enumerate(given)}
        else:
            by_name |= given if kind is inspect.Parameter.VAR_KEYWORD else {name: given}
    return dict(arguments.layout(by_name, itertools.count()))


def _prepared(item: Any) -> torch.Tensor:
    try:
        tensor = item if torch.is_tensor(item) else torch.from_numpy(np.array(item, order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"the example cannot become a tensor: {error}") from None
    dtype = torch.float32 if tensor.dtype in (*HALF, torch.float64) else tensor.dtype
    # Contiguous, as a saved net cannot know how its caller's arrays would have been laid out.
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)


def _resized(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Cropped or repeated, so that masks, indices and ranges stay valid."""
    if not tensor.numel():
        return tensor.new_zeros(shape)
    for dim, size in enumerate(shape):
        tensor = tensor.index_select(dim, torch.arange(size) % tensor.shape[dim])
    return tensor


def plain_outputs(result: Any, note: Callable[[str], None] = lambda text: None) -> Any:
    """A model's result in plain tuples, lists and dicts. A dataclass becomes a dict.

    A cache becomes its tensors. One that holds more than that becomes None, and `note` is told.
    """
    if isinstance(result, Mapping):
        return {key: plain_outputs(item, note) for key, item in result.items()}
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
        return plain_outputs(fields, note)
    if isinstance(result, (tuple, list)):
        items = [plain_outputs(item, note) for item in result]
        return items if isinstance(result, list) else tuple(items)
    if result is None or isinstance(
        result, (torch.Tensor, int, float, torch.SymInt, torch.SymFloat)
    ):
        return result
    if caches.is_cache(result):
        if caches.is_plain(result):
            return caches.tensors(result) or None
        note(
            f"the model returns a {type(result).__name__} whose state is more than keys and "
            f"values, so the net leaves it out and gives None in its place. {caches.ADVICE}"
        )
        return None
    raise UnsupportedError(
        f"the model returns a {type(result).__name__}: a net returns tensors, in tuples, lists "
        "and dicts"
    )


def unwrapped(model: Any) -> Any:
    """The module or program itself: read from its file, and out of any wrapper."""
    if isinstance(model, (str, os.PathLike)):
        return _load(Path(model))
    while isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        model = model.module
    if not isinstance(model, (nn.Module, ExportedProgram)):
        raise InputError(
            "the model must be an nn.Module, an ExportedProgram, or the path of a .pt or .pt2 "
            f"file, and is a {type(model).__name__}"
        )
    inner = internals.uncompiled(model)
    return model if inner is model else unwrapped(inner)


def _load(path: Path) -> Any:
    if not path.is_file():
        raise MissingFileError(f"{path}: no such file")
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] for name in archive.namelist()}
        if "constants.pkl" in members:
            return torchscript.load(path)
        if "data.pkl" not in members:
            with path.open("rb") as file:
                return torch.export.load(file)
    except UnsupportedError:
        raise
    except Exception as error:
        raise ModelError(
            f"{path} is neither TorchScript nor an exported program: {error}"
        ) from error
    raise ModelError(
        f"{path} was written by torch.save, and holds no program: build the model in Python, load "
        "these weights into it, and pass it to torch2planer"
    )
