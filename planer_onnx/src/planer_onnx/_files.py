"""Reads an ONNX file and its tensors, and checks that they are whole and in its own folder."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper, numpy_helper

from planer_core import Array, FileError, MissingFileError, ModelError
from planer_onnx._limits import Budget
from planer_onnx._types import NARROW, type_name

_LARGEST_FILE = 1 << 31


def load_model(source: Path | bytes) -> tuple[onnx.ModelProto, int]:
    """The model in a file or in memory, without its external data; and its size in bytes."""
    if isinstance(source, Path) and source.stat().st_size > _LARGEST_FILE:
        raise ModelError("it is larger than ONNX's limit of 2 GiB: save it with external data")
    content = source if isinstance(source, bytes) else source.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise ModelError("it is a Git LFS pointer, not an ONNX model: run `git lfs pull`")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if "alloc" in str(error).lower():  # protobuf has one error class for every cause
            raise MemoryError("parsing the file") from error
        raise ModelError("it is truncated, or is not an ONNX model") from error
    # Protobuf has no signature or end mark: many foreign and cut files parse, as partial models.
    for part, present in (("graph outputs", model.graph.output), ("opset", model.opset_import)):
        if not present:
            raise ModelError(f"it is truncated, or is not an ONNX model: it has no {part}")
    return model, len(content)


def tensor_array(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, model_path: Path | None, budget: Budget
) -> Array:
    """A tensor's contents, read-only. External data must be in or below the model's folder."""
    if isinstance(tensor, onnx.SparseTensorProto):
        return _densified(tensor, model_path, budget)
    if any(size < 0 for size in tensor.dims):
        raise ModelError(f"tensor {tensor.name!r} has a negative size")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        content = _external_bytes(tensor, model_path, budget)
        tensor = onnx.TensorProto(
            name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=content
        )
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"tensor {tensor.name!r} is damaged: {error}") from error
    budget.spend(size=array.nbytes)
    array.flags.writeable = False
    return array


def _densified(sparse: onnx.SparseTensorProto, model_path: Path | None, budget: Budget) -> Array:
    values, indices = (
        tensor_array(part, model_path, budget) for part in (sparse.values, sparse.indices)
    )
    budget.spend(size=abs(math.prod(sparse.dims)) * values.itemsize)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        places: Any = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
        dense.reshape(-1)[places] = values
    except (ValueError, IndexError) as error:
        raise ModelError(f"sparse tensor {sparse.values.name!r} is damaged: {error}") from error
    return dense


def _stored_size(tensor: onnx.TensorProto) -> int:
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        raise ModelError(f"tensor {tensor.name!r} is damaged: its type is {tensor.data_type}")
    whole = 8 * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    bits, *_ = NARROW.get(type_name(tensor.data_type), (whole,))
    return int(math.prod(tensor.dims) * bits + 7) // 8


def _external_bytes(tensor: onnx.TensorProto, model_path: Path | None, budget: Budget) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    label = f"tensor {tensor.name!r} keeps its data in {location!r}"
    if model_path is None:
        raise ModelError(f"{label}: open the model by its path, or name its data's folder")
    folder = model_path.parent
    try:
        path: Path = (folder / location).resolve()
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
    except (ValueError, OSError, RuntimeError) as error:
        raise ModelError(f"{label}, at a place that is not valid: {error}") from error
    # In a download cache, the model and its data are both links into one folder of blobs.
    is_beside = path.is_relative_to(folder.resolve()) or (
        ".." not in Path(location).parts and path.parent == model_path.resolve().parent
    )
    if Path(location).is_absolute() or not is_beside:
        raise ModelError(f"{label}, which leads outside the model's own folder")
    if not path.is_file():
        raise MissingFileError(f"{label}, and {path} is not a file: keep it beside the model")
    try:
        status = path.stat()
        budget.add_file((status.st_dev, status.st_ino or path), status.st_size)
        available = status.st_size - offset
        if offset < 0 or available < max(length, 0):
            raise ModelError(f"{label}, which is truncated")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length if length > 0 else min(_stored_size(tensor), available))
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
