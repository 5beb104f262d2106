"""Layers whose arguments or weights are computed by the net, such as a reshape to a run-time size.

Layer classes take plain arguments only. This wrapper builds one when the missing parts are known:
while planning if they follow from the input shapes, and otherwise on each call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planer_core._contract.arrays import Array, owner, to_host
from planer_core._contract.errors import LayerError
from planer_core._contract.layer import Layer, apply, constructor_signature
from planer_core._contract.pickling import PickledByPublicName, by_public_name
from planer_core._contract.trees import leaves, map_leaves

WEIGHTS = "$weights"


@dataclass(frozen=True)
class Slot(PickledByPublicName):
    """Stands for the node's input at this position."""

    position: int

    def __repr__(self) -> str:
        return f"<input {self.position}>"


class Deferred(Layer):
    """`cls(**arguments)`, where arguments hold slots. The inputs before the first slot are data.

    The entry `$weights` maps the names of declared weights to slots.
    """

    def __init__(self, cls: type[Layer], arguments: dict[str, Any]) -> None:
        self.cls, self.arguments = cls, arguments
        self.data_count = min(slot.position for slot in leaves(arguments, Slot))
        self.name, self.family, self.result_count = cls.name, cls.family, None
        self.is_random = cls.is_random

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return by_public_name(Deferred), (by_public_name(self.cls), self.arguments)

    def para(self) -> dict[str, Any]:
        return self.arguments

    def bind(self, inputs: Sequence[Array]) -> Layer:
        """The layer for these inputs, of which the data may be None."""
        arguments = dict(self.arguments)
        weights = arguments.pop(WEIGHTS, {})
        layer = self.cls(
            **map_leaves(arguments, Slot, lambda s: to_host(inputs[s.position]).tolist())
        )
        assign_weights(layer, {name: inputs[slot.position] for name, slot in weights.items()})
        return layer

    def forward(self, x: Any) -> Any:
        inputs = x if isinstance(x, list) else [x]
        return apply(self.bind(inputs), inputs[: self.data_count], owner(inputs))

    def __repr__(self) -> str:
        return self.cls.__name__ + super().__repr__().removeprefix(type(self).__name__)


def assign_weights(layer: Layer, weights: dict[str, Array]) -> None:
    for name, array in weights.items():
        if name not in layer._parameters:
            raise LayerError(f"{type(layer).__name__} declares no weight named {name!r}")
        if owner((array,)) is None or array.shape != getattr(layer, name).shape:
            setattr(layer, name, array)
        else:
            vars(layer)[name] = array  # already on its device


def layer_class(layer: Layer) -> type[Layer]:
    return layer.cls if isinstance(layer, Deferred) else type(layer)


def default_arguments(layer: Layer) -> dict[str, Any]:
    parameters = constructor_signature(layer_class(layer)).parameters
    return {name: parameter.default for name, parameter in parameters.items()}
