"""What a recording assumes. The net checks each assumption, or else the conversion fails."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from planer_core import Node, UnsupportedError, leaves
from planer_torch._record.log import Step
from planer_torch._record.numbers import Numbers
from planer_torch._record.symbols import (
    Axis,
    Number,
    examples,
    fix,
)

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
    """Conditions from the model's own code are `reported`; those from inside PyTorch are not.

    `refusals` are the places where the model needs its data in Python, which no net can check.
    """

    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers
        self._checked: set[Number] = set()
        self.checks: list[Check] = []
        self.all: list[str] = []
        self.reported: list[str] = []
        self.refusals: list[str] = []
        self.refuses_only_numbers = True  # as `x.item()` is, and a branch or an array is not

    def require(
        self, condition: Any, text: str, reported: bool = True, pinned: bool = False
    ) -> None:
        """Make the net check a condition that holds for the example. One that is `pinned` is no
        branch: the graph itself is written for it."""
        if not examples(condition):
            raise UnsupportedError(f"the example itself breaks a condition of the model: {text}")
        if not isinstance(condition, Number) or condition in self._checked:
            return
        self._checked.add(condition)
        self.tell(text, reported)
        node, axis = None, self._fixed_input(condition)
        if axis is None:
            args = {"condition": condition.value, "message": f"{BROKEN}: {text}"}
            node = self.numbers.log.add("planer::require", Step(lambda given: (), args), ())
        line = re.search(r"[\w.]+\.py:\d+( \(`.*`\))?", text)
        branch = (line[0] if line else text) if reported and not pinned else ""
        self.checks.append(Check(condition, text, branch, node, axis))

    def drop(self, checks: Collection[Check]) -> None:
        """Forget conditions that have proved needless. The caller leaves out their nodes."""
        self.checks = [check for check in self.checks if check not in checks]
        gone = {check.text for check in checks} - {check.text for check in self.checks}
        self.all = [text for text in self.all if text not in gone]
        self.reported = [text for text in self.reported if text not in gone]

    def tell(self, text: str, reported: bool = True) -> None:
        for listed in (self.all, self.reported) if reported else (self.all,):
            if text not in listed:
                listed.append(text)

    def _fixed_input(self, condition: Number) -> Axis | None:
        """Turn `size == 224` into part of the input's declared shape."""
        name, *operands = condition.origin
        sizes = list(leaves(operands, Number))
        if name != "eq" or len(sizes) != 1 or sizes[0].axis is None:
            return None
        axis: Axis = sizes[0].axis
        fix(axis)
        return axis if axis.fixed else None

    def branch(
        self, test: Any, site: str, reported: bool = True, asserts: bool = False, demand: str = ""
    ) -> bool:
        """The outcome of a number that decides what runs. An assertion may depend on the data.

        `demand` words the condition, where the line at `site` tests something other than `test`.
        """
        test = self.numbers.cast(test, bool)
        if not isinstance(test, Number):
            return bool(test)
        demand = demand or f"be {'true' if test.example else 'false'}"
        text = f"the test at {site} must {demand}"
        if test.from_data and not asserts:
            self.refuse(site)
        elif test.example:
            self.require(test, text, reported, pinned=asserts)
        else:
            name, *operands = test.origin
            opposite = ("eq", *operands) if name == "ne" else ("logical_not", test)
            self.require(self.numbers.compute(*opposite), text, reported, pinned=asserts)
        return bool(test.example)

    def pin(self, number: Number, site: str, reported: bool) -> None:
        """Require that a number which the model needs in Python has the example's value."""
        if number.from_data:
            self.refuse(site, is_number=True)
            return
        what = number.axis.label if number.axis and number.axis.label else "a size"
        text = f"{what}, which became a Python number at {site}, must be {number.example}"
        self.require(
            self.numbers.compute("eq", number, number.example), text, reported, pinned=True
        )

    def refuse(self, site: str, is_number: bool = False) -> None:
        self.refuses_only_numbers &= is_number
        if site not in self.refusals:
            self.refusals.append(site)


def refusal(sites: list[str]) -> str:
    """Why a model that needs its data in Python at these places cannot be converted."""
    places = "".join(f"\n  {site}" for site in sites)
    return f"a value that depends on the input's data becomes a Python value at:{places}\n{_ADVICE}"
