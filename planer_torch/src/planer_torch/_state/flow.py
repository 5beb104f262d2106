"""Follows the input and the model's state through PyTorch's ops, over several calls.

A tensor that follows from the input gets a digest of the ops that made it. So two calls are
compared by what they compute, and not by their results on one sample.
"""

from __future__ import annotations

import re
import weakref
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from planer_core import leaves, map_leaves
from planer_torch._code import bytecode, messages
from planer_torch._code.authors import Ran, asker
from planer_torch._model.holdings import has_plain_memory
from planer_torch._state.unknown import Unknown, name_of, unknown, value_of

# A branch: its place in the code, and the place that called that code.
Branch: TypeAlias = tuple[CodeType, int, CodeType, int]
_MOST_TURNS = 100  # a loop that is made to go the other way must still end
_CASTS = ("__int__", "__float__", "__index__", "__array__")
_READS_DATA = (*_CASTS, "item", "tolist", "numpy")
_NEEDS_PLAIN = (*_CASTS, "__len__", "__format__", "__repr__")  # Python takes no proxy from these
_TAKES_SECOND_AS_MODEL = ("to", "type_as", "expand_as", "view_as", "reshape_as")
# With this argument set, a norm only updates its running statistics.
_NORMS_BY_INPUT = {"batch_norm": "training", "instance_norm": "use_input_stats"}
_OVERWRITES = ("copy_", "fill_", "zero_", "__setitem__")
_AUGMENTED = re.compile("__i(add|sub|mul|div|floordiv|mod|pow|and|or|xor)__")
UNNAMED = "a tensor that it keeps"


@dataclass
class _Memory:
    """`digest` says how the contents follow from the input of call number `call`, if they do.

    `state` names the state that they follow from. `writes` are the parts that this call replaced,
    with None for any other write, and `stale` those that still hold what an earlier call wrote.
    """

    digest: int | None = None
    call: int = 0
    state: str = ""
    writes: set[Any] = field(default_factory=set)
    stale: set[Any] = field(default_factory=set)


