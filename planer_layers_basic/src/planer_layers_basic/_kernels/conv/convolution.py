"""Runs a float32 convolution on NumPy: settles its kernel for a shape, and packs its weights."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.choice import choose
from planer_layers_basic._kernels.conv.kernel import Kernel, Operands
from planer_layers_basic._kernels.conv.winograd import Shared
from planer_layers_basic._kernels.ops.epilogue import WITH_OPERAND, Step
from planer_layers_basic._kernels.runtime.geometry import Geometry
from planer_layers_basic._kernels.runtime.schedule import Operation, Schedule
from planer_layers_basic._kernels.runtime.tape import Program, Task
from planer_layers_basic._support import settings as _settings


class Weights(NamedTuple):
    """A layer's read-only arrays. `norm` is a BatchNorm's weight, bias, mean and variance."""

    weight: Array
    bias: Array | None
    norm: Sequence[Array] = ()
    eps: float = 0.0

    @property
    def identity(self) -> tuple[Any, ...]:
        return id(self.weight), id(self.bias), *map(id, self.norm), self.eps

    def scale_and_shift(self, filters: int) -> tuple[Array, Array]:
        scale = np.ones(filters)
        shift = np.zeros(filters) if self.bias is None else self.bias.astype(float)
        if self.norm:
            gain, offset, mean, variance = (array.astype(float) for array in self.norm)
            scale = gain / np.sqrt(variance + self.eps)
            shift = (shift - mean) * scale + offset
        return scale.astype(np.float32), shift.astype(np.float32)


@dataclass
class _Packed:
    source: Weights  # held, so that its arrays' ids stay theirs
    arrays: list[Array]


class _Recipe:
    """A kernel with its recording. Operands are parts, residuals, out, its memory, then weights."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        parts = len(kernel.geometry.parts)
        inputs = parts + sum(step.kind in WITH_OPERAND for step in kernel.steps)

        def build(arrays: list[Array]) -> list[list[Task]]:
            out, workspace, store, *packed = arrays[inputs:]
            return kernel.stages(
                Operands(arrays[:parts], packed, out, arrays[parts:inputs], workspace, store)
            )

        self.program = Program(build)


# Shared between plans and layers, and gone with the last plan that uses them.
_recipes: weakref.WeakValueDictionary[Any, _Recipe] = weakref.WeakValueDictionary()
_packings: weakref.WeakValueDictionary[Any, _Packed] = weakref.WeakValueDictionary()


class Prepared(Operation):
    """One convolution and the steps after it, for one geometry and the current settings.

    Its inputs are the parts to concatenate, and then the residuals.
    """

    def __init__(
        self,
        geometry: Geometry,
        form: str,
        weights: Weights,
        steps: tuple[Step, ...] = (),
        shared: Shared | None = None,
    ) -> None:
        key = geometry, form, steps, _settings.current, shared
        self._recipe = _recipes.get(key) or _recipes.setdefault(key, _Recipe(choose(*key)))
        kernel = self._recipe.kernel
        layout = weights.identity, kernel.layout, geometry.groups
        self._packed = _packings.get(layout) or _packings.setdefault(
            layout,
            _Packed(
                weights, kernel.pack(weights.weight, *weights.scale_and_shift(geometry.filters))
            ),
        )
        self.shape = (*geometry.outputs, geometry.filters)
        self.program, self.constants = self._recipe.program, self._packed.arrays
        self.workspace, self.starts_early = kernel.workspace, kernel.starts_early
        self.store, self.continues = kernel.store, kernel.continues


class Recent:
    """The last few preparations of a layer that is called directly. Copies start empty."""

    _KEPT = 4

    def __init__(self) -> None:
        self._prepared: dict[Any, Schedule] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, ()

    def get(self, geometry: Geometry, form: str, weights: Weights) -> Schedule:
        key = weights.identity, geometry, _settings.current
        prepared = self._prepared.get(key)
        if prepared is None:
            prepared = Schedule([(Prepared(geometry, form, weights), [0])], 1, [1])
            valid = [item for item in self._prepared.items() if item[0][0] == key[0]]
            self._prepared = dict([*valid[1 - self._KEPT :], (key, prepared)])
        return prepared
