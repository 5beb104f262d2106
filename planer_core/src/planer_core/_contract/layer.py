"""The Layer ABC: what a plugin author subclasses."""

from __future__ import annotations

import copy
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import numpy as np

from planer_core._contract.arrays import Array, Backend, forget_device_copies, owner, unshared
from planer_core._contract.errors import LayerError, UnsupportedError, describe
from planer_core._contract.pickling import PickledByPublicName, public_package
from planer_core._contract.shapes import Footprint, Shape
from planer_core._contract.sizes import Size
from planer_core._contract.trees import contains, leaves, map_leaves, named_leaves
from planer_core._contract.weights import checked_weight, from_values, frozen, stored_size

_L = TypeVar("_L", bound="Layer")
_HOLDERS = Size, PickledByPublicName  # `isinstance` is slow for Layer itself, as for any ABC
LAST_EDIT = [object()]
"""Holds a new object after each edit of a layer in a net, so that few calls look at theirs."""


class _Declaration:
    def __init__(self, zeros: Array) -> None:
        self.zeros = zeros


def parameter(*shape: int | Sequence[int], dtype: Any = "float32") -> Array:
    """Declare a weight in a layer's constructor: `self.gain = parameter(channels)`.

    The attribute is a read-only array, zero until it is loaded or assigned. Weights load and save
    in the order in which they were declared.
    """
    # A broadcast costs no memory, so a file's sizes can be checked before anything is allocated.
    sizes: Any = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
    if not all(isinstance(size, (int, np.integer)) and size >= 0 for size in sizes):
        raise LayerError(f"a weight's sizes must be whole numbers, and are {tuple(sizes)}")
    return _Declaration(np.broadcast_to(np.zeros((), dtype), tuple(map(int, sizes))))


class Recorder:  # no ABC, since each call asks `isinstance` of each input
    """A proxy for an array, which notes the layers applied to it."""

    def _record(self, layer: Layer, inputs: Sequence[Any]) -> Any:
        raise NotImplementedError


