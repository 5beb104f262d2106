"""Watches a model while it is traced, for tensors whose contents the trace does not follow.

The tracer records what happens to tensors and sizes. Once one becomes a Python value, all that
follows from it is baked in. Each such read leaves a marker in the trace.
"""

from __future__ import annotations

import inspect
import math
import sys
import traceback
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from planer_core import leaves, map_leaves
from planer_torch._code import bytecode, messages
from planer_torch._code.authors import Ran, asker, only_passes_on, site_of
from planer_torch._compat import internals, torchscript
from planer_torch._compat.lookup import PYTORCH_FOLDER
from planer_torch._compat.torchscript import is_tracing, trace_graph, traced, untraced
from planer_torch._frontends.trace.size_keys import SizesAsKeys
from planer_torch._record.symbols import contains

# Their answers follow from neither the data nor the sizes, or do not change any result.
_DESCRIPTIONS = frozenset(
    {"dim", "ndim", "ndimension", "element_size", "itemsize", "requires_grad", "get_device"}
    | {"data_ptr", "output_nr", "retains_grad", "has_names", "__hash__"}
    | torchscript.PRIVATE_DESCRIPTIONS
)
_OF_SIZES = frozenset({"numel", "nelement", "stride", "storage_offset", "nbytes", "is_same_size"})
_OF_MEMORY = frozenset(
    {"untyped_storage", "storage", "__dlpack__", "__deepcopy__", "__reduce_ex__"}
)
_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor"})
_AUGMENTED = {
    **{f"{name}_": name for name in ("add", "sub", "mul", "div", "pow", "remainder")},
    **{f"__i{name}__": f"__{name}__" for name in ("floordiv", "mod", "truediv", "pow")},
    "__idiv__": "__truediv__",
    "floor_divide_": "floor_divide",
}
_TO_NUMBER = ("aten::Int", "aten::Float", "aten::ScalarImplicit")


class ValueRead(NamedTuple):
    """`kind` is bool, int, value or shape. `seen` is what Python got.

    `compared` is the operator, where Python asked while it compared containers item by item.
    `namespace` has the globals of the code that asked, where that may have been by a cast.
    """

    kind: str
    seen: Any
    site: str
    in_pytorch: bool
    asserts: bool
    compared: str
    namespace: dict[str, Any] | None


def mark(kind: str, number: int, *tensors: torch.Tensor) -> None:
    graph = trace_graph()
    node = graph.create(f"planer_trace::{kind}", [traced(tensor) for tensor in tensors], 0)
    graph.insertNode(node).i_("number", number)