class Flow(TorchFunctionMode):
    """After a call, `lost` names state that may have gone anywhere, and `branches` are those that
    state decided. `reads_data` says that the model took Python numbers from its input."""

    def __init__(self, ran: Ran) -> None:
        super().__init__()
        self._ran, self._call = ran, 0
        self._memories: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()
        self._turned: Collection[Branch] = ()
        self.lost, self.reads_data = "", False
        self.branches: Counter[Branch] = Counter()

    def begin(self, inputs: Sequence[torch.Tensor], turned: Collection[Branch] = ()) -> None:
        """Start a call, in which the `turned` branches go the other way."""
        self._call, self._turned, self.branches = self._call + 1, turned, Counter()
        for memory in self._memories.values():
            if memory.digest is not None or memory.state:
                memory.state, memory.stale = memory.state or UNNAMED, memory.writes or {None}
            memory.writes = set()
        for position, tensor in enumerate(inputs):
            self._memories[_storage(tensor)] = _Memory(position, self._call)

    def decide(self, outcome: bool) -> bool:
        frame = asker()
        if bytecode.is_asserted(frame) or messages.guards_only_messages(frame, or_raises=True):
            return outcome
        caller = frame.f_back or frame
        branch = frame.f_code, frame.f_lasti, caller.f_code, caller.f_lasti
        self.branches[branch] += 1
        return outcome != (branch in self._turned and self.branches[branch] <= _MOST_TURNS)

    def lose(self, name: str) -> None:
        if not self.lost and not messages.is_only_shown(asker(), self._ran):
            self.lost = name

    def taint(self, tensor: torch.Tensor, name: str) -> None:
        memory = self._memory(tensor)
        memory.state, memory.stale = name, {None}

    def mark(self, tensor: torch.Tensor, name: str) -> None:
        """Between calls: what the last call wrote to this tensor is the state of this name."""
        self._memory(tensor).state = name

    def follows_input(self, tensor: torch.Tensor) -> bool:
        return self._memory(tensor).digest is not None

    def state_in(self, tree: Any) -> str:
        """The name of some state on which anything in a tree depends, if there is any."""
        items = leaves(tree, (torch.Tensor, Unknown))
        names = (name_of(i) if type(i) is Unknown else self._memory(i).state for i in items)
        return next(filter(None, names), "")

    def digest(self, item: Any) -> Any:
        """Equal for values that were computed in the same way, or are equal constants."""
        if isinstance(item, torch.Tensor):
            if (known := self._memory(item).digest) is None:
                return _checksum(item)
            return known, _layout(item)
        if isinstance(item, np.ndarray):
            return item.shape, zlib.crc32(item.tobytes())
        if isinstance(item, (tuple, list, dict)):
            return tuple(map(self.digest, item.items() if isinstance(item, dict) else item))
        if isinstance(item, slice):
            return self.digest((item.start, item.stop, item.step))
        is_plain = isinstance(item, (int, float, complex, str, np.generic, torch.dtype))
        return repr(item) if is_plain else type(item)

    def _memory(self, tensor: torch.Tensor) -> _Memory:
        return self._memories.setdefault(_storage(tensor), _Memory())

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        operands = _operands(name, args, kwargs)
        state = self.state_in(operands)
        if list(leaves((args, kwargs), Unknown)):
            args, kwargs, operands = map_leaves((args, kwargs, operands), Unknown, value_of)
        targets = _targets(name, args, kwargs)
        tensors = list(leaves((args, kwargs), torch.Tensor))
        live = any(map(self.follows_input, [*leaves(operands, torch.Tensor), *targets]))
        digest = hash((name, self.digest(operands))) if live and name != "__get__" else None
        result = func(*args, **kwargs)
        for target in targets:
            self._written(target, name, args, digest, state)
        given = {_storage(tensor) for tensor in tensors}
        made = list(leaves(result, torch.Tensor))
        for position, tensor in enumerate(made):
            if _storage(tensor) not in given:
                own = None if digest is None else hash((digest, position))
                self._memories[_storage(tensor)] = _Memory(own, self._call, state)
            elif state and not self.state_in(tensor):  # state chose which part of it this is
                self.taint(tensor, state)
        self.reads_data |= live and name in _READS_DATA
        return result if made or not state else self._in_python(name, result, state)

    def _in_python(self, name: str, result: Any, state: str) -> Any:
        if name in ("__bool__", "__contains__"):
            return self.decide(result)
        if name in _NEEDS_PLAIN:
            self.lose(state)
            return result
        is_property = name == "__get__" and type(result) is not torch.Size
        describes = is_property or name in ("dim", "__hash__")
        is_number = isinstance(result, (int, float, list, tuple, np.ndarray))
        return unknown(result, state, self) if is_number and not describes else result

    def _written(
        self, target: torch.Tensor, name: str, args: Any, digest: int | None, state: str
    ) -> None:
        memory, part = self._memory(target), None
        if name in _OVERWRITES and not state:
            part = _layout(target), self.digest(args[1]) if name == "__setitem__" else None
            written = target[args[1]] if name == "__setitem__" else target
            whole = _storage(target)
            if _storage(written) is whole and written.nbytes == whole.nbytes():
                memory.digest, memory.stale = None, set()
            memory.stale.discard(part)
            memory.state = memory.state if memory.stale else ""
        elif state:
            self.taint(target, state)
        if digest is not None:
            earlier = memory.digest if memory.call == self._call else None
            memory.digest, memory.call = hash((earlier, digest, part)), self._call
        memory.writes.add(part)


def _operands(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arguments whose contents reach an op's result."""
    kwargs = {key: given for key, given in kwargs.items() if key != "out"}
    if name in _OVERWRITES or name.startswith("new_") or name.endswith("_like"):
        return args[1:], kwargs
    if name in _NORMS_BY_INPUT and kwargs.get(_NORMS_BY_INPUT[name]):
        return args[0], [kwargs.get(key) for key in ("weight", "bias", "eps")]
    if name in _TAKES_SECOND_AS_MODEL and len(args) > 1 and torch.is_tensor(args[1]):
        return args[0], args[1].shape if "_as" in name else (), args[1].dtype, kwargs
    return args, kwargs


def _targets(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    by_name = name.endswith("_") and not name.endswith("__")
    in_place = by_name or name in _OVERWRITES or _AUGMENTED.match(name) or kwargs.get("inplace")
    return list(leaves(args[:1] if in_place else kwargs.get("out"), torch.Tensor))


def _storage(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage() if has_plain_memory(tensor) else type(tensor)


def _layout(tensor: torch.Tensor) -> Any:
    strided = has_plain_memory(tensor)
    return tensor.dtype, tensor.shape, strided and (tensor.stride(), tensor.storage_offset())


def _checksum(tensor: torch.Tensor) -> Any:
    """Equal for tensors with the same contents."""
    if not has_plain_memory(tensor):
        return tensor.dtype
    flat = tensor.data.cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    contents = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
    return tensor.dtype, tensor.shape, zlib.crc32(contents)  # type: ignore[arg-type]
