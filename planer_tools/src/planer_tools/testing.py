"""The test kit for plugin authors. It needs no test framework: a failure is an AssertionError."""

from __future__ import annotations

import copy
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from planer_core import (
    Array,
    Graph,
    Layer,
    Net,
    Node,
    Value,
    leaves,
    read_net,
    register_plugin,
    use_backend,
)
from planer_core.testing import isolated_registry
from planer_core.tools import LAYERS, apply, describe, has_own_load, registry, replaced_registry
from planer_tools._images.checking import check_format
from planer_tools._use_checks import check_source, check_task

__all__ = ["check_format", "check_layer", "check_source", "check_task", "isolated_registry"]

_TOLERANCE = 1e-4
_INTERRUPTIONS = 60
_SPARE_WEIGHTS = 1 << 16
_Arrays = list[Array]


def check_layer(layer: Layer, *inputs: Any, expected: Any = None) -> None:
    """Raise AssertionError unless the layer keeps the contract on these inputs.

    An input is an array, or a shape that stands for seeded float32 noise. `expected` is the right
    result, if known; without it, weights that were never set are filled with noise, on a copy.
    """
    if not isinstance(layer, Layer):
        raise AssertionError(f"check_layer takes an instance of a Layer, and got {layer!r}")
    if len(inputs) == 1 and isinstance(inputs[0], list):  # as `forward` takes several
        inputs = tuple(inputs[0])
    random = np.random.default_rng(0)
    arrays = [
        random.standard_normal(item, np.float32) if isinstance(item, tuple) else np.array(item)
        for item in inputs
    ]
    with use_backend(np), _rule(layer, "must load weights"):
        layer = layer if expected is not None else _with_weights(layer, random)
    with use_backend(np):
        trial = _Trial(layer, arrays)
        trial.check_types(expected)
        trial.check_layouts()
        trial.check_state()
        trial.check_threads()
        trial.check_declarations()
        trial.check_saving()


