"""Entry point `planer.readers` for `.yaml` and `.zip`: a package's weights, with its recipe."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import planer_tools
from planer_bioimageio._package import Package, opened
from planer_bioimageio._recipe import recipe
from planer_bioimageio._tensors import Tensor, tensors
from planer_core import (
    Array,
    ConversionError,
    Graph,
    InputError,
    MissingFileError,
    ModelError,
    Net,
    PlanerError,
    UnsupportedError,
    hookimpl,
    leaves,
    read_net,
)
from planer_core.tools import require

# bioimage.io's own defaults, which a package may change.
_TOLERANCES = {
    "relative_tolerance": 1e-3,
    "absolute_tolerance": 1e-3,
    "mismatched_elements_per_million": 100,
}


@hookimpl
def planer_read(path: Path, options: Mapping[str, Any]) -> Graph | None:
    return _read(path, options, converting=False)


@hookimpl
def planer_convert(path: Path, options: Mapping[str, Any]) -> Graph | None:
    return _read(path, options, converting=True)


def _read(path: Path, options: Mapping[str, Any], converting: bool) -> Graph | None:
    with opened(path) as package:
        if package is None:
            return None
        if options:
            raise InputError(f"a bioimage.io package takes no option {min(options)!r}")
        try:
            return _net(package, converting).graph
        except PlanerError:
            raise
        except KeyError as error:
            raise ModelError(f"its description lacks the field {error}") from error
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ModelError(f"a field of its description has the wrong form: {error}") from error


def _net(package: Package, converting: bool) -> Net:
    inputs, outputs = (tensors(package.description, side) for side in ("inputs", "outputs"))
    net = _bare_net(package, inputs, converting)
    graph = net.graph
    if (len(graph.inputs), len(graph.results)) != (len(inputs), len(outputs)):
        raise ModelError(
            f"it describes {len(inputs)} input(s) and {len(outputs)} output(s), and its weights "
            f"have {len(graph.inputs)} and {len(graph.results)}"
        )
    made = recipe(package.description, inputs, outputs, graph.inputs[0].shape)
    if converting:  # test outputs are made without padding the halo
        planer_tools.set_recipe(net, made | {"sizing": made.get("sizing", {}) | {"halo": None}})
        _check(net, package, inputs, outputs)
    planer_tools.set_recipe(net, made)
    return net


def _bare_net(package: Package, inputs: list[Tensor], converting: bool) -> Net:
    """From the ONNX weights. A conversion that cannot use those takes the TorchScript ones."""
    weights = {name: entry for name, entry in package.description["weights"].items() if entry}
    may_use_script = converting and "torchscript" in weights
    if "onnx" in weights:
        try:
            if external := weights["onnx"].get("external_data"):
                package.file(external)
            path = package.file(weights["onnx"])
            return read_net(path if path.suffix.lower() == ".onnx" else path.read_bytes())
        except (MissingFileError, UnsupportedError):
            if not may_use_script:
                raise
    if may_use_script:
        example = tuple(x.astype(np.float32) for x in _test_arrays(package, inputs))
        converting = require("planer_torch", "a TorchScript model", "planer-torch")
        net: Net = converting.torch2planer(package.file(weights["torchscript"]), None, example)
        return net
    if "torchscript" in weights:
        raise UnsupportedError(
            "its TorchScript weights can run code: open it with `planer convert`"
        )
    raise UnsupportedError(
        f"its weights are {', '.join(weights) or 'absent'}: add ONNX or TorchScript weights"
    )


def _test_arrays(package: Package, described: list[Tensor]) -> list[Array]:
    if not all(tensor.test_file for tensor in described):
        raise MissingFileError("the description names no test tensors")
    return [np.load(package.file(tensor.test_file), allow_pickle=False) for tensor in described]


def _tolerances(package: Package, output: Tensor) -> list[float]:
    settings = (package.description.get("config") or {}).get("bioimageio") or {}
    stated = (
        entry
        for entry in settings.get("reproducibility_tolerance") or ()
        if output.name in (entry.get("output_ids") or [output.name])
        and {"onnx", "torchscript"} & set(entry.get("weights_formats") or ["onnx"])
    )
    chosen = {**_TOLERANCES, **next(stated, {})}
    return [float(chosen[key]) for key in _TOLERANCES]


def _check(net: Net, package: Package, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    """The net and its recipe must turn the test inputs into the test outputs."""
    try:
        given, expected = _test_arrays(package, inputs), _test_arrays(package, outputs)
    except MissingFileError as error:
        warnings.warn(f"the conversion was not checked: {error}", stacklevel=1)
        return
    results = leaves(planer_tools.predict(net, *given), np.ndarray)
    for tensor, ours, theirs in zip(outputs, results, expected, strict=True):
        problem = f"{tensor.name} is not the package's test output"
        if ours.shape != theirs.shape:
            raise ConversionError(f"{problem}: its shape is {ours.shape}, and not {theirs.shape}")
        ours, theirs = ours.astype(float), theirs.astype(float)
        relative, absolute, per_million = _tolerances(package, tensor)
        wrong = ~np.isclose(ours, theirs, relative, absolute, equal_nan=True)
        if wrong.mean() * 1e6 > per_million:
            raise ConversionError(
                f"{problem}: {wrong.mean():.2%} of its values differ, by up to "
                f"{np.abs(ours - theirs).max():.3g}. The description may not fit the weights"
            )
