"""Everything that a model holds and its `forward` could change, and the way to change it back."""

from __future__ import annotations

import functools
import io
import operator
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from planer_torch._code.authors import MACHINERY, is_models_own

_ABSENT = object()
_PLAIN = (type(None), bool, int, float, complex, str, bytes, ModuleType, io.IOBase, np.generic)
# Objects of these packages keep their own books, often from other threads.
_CLOSED = MACHINERY | {"numpy", "logging", "threading", "multiprocessing", "concurrent", "asyncio"}
_CLOSED |= {"weakref", "typing", "abc", "tqdm", "loguru"}
_FOR_TRAINING = (torch.utils.data.Dataset, torch.utils.data.DataLoader, torch.optim.Optimizer)
_TABLES_OF_A_MODULE = ("_modules", "_parameters", "_buffers")


class _Table:
    """A dict, or only these names in one."""

    def __init__(self, owner: Any, names: list[str] | None = None) -> None:
        self.owner, self._names = owner, names

    def items(self) -> list[tuple[Any, Any]]:
        if self._names is not None:
            return [(name, self._get(name)) for name in self._names]
        kind: Any = OrderedDict if isinstance(self.owner, OrderedDict) else dict
        return list(kind.items(self.owner))

    def _get(self, name: str) -> Any:
        return self.owner.get(name, _ABSENT)

    def put(self, key: Any, item: Any) -> None:
        if item is _ABSENT:
            self.owner.pop(key, None)
        else:
            self.owner[key] = item

    def refill(self, items: list[tuple[Any, Any]]) -> None:
        if self._names is None:
            self.owner.clear()
        for key, item in items:
            self.put(key, item)


class _Attributes(_Table):
    """Attributes that are in no dict that can be written: of a class, a closure or `__slots__`."""

    def _get(self, name: str) -> Any:
        if isinstance(self.owner, type):
            return vars(self.owner).get(name, _ABSENT)
        try:
            return object.__getattribute__(self.owner, name)
        except (AttributeError, ValueError):
            return _ABSENT

    def put(self, key: Any, item: Any) -> None:
        kind: Any = type if isinstance(self.owner, type) else object
        if item is not _ABSENT:
            kind.__setattr__(self.owner, key, item)
        elif self._get(key) is not _ABSENT:
            kind.__delattr__(self.owner, key)


class Slot(NamedTuple):
    """An attribute, a variable or an entry of a dict, with the item that it held."""

    name: str
    table: _Table
    key: Any
    item: Any

    def put(self, item: Any) -> None:
        self.table.put(self.key, item)


