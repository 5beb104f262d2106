"""Builds a PyTorch module from `module:callable` and a checkpoint."""

import importlib
import importlib.util
import os
import pickle
import re
import sys
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from planer_core import InputError, MissingFileError, ModelError, named_leaves
from planer_core.tools import describe, require

# Where training scripts keep the weights; averaged weights are the ones meant for inference.
_WRAPPERS = ("params_ema", "params", "state_dict", "model_state_dict", "model", "net")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|polyak|shadow)(?![a-z])")
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_TRAINING_HEADS = ("aux_classifier", "aux1", "aux2", "AuxLogits")
_DOTTED_DENSE_LAYER = re.compile(r"(denselayer\d+\.[a-z]+)\.(?=[12]\.)")


def build_module(
    source: str,
    keywords: dict[str, Any],
    checkpoint: Path | None,
    key: str | None,
    note: Callable[[str], None],
) -> Any:
    """`key` is the checkpoint's entry with the weights. `note` hears of a choice among several."""
    torch = require("torch", "converting a PyTorch model")
    state = (
        None if checkpoint is None else _weights(_read(torch, checkpoint), checkpoint, key, note)
    )
    location, _, attributes = source.rpartition(":")
    found = _import(location)
    for name in attributes.split("."):
        if not hasattr(found, name):
            raise InputError(f"{location} has no {attributes!r}")
        found = getattr(found, name)
    try:
        model = found if isinstance(found, torch.nn.Module) else found(**keywords)
    except Exception as error:
        raise InputError(f"calling {source} failed: {_brief(error)}") from error
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"{source} gave a {type(model).__name__}, not a torch.nn.Module")
    if state is not None:
        _load(model, state, f"{checkpoint} does not fit {source}")
    return model


def _brief(error: BaseException) -> str:
    return textwrap.shorten(describe(error), 400, placeholder="...")


def _import(location: str) -> Any:
    is_file = location.endswith(".py")
    if is_file and not os.path.isfile(location):
        raise MissingFileError(f"{location}: no such file")
    # As `python FILE` and `python -m` do, so that the module finds its neighbours.
    sys.path.insert(0, os.path.abspath(os.path.dirname(location) if is_file else ""))
    try:
        if not is_file:
            return importlib.import_module(location)
        spec = importlib.util.spec_from_file_location(Path(location).stem, location)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(spec.name, module)
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {location}: {_brief(error)}") from error
    return module


def _read(torch: Any, path: Path) -> Any:
    """The contents of a checkpoint. No code in it runs."""
    if not path.is_file():
        raise MissingFileError(f"{path}: no such file")
    is_safetensors = path.suffix.lower() == ".safetensors"
    reader = require("safetensors.torch", f"reading {path.name}") if is_safetensors else None
    try:
        return reader.load_file(path) if reader else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is damaged, or holds objects that could run code: save model.state_dict()"
        ) from error
    except Exception as error:
        raise ModelError(f"{path} is not a checkpoint: {_brief(error)}") from error


def _weights(
    contents: Any, path: Path, key: str | None, note: Callable[[str], None]
) -> dict[str, Any]:
    if not isinstance(contents, Mapping):
        raise ModelError(f"{path} holds a {type(contents).__name__}, not a state dict")
    if key is not None:
        return _unwrapped(_entry(contents, key, path))[0]
    state, used = _unwrapped(contents)
    averages = [name for name in dict.fromkeys(_averages(contents, "")) if name != used]
    if averages and not any(map(_is_tensor, state.values())):
        note(f"using the averaged (EMA) weights under {averages[0]!r} in {path}")
        return _unwrapped(_entry(contents, averages[0], path))[0]
    if averages:
        options = " or ".join(f"--key {name}" for name in averages[:3])
        note(
            f"{path} also holds averaged (EMA) weights, which are often better: {options} uses them"
        )
    return state