class Watcher(TorchFunctionMode):
    def __init__(self, ran: Ran) -> None:
        super().__init__()
        self._ran = ran
        self.value_reads: list[ValueRead] = []
        self._entered: list[Any] = [None]
        self._sizes: set[int] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if not is_tracing():
            return func(*args, **kwargs)
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "") + "=" * (name == "__set__")
        if name in ("__format__", "__repr__", "__str__"):
            self._note_read("value", _detached_if_stray(args[0]), None)
            is_size = self.is_size(args[0])
            with untraced():
                return format(args[0].item(), *args[1:]) if is_size else func(*args, **kwargs)
        if name != "data=" and any(map(_is_stray_weight, leaves((args, kwargs), torch.Tensor))):
            with untraced():
                args, kwargs = map_leaves((args, kwargs), torch.Tensor, _detached_if_stray)
        if name == "data":
            return args[0].detach()  # the tracer loses sight of `x.data`
        if name == "data=":
            for tensor in args:
                self._note_read("value", _detached_if_stray(tensor), None)
        if name == "numel" and func is torch.numel:
            func = torch.Tensor.numel
        if name in _AUGMENTED and self.is_size(args[0]):
            # To the model a size is an int, so `n += 1` must leave its other names alone.
            func = getattr(torch.Tensor, _AUGMENTED[name])
        if name in _CONSTRUCTORS and (made := _construct(func, name, args, kwargs)) is not None:
            return made
        if func is torch.Tensor.split and len(args) > 1 and self.is_size(args[1]):
            func = torchscript.compiled_split()
        if name == "roll":  # PyTorch 2.9 does not take a lone traced size for a list of them
            args = tuple((n,) if i and self.is_size(n) else n for i, n in enumerate(args))
            kwargs = {key: (n,) if self.is_size(n) else n for key, n in kwargs.items()}
        if func is F.interpolate and func is not self._entered[-1]:
            return self._interpolate(types, inspect.signature(func).bind(*args, **kwargs).arguments)
        if name in _OF_MEMORY:
            self._note_read("value", args[0], None)
        elif inspect.isfunction(func) and func is not self._entered[-1]:
            return self._look_inside(func, types, args, kwargs)
        return self._watch(func, name, args, kwargs)

    def sizes_like_ints(self, keys: SizesAsKeys) -> Any:
        """A context in which a traced size can be rounded, and used as a key, as an int can."""

        def rounded(name: str, size: torch.Tensor) -> Any:
            if not self.is_size(size):
                return round(size.item()) if name == "round" else getattr(math, name)(size.item())
            whole = getattr(size, name)().long() if size.is_floating_point() else size
            self._sizes.add(traced(whole).unique())
            return whole

        def hashed(tensor: torch.Tensor) -> int:
            return keys.hash(tensor, sys._getframe(1)) if self.is_size(tensor) else id(tensor)

        names = ("floor", "ceil", "trunc", "round")
        methods: Any = {f"__{n}__": lambda size, name=n: rounded(name, size) for n in names}
        return torchscript.tensor_methods(__hash__=hashed, **methods)

    def _look_inside(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        self._entered.append(func)
        try:
            with self:
                return torchscript.redispatch(func, types, args, kwargs)
        finally:
            self._entered.pop()

    def _interpolate(self, types: Any, given: dict[str, Any]) -> Any:
        """When traced, this works out sizes in single precision, and takes no scale from sizes."""
        scales, x = given.get("scale_factor"), given["input"]
        if scales is None:
            return self._look_inside(F.interpolate, types, (), given)
        scales = scales if isinstance(scales, (list, tuple)) else [scales] * (x.dim() - 2)
        if given.get("recompute_scale_factor") or given.get("mode") == "area":
            size = [(x.size(2 + axis) * scale).long() for axis, scale in enumerate(scales)]
            given = {**given, "size": size, "scale_factor": None, "recompute_scale_factor": None}
            return self._look_inside(F.interpolate, types, (), given)
        with untraced():
            numbers = [float(scale) for scale in scales]
        before = [(scale, _uses(traced(scale))) for scale in leaves(scales, torch.Tensor)]
        result = self._look_inside(F.interpolate, types, (), {**given, "scale_factor": numbers})
        _rewire(result, "interpolate", (), {"scale_factors": scales})
        for scale, uses in before:
            if _uses(traced(scale)) == uses:
                self._note_read("value", scale, None)
        return result

    def is_size(self, item: Any) -> bool:
        if not is_tracing() or not torch.is_tensor(item):
            return False
        return item.dim() == 0 and not item.requires_grad and traced(item).unique() in self._sizes

    def ordinary(self, item: Any) -> Any:
        """A Python number of the type that a size has in an ordinary call."""
        if type(item) is not torch.Tensor or not self.is_size(item):
            return item
        return 0.0 if item.is_floating_point() else False if item.dtype == torch.bool else 0

    def _watch(self, func: Any, name: str, args: tuple[Any, ...], kwargs: Any) -> Any:
        tensors = list(leaves((args, kwargs), torch.Tensor))
        # The first operand, or the model of a new tensor's type, is not read as a number.
        first = args[:1] if args and torch.is_tensor(args[0]) else ()
        options = () if name in ("to", "type_as") else (args[len(first) :], kwargs)
        scalars = [tensor for tensor in leaves(options, torch.Tensor) if _is_scalar(tensor)]
        values = [traced(tensor) for tensor in scalars]
        before = [_uses(value) for value in values]
        of_sizes = bool(tensors) and all(map(self.is_size, tensors))
        result = func(*args, **kwargs)
        if contains(result, (bool, int, float, complex, np.ndarray)):
            self._became_python(name, tensors, result)
            return result
        made = list(leaves(result, torch.Tensor))
        if any(_is_untraced(tensor, tensors) for tensor in made):
            for tensor in tensors:
                self._note_read("value", tensor, None)
        if name in ("size", "shape", "numel", "nelement") or (of_sizes and name != "to"):
            self._sizes.update(traced(tensor).unique() for tensor in made)
        if name == "size" or (not made and name != "__setitem__"):
            return result

        def is_lost(position: int) -> bool:
            value = values[position]
            return _uses(value) - before[position] < sum(other is value for other in values)

        if made and any(map(is_lost, range(len(values)))):
            _rewire(made[0], name, args, kwargs)
        for position, tensor in enumerate(scalars):
            if is_lost(position):
                self._note_read("value", tensor, None)
        return result

    def _became_python(self, name: str, tensors: list[torch.Tensor], result: Any) -> None:
        describes = name.startswith("is_") and name not in ("is_nonzero", "is_same_size")
        if describes or name in _DESCRIPTIONS or name == "size":
            return
        kinds = {"__bool__": "bool", "is_nonzero": "bool", "__int__": "int", "__index__": "int"}
        kind = "shape" if name in _OF_SIZES else kinds.get(name, "value")
        for tensor in tensors:
            self._note_read(kind, tensor, result, cast=name.strip("_"))

    def _note_read(self, kind: str, tensor: torch.Tensor, seen: Any, cast: str = "") -> None:
        frame = asker()
        asserts = _through_an_assertion()
        if torchscript.only_validates(frame.f_code):
            return
        if not asserts and messages.is_only_shown(frame, self._ran):
            return
        site, in_pytorch = site_of(frame), frame.f_code.co_filename.startswith(PYTORCH_FOLDER)
        asserts = asserts or bytecode.is_asserted(frame)
        mark("value_read", len(self.value_reads), tensor)
        by_cast = cast in ("int", "float") and cast in frame.f_code.co_names and not in_pytorch
        compared = bytecode.comparison(frame) if kind == "bool" else ""
        namespace = frame.f_globals if by_cast else None
        self.value_reads.append(
            ValueRead(kind, seen, site, in_pytorch, asserts, compared, namespace)
        )


def _through_an_assertion() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(torchscript.is_assertion(f.f_code) for f in takewhile(only_passes_on, frames))


def _is_stray_weight(tensor: torch.Tensor) -> bool:
    """A parameter that the model uses but does not own. The tracer takes it only detached."""
    return isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad


def _detached_if_stray(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach() if _is_stray_weight(tensor) else tensor


def _is_scalar(tensor: torch.Tensor) -> bool:
    if tensor.dim() > 1:
        return False
    with untraced():
        return tensor.numel() == 1


def _is_untraced(result: torch.Tensor, operands: list[torch.Tensor]) -> bool:
    """Whether the tracer missed how a result was made, and so takes it for a constant."""
    is_new = not result.requires_grad and all(result is not operand for operand in operands)
    return bool(operands and is_new and traced(result).node().kind() == "prim::Constant")


def _uses(value: Any) -> int:
    """How many ops read a value. The tracer also leaves conversions that nothing reads."""
    users = [use.user for use in value.uses()]
    return sum(len(u.output().uses()) if u.kind() in _TO_NUMBER else 1 for u in users)


def _rewire(
    result: torch.Tensor, function: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """The tracer bakes in some arguments that are given as sizes. Put the sizes back."""
    node = traced(result).node()
    if node.kind() == "prim::ListUnpack":
        node = node.input().node()
    if "::" not in node.schema():
        return
    names = torchscript.argument_names(node.schema())
    order = names
    if node.kind() != f"aten::{function}":  # recorded as another op, with another order
        packet = getattr(torch.ops.aten, function, None)
        overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
        order = [
            argument.name for op in overloads[:1] for argument in internals.schema(op).arguments
        ]
    by_name = {**dict(zip(order, args, strict=False)), **kwargs}
    for position, name in enumerate(names):
        given = by_name.get(name)
        source = node.inputsAt(position).node()
        if source.kind() == "prim::ListConstruct":
            items = given if isinstance(given, (list, tuple)) else [given] * source.inputsSize()
            for index, item in enumerate(items if len(items) == source.inputsSize() else ()):
                _reconnect(source, index, item)
        else:
            _reconnect(node, position, given)


def _reconnect(node: Any, position: int, given: Any) -> None:
    old = node.inputsAt(position)
    if not (torch.is_tensor(given) and given.dim() == 0 and old.node().kind() == "prim::Constant"):
        return
    conversion = {"int": "aten::Int", "float": "aten::Float"}.get(str(old.type()))
    with untraced():
        same = conversion is not None and old.toIValue() == given.item()
    if same:
        new = trace_graph().create(conversion, [traced(given)], 1).insertBefore(node)
        node.replaceInput(position, new.output().setType(old.type()))


def _construct(func: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: Any) -> Any:
    """`torch.tensor([h, w])`, in a way that the tracer follows. None if the plain call will do."""
    data = args[name == "new_tensor"] if len(args) > (name == "new_tensor") else None
    if not contains(data, torch.Tensor):
        # A copy, or writes to the tensor would change the constant in the trace.
        return func(*args, **kwargs).clone() if name in ("tensor", "new_tensor") else None
    with untraced():
        like = func(*args, **kwargs)
        shape = tuple(like.shape)
    if isinstance(data, torch.Tensor):
        return data.to(like.dtype, copy=name in ("tensor", "new_tensor"))
    items = [
        item.reshape(()).to(like.dtype) if torch.is_tensor(item) else like.new_full((), item)
        for item in leaves(data, (torch.Tensor, int, float, np.generic))
    ]
    return torch.stack(items).reshape(shape)