class Holdings:
    """What can be reached from a model, as it is now.

    That takes in its attributes at any depth, and, of its own code, the attributes of classes and
    the variables that functions name. What is inside tensors is left to the caller.
    """

    def __init__(self, model: nn.Module) -> None:
        self.tensors: list[torch.Tensor] = []
        self._tables: list[tuple[str, _Table, list[tuple[Any, Any]]]] = []
        self._collections: list[tuple[Any, Any]] = []
        self._waiting: deque[tuple[str, Any]] = deque([("", model)])
        seen: dict[int, Any] = {}
        while self._waiting:
            name, item = self._waiting.popleft()
            if not issubclass(type(item), _PLAIN) and id(item) not in seen:
                seen[id(item)] = item
                self._enter(name, item)

    def slots(self) -> dict[tuple[int, Any], Slot]:
        """Each slot, under a key that is the same in the model's later holdings."""
        return {
            (id(table.owner), key): Slot(_joined(name, key), table, key, item)
            for name, table, items in self._tables
            for key, item in items
        }

    def restore(self) -> None:
        for _, table, items in self._tables:
            if not _identical(
                *([x for pair in each for x in pair] for each in (items, table.items()))
            ):
                table.refill(items)
        for holder, contents in self._collections:
            if isinstance(holder, np.ndarray):
                if holder.tobytes() != contents.tobytes():
                    holder[...] = contents
            elif not _identical(holder, contents):
                holder.clear()
                (holder.update if isinstance(holder, set) else holder.extend)(contents)

    def _enter(self, name: str, item: Any) -> None:
        kind = type(item)
        if issubclass(kind, torch.Tensor):
            self.tensors += [item] * has_plain_memory(item)
        elif issubclass(kind, np.ndarray):
            if item.flags.writeable and not isinstance(item, np.memmap):
                self._collections.append((item, item.copy()))
        elif issubclass(kind, dict):
            self._add(name, _Table(item))
        elif issubclass(kind, (list, deque, set, bytearray, tuple)):
            self._collections += [] if isinstance(item, tuple) else [(item, list(item))]
            self._waiting += [(name, part) for part in item]
        elif kind is CellType:
            self._add(name, _Attributes(item, ["cell_contents"]))
        elif kind is FunctionType:
            self._enter_function(item)
        elif issubclass(kind, (MethodType, staticmethod, classmethod, property, functools.partial)):
            parts = ("__self__", "__func__", "fget", "func", "args", "keywords")
            self._waiting += [(name, getattr(item, part, None)) for part in parts]
        elif issubclass(kind, type):
            self._enter_class(item)
        else:
            self._enter_object(name, item)

    def _add(self, name: str, table: _Table) -> None:
        self._tables.append((name, table, items := table.items()))
        self._waiting += [(_joined(name, key), item) for key, item in items]

    def _enter_object(self, name: str, item: Any) -> None:
        kind, own = type(item), {}
        with suppress(AttributeError):
            own = object.__getattribute__(item, "__dict__")
        if not issubclass(kind, nn.Module):
            is_shared = any(isinstance(part, threading.Thread) for part in own.values())
            if is_shared or _package(kind) in _CLOSED or issubclass(kind, _FOR_TRAINING):
                return
        self._waiting += [(name, own), (kind.__name__, kind)]
        declared = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
        if slots := [k for d in declared for k in d if isinstance(d[k], MemberDescriptorType)]:
            self._add(name, _Attributes(item, slots))

    def _enter_class(self, kind: type) -> None:
        functions = [item for item in vars(kind).values() if isinstance(item, FunctionType)]
        if any(is_models_own(f.__globals__) for f in functions) or is_models_own(_module_of(kind)):
            self._add(kind.__name__, _Attributes(kind, list(vars(kind))))
            self._waiting += [(base.__name__, base) for base in kind.__bases__]

    def _enter_function(self, function: FunctionType) -> None:
        name, code = function.__name__, function.__code__
        self._waiting.append((name, vars(function).get("__wrapped__")))
        if is_models_own(function.__globals__) and _package(function) != "numpy":
            self._waiting += zip(code.co_freevars, function.__closure__ or (), strict=True)
            held = function.__defaults__, function.__kwdefaults__, vars(function)
            self._waiting += [(name, part) for part in held]
            names = [used for used in _names(code) if used in function.__globals__]
            self._add("", _Table(function.__globals__, [n for n in names if n[:2] != "__"]))


def has_plain_memory(tensor: torch.Tensor) -> bool:
    special = tensor.is_meta or tensor.is_nested or tensor.is_quantized
    return tensor.layout == torch.strided and not special


def _package(item: Any) -> str:
    return str(item.__module__).partition(".")[0]


def _module_of(kind: type) -> dict[str, Any]:
    module = None if _package(kind) in _CLOSED else sys.modules.get(kind.__module__)
    return vars(module or sys)


def _names(code: CodeType) -> set[str]:
    inner = [_names(item) for item in code.co_consts if isinstance(item, CodeType)]
    return set(code.co_names).union(*inner)


def _joined(name: str, key: Any) -> str:
    if type(key) is not str or key in (*_TABLES_OF_A_MODULE, "cell_contents"):
        return name
    return f"{name}.{key}" if name else key


def _identical(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one, other))


@contextmanager
def attributes_restored(model: nn.Module) -> Iterator[Holdings]:
    """Undo what happens to the model's holdings, apart from writes to its tensors."""
    holdings = Holdings(model)
    try:
        yield holdings
    finally:
        holdings.restore()


@contextmanager
def everything_restored(model: nn.Module) -> Iterator[None]:
    """Also undo writes to tensors, which takes a copy of each."""
    with attributes_restored(model) as holdings:
        saved = [(tensor, tensor.data, tensor.data.clone()) for tensor in holdings.tensors]
        try:
            yield
        finally:
            with torch.inference_mode():
                for tensor, data, contents in saved:
                    if not data.equal(contents):
                        data.copy_(contents)
                    if not tensor.is_set_to(data):
                        tensor.data = data
