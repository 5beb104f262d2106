"""The steps of a recording, in order. Tensors, numbers and conditions all write to this log."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from planer_core import Node, Value, map_leaves
from planer_torch._errors import module_label
from planer_torch._record.symbols import Size


class Step(NamedTuple):
    """How PyTorch computes a node: a function of its arguments by name, and those arguments."""

    function: Callable[[dict[str, Any]], Any]
    args: dict[str, Any]

    def run(self, contents: Callable[[Value], Any]) -> Any:
        """`contents` gives the tensor or number for each value among the arguments."""
        return self.function(map_leaves(self.args, Value, contents))


class Log:
    """`where` is the path of the module that is running. `sizes` has an entry for each tensor.

    `pointwise` and `random` hold the results of such ops.
    """

    def __init__(self) -> None:
        self.where = ""
        self.steps: dict[Node, Step] = {}
        self.sizes: dict[Value, tuple[Size, ...]] = {}
        self.pointwise: set[Value] = set()
        self.random: set[Value] = set()

    @property
    def place(self) -> str:
        return module_label(self.where)

    def add(self, op: str, step: Step, outputs: tuple[Value, ...], **defaults: Any) -> Node:
        """Add a node that has the step's own arguments."""
        node = Node(op, step.args, outputs, self.where, defaults)
        self.steps[node] = step
        return node