class _Trial:
    """A layer, its inputs, and the results that every other way of running it must give."""

    def __init__(self, layer: Layer, inputs: _Arrays) -> None:
        self.layer, self.inputs = layer, inputs
        # Other values of the same kind. Indices, sizes and masks stay as they are.
        self.others = [np.array(x * 0.75, x.dtype) if x.dtype.kind == "f" else x for x in inputs]
        given = _copies(inputs)
        with _rule(layer, "must run on these inputs"):
            self.results = _copies(self.run(given))
        with _rule(layer, "must leave its input alone"):
            _require(all(map(_identical, given, inputs)), "the input changed")

    def run(self, inputs: _Arrays) -> _Arrays:
        with np.errstate(all="ignore"):
            return _listed(apply(self.layer, inputs, None))

    def check_types(self, expected: Any) -> None:
        if expected is not None:
            with _rule(self.layer, "must give the expected result"):
                _compare(self.results, _listed(expected))
        elif all(x.dtype == np.float32 for x in self.inputs if x.dtype.kind == "f"):
            with _rule(self.layer, "must keep float32 (or pass expected= of another type)"):
                for y in self.results:
                    _require(y.dtype.kind != "f" or y.dtype == np.float32, f"it gave {y.dtype}")

    def check_layouts(self) -> None:
        for layout, arrange in _LAYOUTS.items():
            with _rule(self.layer, f"must take {layout} arrays"):
                given = [arrange(x) for x in _copies(self.inputs)]
                _compare(self.run(given), self.results)
                _require(all(map(_identical, given, self.inputs)), "the input changed")

    def check_state(self) -> None:
        with _rule(self.layer, "must keep no state between calls"):
            held = self.run(_copies(self.inputs))
            _compare(held, self.results)
            before = _state(self.layer)
            self.run(_copies(self.others))
            changed = [name for name, now in _state(self.layer).items() if before.get(name) != now]
            _require(not changed, f"a call changed its attribute {', '.join(changed)}")
            _compare(held, self.results, "a later call overwrote an earlier result")

    def check_threads(self) -> None:
        """Run a whole second call between any two lines of the first, so that races always show."""
        if sys.platform == "emscripten":  # Pyodide has no threads
            return
        package = type(self.layer).forward.__module__.partition(".")[0]
        rivals: list[Future[_Arrays]] = []

        def interrupt(frame: FrameType, event: str, _: Any) -> Any:
            if frame.f_globals.get("__name__", "").partition(".")[0] != package:
                return None
            if event == "line" and len(rivals) < _INTERRUPTIONS and all(r.done() for r in rivals):
                rivals.append(second.submit(self.run, _copies(self.others)))
                wait(rivals[-1:], timeout=0.5)  # it may be waiting for a lock that we hold
            return interrupt

        def interrupted_call() -> _Arrays:
            sys.settrace(interrupt)
            return self.run(_copies(self.inputs))

        with _rule(self.layer, "must be safe in threads"):
            alone = _copies(self.run(_copies(self.others)))
            with ThreadPoolExecutor(1) as second, ThreadPoolExecutor(1) as first:
                _compare(first.submit(interrupted_call).result(), self.results)
            for rival in rivals:
                _compare(rival.result(), alone)

    def check_declarations(self) -> None:
        shapes = [x.shape for x in self.inputs]
        with _rule(self.layer, "must give its true output_shape"):
            claimed = self.layer.output_shape(*shapes)
            if claimed is not None:
                listed = [tuple(s) for s in (claimed if isinstance(claimed, list) else [claimed])]
                actual = [y.shape for y in self.results]
                _require(listed == actual, f"it says {listed}, and forward gives {actual}")
        with _rule(self.layer, "must give its true result_count"):
            declared, given = self.layer.result_count, len(self.results)
            _require(declared in (None, 1, given), f"it says {declared}, and forward gives {given}")
        with _rule(self.layer, "must give its flops as a whole number"):
            count = self.layer.flops(*shapes)
            _require(count is None or (count == int(count) and count >= 0), f"it gave {count!r}")
        with _rule(self.layer, "must give its true footprint"):
            for position, x in enumerate(self.inputs):
                for axis in range(2 - x.ndim, 0) if x.dtype.kind == "f" else ():
                    self.check_footprint(position, axis)

    def check_footprint(self, position: int, axis: int) -> None:
        """Change one plane of an input: only the outputs that claim to read it may change."""
        size = self.inputs[position].shape[axis]
        footprint = self.layer.footprint(axis, *(x.shape for x in self.inputs))
        if footprint is None or size < 2:
            return
        for place in {size // 2, size // 2 - 1}:
            given = _copies(self.inputs)
            plane = np.moveaxis(given[position], axis, 0)[place : place + 1]
            plane += 1 + 2 * np.abs(given[position]).max(initial=0)
            for new, old in zip(self.run(given), self.results, strict=True):
                if new.shape != old.shape or old.ndim < -(footprint.axis or axis):
                    continue
                moved = _differing(new, old)
                for index in np.unique(np.nonzero(moved)[footprint.axis or axis]).tolist():
                    centre = math.floor(index * footprint.step)
                    low, high = centre - footprint.before, centre + footprint.after
                    _require(
                        low <= place <= high or low < 0 or high >= size,  # borders may mirror
                        f"on axis {axis}, output {index} reads input {place}, outside {footprint}",
                    )

    def check_saving(self) -> None:
        inputs = [Value(f"x{i}", dtype=x.dtype) for i, x in enumerate(self.inputs)]
        outputs = tuple(Value() for _ in self.results)
        nodes = [Node.of(self.layer, inputs, outputs, "layer")]
        graph = Graph(inputs, nodes, outputs or tuple(inputs))
        wanted = self.results or self.inputs
        with (
            replaced_registry(registry().plugins),
            tempfile.TemporaryDirectory() as folder,
            _rule(self.layer, "must survive save and load"),
        ):
            if registry().provider(type(self.layer)) is None:
                register_plugin("under_test", [type(self.layer)], group=LAYERS)
            Net.from_graph(graph).save(Path(folder, "layer"))
            _compare(_listed(read_net(Path(folder, "layer"))(*self.inputs)), wanted)


@contextmanager
def _rule(layer: Layer, rule: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, AssertionError) else describe(error)
        raise AssertionError(f"{type(layer).__name__} {rule}: {cause}") from error


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def _with_weights(layer: Layer, random: np.random.Generator) -> Layer:
    """Zero weights hide most faults. The noise is positive, since a weight may be a variance."""
    if has_own_load(layer):
        if layer._consumed is None:
            layer = copy.deepcopy(layer)
            count = _SPARE_WEIGHTS + sum(x.size for x in leaves(vars(layer), np.ndarray))
            layer.load(random.uniform(0.5, 1.5, count).astype(np.float32))
        return layer
    layer = copy.copy(layer)
    for name in layer._parameters:
        weight = getattr(layer, name)
        if weight.dtype.kind == "f" and not weight.any():
            setattr(layer, name, random.uniform(0.5, 1.5, weight.shape))
    return layer


def _read_only(x: Array) -> Array:
    x.flags.writeable = False
    return x


def _channels_last(x: Array) -> Array:
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 2 else x.copy("F")


_LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "read-only": _read_only,
    "channels-last": _channels_last,
    "non-contiguous": lambda x: np.stack([x, np.zeros_like(x)], -1)[..., 0],
    "negative-stride": lambda x: np.flip(np.flip(x).copy()) if x.ndim else x,
}