class Layer(PickledByPublicName, ABC):
    """One step of a net. Only `forward` is required, and `super().__init__()` is not.

    A layer never changes its input, keeps no state between calls, and takes its array library
    from `namespace(x)`.

    The base class does three things unasked. It records the constructor's arguments and the values
    that `load` took, so that the layer can be saved. It checks an array that is assigned to a
    declared weight. It counts assignments, so that nets plan again after an edit.
    """

    name: str = "layer"
    """The kind within its plugin's namespace. Defaults to the class name in lower case."""
    family: str = "other"
    """Layers of one family share a colour in drawings."""
    reads_shapes_only: ClassVar[bool] = False
    """True if `forward` looks at nothing but its input's shape, and returns a NumPy array."""
    is_random: bool = False
    """True if results differ from call to call, so that they never become constants."""
    unpacks_weights: bool = False
    """True if its result for constants is made when a net is planned, so that files stay small."""
    result_count: int | None = 1
    """How many arrays `forward` returns, or None if that depends on the input."""

    symbolic_sizes: ClassVar[bool] = False
    """True if `output_shape` takes symbolic sizes, and `footprint` holds for the batch axis too.
    It is never inherited."""
    size_arguments: ClassVar[tuple[str, ...]] = ()
    """With `symbolic_sizes`, the constructor's arguments that may hold such sizes."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _parameters: tuple[str, ...] = ()
    _consumed: Array = None  # the slice that a layer's own `load` last took
    _revision = 0  # counts edits, so that nets know when to plan again

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        cls.symbolic_sizes = vars(cls).get("symbolic_sizes", False)
        for name in "output_shape", "footprint", "inlined", "reads_shapes_only":
            is_inherited = name not in vars(cls) and getattr(cls, name) is not getattr(Layer, name)
            if is_inherited and _describes_another_forward(cls, name):
                setattr(cls, name, getattr(Layer, name))
        if cls.load is not Layer.load and not hasattr(cls.load, "_keeps_its_slice"):
            cls.load = _keeping_its_slice(cls.load)  # type: ignore[method-assign]

    def __new__(cls: type[_L], /, *args: Any, **kwargs: Any) -> _L:
        layer = super().__new__(cls)
        vars(layer)["_arguments"] = args, kwargs
        return layer

    def __init__(self) -> None:
        pass

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self)
        if isinstance(value, _Declaration):
            state["_parameters"] = tuple(dict.fromkeys((*self._parameters, name)))
            value = value.zeros
        elif name in self._parameters:
            value = checked_weight(value, state[name], f"{type(self).__name__}.{name}")
        if isinstance(value, np.ndarray) or not name.startswith("_"):
            state["_revision"] = self._revision + 1
            if "_is_in_net" in state:
                LAST_EDIT[0] = object()
        super().__setattr__(name, value)

    def __copy__(self: _L) -> _L:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        cls = type(self)
        return _lasting_state(cls, vars(self)) if _is_rebuilt(cls) else vars(self).copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        cls = type(self)
        if _is_rebuilt(cls):
            # A subclass's constructor may need what this process lacks: then its state must do.
            with suppress(Exception):
                args, kwargs = self._arguments = state["_arguments"]
                if isinstance(named := Layer.para(self), dict):
                    args, kwargs = (), cls.upgrade_arguments(named)
                cls.__init__(self, *args, **kwargs)
                state = {**_lasting_state(cls, state), "_arguments": (args, kwargs)}
        vars(self).update(state)
        for name in self._parameters:
            if isinstance(weight := vars(self)[name], np.ndarray):
                weight.flags.writeable = False

    @abstractmethod
    def forward(self, x: Any) -> Any:
        """Compute the result: an array, or a tuple of them. Several inputs come as a list."""

    def backward(self, gradient: Any = None) -> Any:
        raise UnsupportedError("Planer does inference only: train the model in PyTorch")

    def load(self, buf: Array) -> int:
        """Take this layer's weights from the front of a flat vector; return how many values."""
        counts = [stored_size(getattr(self, name)) for name in self._parameters]
        if sum(counts) > len(buf):
            raise LayerError(f"it needs {sum(counts)} weights, and only {len(buf)} are left")
        start = 0
        for name, count in zip(self._parameters, counts, strict=True):
            setattr(self, name, from_values(buf[start : start + count], getattr(self, name)))
            start += count
        return start

    def para(self) -> Any:
        """The arguments that rebuild this layer: a dict, or a tuple where they have no names."""
        args, kwargs = self._arguments
        signature = constructor_signature(type(self))
        named: dict[str, Any] = {}
        for name, given in signature.bind(self, *args, **kwargs).arguments.items():
            slot = signature.parameters[name]
            if given is self:
                continue
            if slot.kind in (slot.VAR_POSITIONAL, slot.POSITIONAL_ONLY):
                if kwargs:
                    raise LayerError(
                        f"{type(self).__name__} was given both unnamed and keyword arguments: "
                        "name them all in its constructor, or write para()"
                    )
                return args
            if slot.kind is slot.VAR_KEYWORD:
                named.update(given)
            elif type(given) is not type(slot.default) or (given == slot.default) is not True:
                named[name] = given
        return named

    @classmethod
    def upgrade_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Named arguments from an older file or pickle, as the constructor takes them today."""
        return arguments

    def output_shape(self, *shapes: Shape) -> Shape | list[Shape] | None:
        """The result's shape for these input shapes (a list for several), or None if unknown."""
        return None

    def flops(self, *shapes: Shape) -> int | None:
        """Floating-point operations for these input shapes, or None if unknown."""
        return None

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        """What an output reads along input `axis` (negative), or None if it cannot be tiled."""
        return None

    def inlined(self, *constants: Array | None) -> Any:
        """A `Graph` of the same inputs and results to plan in this layer's place, or None.

        It gets the contents of each input that the net's input shapes decide, and None for others.
        """
        return None

    def infer(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """With `symbolic_sizes`: set each output `Value`'s type, and shapes that types decide."""

    def computed_sizes(self, *arrays: Array) -> Any:
        """With `symbolic_sizes`: `forward` on object arrays of integers and sizes, or None."""
        return None

    def bound(self, binding: Any) -> Layer:
        """What a plan runs for a layer that holds symbolic sizes: a twin that holds integers."""
        return with_sizes(self, binding)

    def __call__(self, x: Any, *more: Any) -> Any:
        given = [x, *more] if more else x
        inputs = list(given) if isinstance(given, (list, tuple)) else [given]
        for item in inputs:
            if isinstance(item, Recorder):
                return item._record(self, inputs)
        try:
            with np.errstate(all="ignore"):
                result = apply(self, inputs, owner(inputs))
        except Exception as error:
            raise failure(self, "", [np.shape(item) for item in inputs], error) from error
        # The caller may write to the result, which must not reach the input.
        return map_leaves(result, np.ndarray, lambda y: unshared([y], inputs)[0])

    def __repr__(self) -> str:
        try:
            arguments = map_leaves(current_arguments(self), np.ndarray, _ArrayLabel)
        except LayerError:
            return f"{type(self).__name__}(...)"
        if isinstance(arguments, dict):
            shown = [f"{name}={value!r}" for name, value in arguments.items()]
        else:
            shown = [repr(value) for value in arguments or ()]
        return f"{type(self).__name__}({', '.join(shown)})"


def _describes_another_forward(cls: type[Layer], name: str) -> bool:
    """Whether the class inherits this attribute along with a `forward` that it overrides."""

    def is_concrete(forward: Any) -> bool:
        return forward is not None and not getattr(forward, "__isabstractmethod__", False)

    owner = next(base for base in cls.__mro__ if name in base.__dict__)
    heirs = (base for base in cls.__mro__ if owner in base.__mro__)
    forwards = (getattr(base, "forward", None) for base in heirs)
    return any(is_concrete(forward) and forward is not cls.forward for forward in forwards)


class _ArrayLabel:
    """Prints an array among a layer's arguments by its type and shape, without its values."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __repr__(self) -> str:
        return f"<array {self._array.dtype}{list(self._array.shape)}>"


def current_arguments(layer: Layer) -> Any:
    """Like `para()`, with the new value of each argument whose attribute was assigned since."""
    recorded = layer.para()
    if not isinstance(recorded, dict):
        return recorded
    parameters = constructor_signature(type(layer)).parameters
    given = {name: parameter.default for name, parameter in parameters.items()} | recorded
    changed = {
        name: held
        for name, held in vars(layer).items()
        if name in given and _is_plain(held) and repr(held) != repr(given[name])
    }
    if changed:  # the constructor itself may have changed it, as from 3 to (3, 3)
        with suppress(Exception):
            args, kwargs = layer._arguments
            fresh = vars(type(layer)(*args, **kwargs))
            return recorded | {k: v for k, v in changed.items() if repr(v) != repr(fresh.get(k))}
    return recorded


def _is_plain(tree: Any) -> bool:
    return all(isinstance(item, (int, float, str, np.generic)) for _, item in named_leaves(tree))


def _is_rebuilt(cls: type[Layer]) -> bool:
    """Whether the class, or a base that gives it attributes, is unpickled by its constructor."""
    return any(public_package(base) not in (None, "planer_core") for base in cls.__mro__)


def _lasting_state(cls: type[Layer], state: dict[str, Any]) -> dict[str, Any]:
    """Such a layer's attributes, without those that are its package's own business."""

    def lasts(name: str, held: Any) -> bool:
        if public_package(cls) and name.startswith("_"):
            return name in ("_arguments", "_parameters", "_consumed")
        # A subclass from elsewhere keeps its private attributes, except its base's helper objects.
        return not any(
            public_package(item) and not isinstance(item, (type, PickledByPublicName))
            for _, item in named_leaves(held)
        )

    return {name: held for name, held in state.items() if lasts(name, held)}


@functools.lru_cache(maxsize=1024)
def constructor_signature(cls: Any) -> inspect.Signature:
    return inspect.signature(cls.__init__)


def _keeping_its_slice(load: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(load)
    def keeping(self: Layer, buf: Array) -> int:
        buf = frozen(np.asarray(buf, np.float32).reshape(-1))
        count = load(self, buf)
        if not isinstance(count, (int, np.integer)) or not 0 <= count <= len(buf):
            raise LayerError(
                f"{type(self).__name__}.load must return how many of the {len(buf)} values left "
                f"it took, and returned {count!r}"
            )
        vars(self).update(_consumed=buf[:count], _revision=self._revision + 1)
        LAST_EDIT[0] = object()
        forget_device_copies(leaves(vars(self), np.ndarray))  # `load` may have written in place
        return int(count)

    vars(keeping)["_keeps_its_slice"] = True
    return keeping


def has_own_load(layer: Layer) -> bool:
    return type(layer).load is not Layer.load


def stored_weights(layer: Layer) -> list[Array]:
    """The arrays that a file holds for this layer, in order."""
    if has_own_load(layer):
        return [] if layer._consumed is None else [layer._consumed]
    return [vars(layer)[name] for name in layer._parameters]


def held_sizes(layer: Layer) -> list[Size]:
    """The symbolic sizes among the attributes of a layer, and of the layers that it holds."""
    return _sizes_in(vars(layer)) if layer.symbolic_sizes else []


def _sizes_in(tree: Any) -> list[Size]:
    held: list[Any] = [x for x in leaves(tree, _HOLDERS) if isinstance(x, (Size, Layer))]
    return [size for item in held for size in ([item] if type(item) is Size else held_sizes(item))]


def sized_attributes(layer: Layer) -> dict[str, Any]:
    """Those that hold symbolic sizes."""
    attributes = vars(layer).items() if layer.symbolic_sizes else ()
    return {name: held for name, held in attributes if _sizes_in(held)}


def with_sizes(layer: Layer, plain: Callable[[Size], Any], sized: Any = None) -> Layer:
    """The layer, or a twin with `plain(size)` in place of each size in its `sized` attributes."""
    if not (sized := sized or sized_attributes(layer)):
        return layer

    def change(item: Any) -> Any:
        if type(item) is Size:
            return plain(item)
        return with_sizes(item, plain) if isinstance(item, Layer) else item

    twin = layer.__copy__()
    vars(twin).update(map_leaves(sized, _HOLDERS, change))
    return twin


def on_device(layer: Layer, backend: Backend) -> Layer:
    """A twin of the layer whose arrays are the backend's. Each array moves only once."""

    def move(item: Any) -> Any:
        return on_device(item, backend) if isinstance(item, Layer) else backend._resident(item)

    twin = copy.copy(layer)
    for name in vars(layer):
        held = getattr(layer, name)  # which widens a narrow weight
        bookkeeping = name in ("_arguments", "_consumed")
        if not bookkeeping and contains(held, (np.ndarray, Layer)):
            vars(twin)[name] = map_leaves(held, (np.ndarray, Layer), move)
    return twin


def apply(layer: Layer, inputs: list[Array], backend: Backend | None) -> Any:
    """Run `forward` where the data is. Sizes, and all that follows from them, stay on the host."""
    if backend is not None and not layer.reads_shapes_only:
        layer, inputs = on_device(layer, backend), [backend._adopt(item) for item in inputs]
    return layer.forward(inputs[0] if len(inputs) == 1 else inputs)


def failure(layer: Layer, name: str, shapes: Sequence[Any], error: BaseException) -> LayerError:
    """The error for a layer that raised, naming it and its input shapes."""
    label = f"layer {name!r} ({layer.name})" if name else f"layer {type(layer).__name__}"
    shown = " and ".join(str(tuple(shape)) for shape in shapes if shape is not None)
    cause = describe(error)
    if isinstance(error, AttributeError) and isinstance(error.obj, list):
        cause = f"it takes one array, and was given a list ({cause})"
    wrapped = LayerError(f"{label} failed on input of shape {shown or '()'}: {cause}")
    # A net built by hand finds the layer's name from these.
    vars(wrapped).update(_site=(id(layer), shapes), _layer_name=name)
    return wrapped
