"""What the recorded graph took for granted: each such thing is checked at run time, or refused."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from planer_core import Node, UnsupportedError
from planer_torch._record.symbols import SYMBOLS, Axis, Call, Number, Tracked, examples, find, fix

if TYPE_CHECKING:
    from planer_torch._record.recorder import Recorder

BROKEN = "this input breaks a condition of the conversion"
_ADVICE = (
    "Only the path that the example took can be recorded. Keep such values as tensors (for a "
    "branch, use torch.where), or write a converter for the module's class."
)


@dataclass(frozen=True, eq=False)
class Check:
    """A condition. The net checks it in a `node`, or by the declared size of the axis it `fixes`.

    `branch` is the model's line, where the model may also work if the condition does not hold.
    """

    test: Number
    text: str
    branch: str
    node: Node | None
    fixes: Axis | None


class Conditions:
    """`notable` conditions come from the model's own code; the others from inside PyTorch."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._checked: set[Number] = set()
        self.checks: list[Check] = []
        self.all: list[str] = []
        self.notable: list[str] = []
        self.refusals: list[str] = []
        self.refuses_only_numbers = True  # as `x.item()` is, and a branch or an array is not

    def place(self) -> str:
        return f"module {self.recorder.where!r}" if self.recorder.where else "the top module"

    def require(
        self, condition: Any, text: str, notable: bool = True, pinned: bool = False
    ) -> None:
        """Make the net check a condition that holds for the example. One that is `pinned` is no
        branch: the graph itself is written for it."""
        if not examples(condition):
            raise UnsupportedError(f"the example itself breaks a condition of the model: {text}")
        if not isinstance(condition, Number) or condition in self._checked:
            return
        self._checked.add(condition)
        self.tell(text, notable)
        node, axis = None, self._fixed_input(condition)
        if axis is None:
            message = f"{BROKEN}: {text}"
            args = {"condition": condition.value, "message": message}
            node = Node("planer::require", args, (), self.recorder.where)
            self.recorder.append(node, lambda given: (), args)
        line = re.search(r"[\w.]+\.py:\d+( \(`.*`\))?", text)
        branch = (line[0] if line else text) if notable and not pinned else ""
        self.checks.append(Check(condition, text, branch, node, axis))

    def drop(self, checks: Collection[Check]) -> None:
        """Forget conditions that have proved needless. The caller leaves out their nodes."""
        self.checks = [check for check in self.checks if check not in checks]
        gone = {check.text for check in checks} - {check.text for check in self.checks}
        self.all = [text for text in self.all if text not in gone]
        self.notable = [text for text in self.notable if text not in gone]

    def tell(self, text: str, notable: bool = True) -> None:
        for listed in (self.all, self.notable) if notable else (self.all,):
            if text not in listed:
                listed.append(text)

    def _fixed_input(self, condition: Number) -> Axis | None:
        """Turn `size == 224` into part of the input's declared shape."""
        name, *operands = condition.origin
        sizes = list(find(operands, Number))
        if name != "eq" or len(sizes) != 1 or sizes[0].axis is None:
            return None
        axis: Axis = sizes[0].axis
        fix(axis)
        return axis if axis.fixed else None

    def branch(
        self, test: Any, site: str, notable: bool = True, asserts: bool = False, demand: str = ""
    ) -> bool:
        """The outcome of a test that decides what runs. An assertion may depend on the data.

        `demand` words the condition, where the line at `site` tests something other than `test`.
        """
        numbers = self.recorder.numbers
        test = numbers.cast(self.recorder.number(test), bool)
        if not isinstance(test, Number):
            return bool(test)
        demand = demand or f"be {'true' if test.example else 'false'}"
        text = f"the test at {site} must {demand}"
        if test.from_data and not asserts:
            self.refuse(site)
        elif test.example:
            self.require(test, text, notable, pinned=asserts)
        else:
            name, *operands = test.origin
            opposite = ("eq", *operands) if name == "ne" else ("logical_not", test)
            self.require(numbers.compute(*opposite), text, notable, pinned=asserts)
        return bool(test.example)

    def pin(self, symbol: Any, site: str = "", notable: bool = True) -> Any:
        """The example's value of something that the model needs in Python."""
        recorder, site = self.recorder, site or self.place()
        if not isinstance(symbol, SYMBOLS) or recorder.value(symbol).constant is not None:
            return examples(symbol)
        if symbol.from_data:
            self.refuse(site, is_number=isinstance(symbol, Number))
        elif isinstance(symbol, Number):
            what = symbol.axis.label if symbol.axis and symbol.axis.label else "a size"
            text = f"{what}, which became a Python number at {site}, must be {symbol.example}"
            self.require(
                recorder.numbers.compute("eq", symbol, symbol.example), text, notable, pinned=True
            )
        else:
            self.pin_shape(symbol, site, notable)
            aten, expected = torch.ops.aten, recorder.constant(symbol.example.clone())
            same = recorder.call(aten.all.default, recorder.call(aten.eq.Tensor, symbol, expected))
            text = f"the sizes that became Python numbers at {site} must be as in the example"
            self.require(recorder.number(same), text, notable, pinned=True)
        return symbol.example

    def pin_shape(self, tensor: Tracked, site: str, notable: bool = True) -> None:
        for size in self.recorder.shape(tensor):
            self.pin(size, site, notable)

    def python_result(self, call: Call, result: Any) -> Any:
        """The result of an op that gives something other than tensors."""
        for symbol in find(call.args, SYMBOLS):
            self.pin(symbol, f"{call.name} in {self.place()}")
        if any(True for _ in find(result, torch.Tensor)):
            raise UnsupportedError(f"{call.name} returns both tensors and other things")
        return result

    def refuse(self, site: str, is_number: bool = False) -> None:
        self.refuses_only_numbers &= is_number
        if site not in self.refusals:
            self.refusals.append(site)


def refusal(sites: list[str]) -> str:
    """Why a model that needs its data in Python at these places cannot be converted."""
    places = "".join(f"\n  {site}" for site in sites)
    return f"a value that depends on the input's data becomes a Python value at:{places}\n{_ADVICE}"
