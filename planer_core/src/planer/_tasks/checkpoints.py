"""Builds a PyTorch module from `module:callable` and a checkpoint."""

import importlib
import importlib.util
import os
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planer._errors import explain
from planer_core import InputError, MissingFileError, ModelError
from planer_core.tools import require

# Where training scripts keep the weights; averaged weights are the ones meant for inference.
_WRAPPERS = ("params_ema", "params", "state_dict", "model_state_dict", "model", "net")


def build_module(source: str, keywords: dict[str, Any], checkpoint: Path | None) -> Any:
    torch = require("torch", "converting a PyTorch model")
    state = None if checkpoint is None else _read_state(torch, checkpoint)
    location, _, attributes = source.rpartition(":")
    found = _import(location)
    for name in attributes.split("."):
        if not hasattr(found, name):
            raise InputError(f"{location} has no {attributes!r}")
        found = getattr(found, name)
    try:
        model = found if isinstance(found, torch.nn.Module) else found(**keywords)
    except Exception as error:
        raise InputError(f"calling {source} failed: {explain(error)}") from error
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"{source} gave a {type(model).__name__}, not a torch.nn.Module")
    if state is not None:
        _load(model, state, f"{checkpoint} does not fit {source}")
    return model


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
        raise InputError(f"cannot import {location}: {explain(error)}") from error
    return module


def _read_state(torch: Any, path: Path) -> dict[str, Any]:
    """The tensors of a checkpoint. No code in it runs."""
    if not path.is_file():
        raise MissingFileError(f"{path}: no such file")
    is_safetensors = path.suffix.lower() == ".safetensors"
    reader = require("safetensors.torch", f"reading {path.name}") if is_safetensors else None
    try:
        state = reader.load_file(path) if reader else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is damaged, or holds objects that could run code: save model.state_dict()"
        ) from error
    except Exception as error:
        raise ModelError(f"{path} is not a checkpoint: {explain(error)}") from error
    while isinstance(state, Mapping):
        wrapper = next((key for key in _WRAPPERS if isinstance(state.get(key), Mapping)), None)
        if wrapper is None:
            return dict(state)
        state = state[wrapper]
    raise ModelError(f"{path} holds a {type(state).__name__}, not a state dict")


def _load(model: Any, state: dict[str, Any], misfit: str) -> None:
    own = model.state_dict()
    for prefix in "module.", "_orig_mod.", "model.":  # DataParallel, torch.compile, Lightning
        if own.keys().isdisjoint(state) and all(str(key).startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    try:
        missing, unexpected = model.load_state_dict(state, strict=False)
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