def _unwrapped(state: Mapping[Any, Any]) -> tuple[dict[str, Any], str]:
    """The weights inside the usual wrappers, and the dotted key to them."""
    keys: list[str] = []
    while found := [k for k in (*_WRAPPERS, "module") if isinstance(state.get(k), Mapping)]:
        state, keys = state[found[0]], [*keys, found[0]]
    return {k: item for k, item in state.items() if k != "n_averaged"}, ".".join(keys)


def _entry(contents: Mapping[Any, Any], key: str, path: Path) -> Mapping[Any, Any]:
    """What a dotted key leads to: a dict, or the weights whose names start with its end."""
    for name, item in contents.items():
        if isinstance(item, Mapping) and f"{key}.".startswith(f"{name}."):
            return item if key == name else _entry(item, key.removeprefix(f"{name}."), path)
    start = f"{key}."
    if found := {k.removeprefix(start): v for k, v in contents.items() if str(k).startswith(start)}:
        return found
    known = ", ".join(repr(name) for name in list(contents)[:8])
    raise ModelError(f"{path} has no weights by name under {key!r}: the entries there are {known}")


def _averages(contents: Any, place: str) -> Iterator[str]:
    """The dotted keys under which a training script kept averaged weights."""
    entries = contents.items() if isinstance(contents, Mapping) else enumerate(contents)
    for key, item in entries:
        is_group = isinstance(item, (Mapping, list, tuple))
        name = str(key) if is_group else str(key).partition(".")[0]
        is_named_so = _AVERAGED.search(_CAPITAL.sub("_", name).lower())
        if is_named_so and (_holds_weights(item) if is_group else _is_copy(str(key), contents)):
            yield f"{place}{name}"
        elif is_group:
            yield from _averages(item, f"{place}{key}.")


def _is_copy(key: str, state: Any) -> bool:
    """Whether a weight such as `ema.conv.weight` has a twin, and is not just part of a module."""
    rest = key.partition(".")[2].removeprefix("module.")
    return bool(rest) and any(other in state for other in (rest, f"model.{rest}", f"net.{rest}"))


def _holds_weights(group: Any) -> bool:
    return any(_is_tensor(item) for _, item in named_leaves(group))


def _is_tensor(item: Any) -> bool:
    return hasattr(item, "shape")


def _fit_torchvision(model: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Drops each head that only aids training, unless the model and the weights agree on it."""
    own = model.state_dict()
    for head in filter(lambda name: hasattr(model, name), _TRAINING_HEADS):
        wanted, given = (
            {key: item.shape for key, item in each.items() if str(key).startswith(f"{head}.")}
            for each in (own, state)
        )
        if wanted != given:
            setattr(model, head, None)
            state = {key: item for key, item in state.items() if key not in given}
    # The published DenseNet files have `norm.1` for `norm1`.
    return {_DOTTED_DENSE_LAYER.sub(r"\1", str(key)): item for key, item in state.items()}


def _load(model: Any, state: dict[str, Any], misfit: str) -> None:
    own = model.state_dict()
    for prefix in "module.", "_orig_mod.", "model.":  # DataParallel, torch.compile, Lightning
        if own.keys().isdisjoint(state) and all(str(key).startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    if type(model).__module__.startswith("torchvision."):
        state = _fit_torchvision(model, state)
        own = model.state_dict()
    complete: Any = OrderedDict(state)
    if own.keys() <= state.keys():  # so it is of today's version, which MNASNet must be told
        complete._metadata = getattr(own, "_metadata", None)
    try:
        missing, unexpected = model.load_state_dict(complete, strict=False)
    except RuntimeError as error:
        causes = [line.strip() for line in str(error).splitlines()[1:]] or [str(error)]
        raise ModelError(f"{misfit}: {causes[0]}") from error
    problems = [
        f"{len(keys)} {what}, such as {keys[0]!r}"
        for keys, what in ((missing, "missing weights"), (unexpected, "unknown entries"))
        if keys
    ]
    if problems:
        raise ModelError(f"{misfit}: it has {', and '.join(problems)}")