def _copies(arrays: _Arrays) -> _Arrays:
    return [array.copy() for array in arrays]


def _listed(result: Any) -> _Arrays:
    items = result if isinstance(result, (tuple, list)) else () if result is None else (result,)
    return [np.asarray(item) for item in items]


def _identical(first: Array, second: Array) -> bool:
    return bool(first.shape == second.shape and first.tobytes() == second.tobytes())


def _differing(ours: Array, right: Array) -> Array:
    if right.dtype.kind != "f":
        return ours != right
    scale = max(np.abs(y[np.isfinite(y)]).max(initial=0) for y in (ours, right))
    tolerance = max(_TOLERANCE, 2 * float(np.finfo(right.dtype).eps))
    return ~np.isclose(ours, right, rtol=0, atol=tolerance * float(scale), equal_nan=True)


def _compare(results: _Arrays, wanted: _Arrays, complaint: str = "the result differs") -> None:
    _require(len(results) == len(wanted), f"it gave {len(results)} arrays, not {len(wanted)}")
    for ours, right in zip(results, wanted, strict=True):
        _require(ours.shape == right.shape, f"it gave shape {ours.shape}, not {right.shape}")
        _require(ours.dtype == right.dtype, f"it gave {ours.dtype}, not {right.dtype}")
        wrong = _differing(ours, right)
        _require(not wrong.any(), f"{complaint} in {wrong.sum()} of {wrong.size} values")


def _state(layer: Layer) -> dict[str, Any]:
    """What the layer and its class hold, in a form that can be compared with `==`."""
    held = {**vars(type(layer)), **vars(layer)}
    return {name: _frozen(item) for name, item in held.items() if not name.startswith("__")}


def _frozen(item: Any) -> Any:
    if isinstance(item, (np.ndarray, np.generic)):
        return item.shape, item.tobytes()
    if isinstance(item, Layer):
        return _state(item)
    if isinstance(item, dict):
        return {key: _frozen(each) for key, each in item.items()}
    if isinstance(item, (list, tuple)):
        return [_frozen(each) for each in item]
    return repr(item) if isinstance(item, (float, set)) else item
