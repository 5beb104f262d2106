"""`OrtValue` and `IOBinding`, which are thin wrappers here, since all memory is the host's."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, InputError, UnsupportedError
from planer_tools.onnxruntime._description import as_dtype, type_code, type_name


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(f"a session's values are on the device 'cpu', not {device_type!r}")


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    dtype = as_dtype(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """An array. It shares the memory of the one that it was made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_host(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, as_dtype(element_type)), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The same memory, read as another type of the same width."""
        dtype = as_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InputError(f"{data.dtype} cannot be read as {dtype}, which has another width")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str | None:
        return type_name(self._array.dtype)

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def element_type(self) -> int:
        return type_code(self._array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return int(self._array.nbytes)

    def has_value(self) -> bool:
        return self._array is not None

    def is_tensor(self) -> bool:
        return not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._array, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Array | OrtValue) -> None:
        new, own = np.asarray(data), self._array
        if (new.shape, new.dtype) != (own.shape, own.dtype):
            raise InputError(
                f"a value of {own.dtype} {own.shape} cannot hold {new.dtype} {new.shape}"
            )
        own[...] = new


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. A bound output's memory receives the result."""

    def __init__(self, session: Any) -> None:
        self._inputs: dict[str, Array | OrtValue] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_host(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        given = OrtValue(_array_at(buffer_ptr, element_type, shape)) if buffer_ptr else None
        self._targets[name] = given

    def _receive(self, results: Sequence[Array]) -> None:
        self._results = []
        for target, result in zip(self._targets.values(), results, strict=True):
            if target is not None:
                target.update_inplace(result)
            self._results.append(target or OrtValue(result))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """The host's memory needs no waiting."""

    synchronize_outputs = synchronize_inputs
