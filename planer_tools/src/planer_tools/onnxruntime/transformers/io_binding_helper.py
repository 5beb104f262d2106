"""Translates the names of types that a session's inputs and outputs have."""

from typing import Any

import numpy as np

from planer_core import InputError
from planer_core.tools import require
from planer_tools.onnxruntime._description import TYPE_CODES, type_code, type_name

_DTYPES = {type_name(name): np.dtype(name) for name in TYPE_CODES.values()}


def _dtype(ort_type: str) -> np.dtype[Any]:
    if ort_type not in _DTYPES:
        raise InputError(f"{ort_type} is not the type of a NumPy array")
    return _DTYPES[ort_type]


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> Any:
        return {each.name: each.type for each in ort_session.get_inputs()}[name]

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> Any:
        return {each.name: each.type for each in ort_session.get_outputs()}[name]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return bool if _dtype(ort_type).kind == "b" else _dtype(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(require("torch", "a type of PyTorch"), _dtype(ort_type).name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return type_code(_dtype(ort_type))

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        ports = *ort_session.get_inputs(), *ort_session.get_outputs()
        return {each.name: TypeHelper.ort_type_to_numpy_type(each.type) for each in ports}
