"""What the recorded graph took for granted: each such thing is checked at run time, or refused."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from planer_core import Node, UnsupportedError
from planer_torch._symbols import SYMBOLS, Call, Number, Tracked, examples, find, fix

if TYPE_CHECKING:
    from planer_torch._recorder import Recorder

BROKEN = "this input breaks a condition of the conversion"
_ADVICE = (
    "Only the path that the example took can be recorded. Keep such values as tensors (for a "
    "branch, use torch.where), or write a converter for the module's class."
)


class Conditions:
    """`notable` conditions come from the model's own code; the others from inside PyTorch."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._checked: set[Number] = set()
        self.all: list[str] = []
        self.notable: list[str] = []
        self.refusals: list[str] = []
        self.refuses_only_numbers = True  # as `x.item()` is, and a branch or an array is not

    def place(self) -> str:
        return f"module {self._recorder.where!r}" if self._recorder.where else "the top module"

    def require(self, condition: Any, text: str, notable: bool = True) -> None:
        """Make the net check a condition that holds for the example."""
        if not examples(condition):
            raise UnsupportedError(f"the example itself breaks a condition of the model: {text}")
        if not isinstance(condition, Number) or condition in self._checked:
            return
        self._checked.add(condition)
        self.tell(text, notable)
        if not self._fixes_input(condition):
            message = f"{BROKEN}: {text}"
            args = {"condition": condition.value, "message": message}
            node = Node("planer::require", args, (), self._recorder.where)
            self._recorder.append(node, lambda given: (), args)

    def tell(self, text: str, notable: bool = True) -> None:
        for listed in (self.all, self.notable) if notable else (self.all,):
            if text not in listed:
                listed.append(text)

    def _fixes_input(self, condition: Number) -> bool:
        """Turn `size == 224` into part of the input's declared shape."""
        name, *operands = condition.origin
        sizes = list(find(operands, Number))
        if name != "eq" or len(sizes) != 1 or sizes[0].axis is None:
            return False
        fix(sizes[0].axis)
        return bool(sizes[0].axis.fixed)

    def branch(self, test: Any, site: str, notable: bool = True, asserts: bool = False) -> bool:
        """The outcome of a test that decides what runs. An assertion may depend on the data."""
        numbers = self._recorder.numbers
        test = numbers.cast(self._recorder.number(test), bool)
        if not isinstance(test, Number):
            return bool(test)
        if test.from_data and not asserts:
            self.refuse(site)
        elif test.example:
            self.require(test, f"the test at {site} must be true", notable)
        else:
            name, *operands = test.origin
            opposite = ("eq", *operands) if name == "ne" else ("logical_not", test)
            self.require(numbers.compute(*opposite), f"the test at {site} must be false", notable)
        return bool(test.example)

    def pin(self, symbol: Any, site: str = "", notable: bool = True) -> Any:
        """The example's value of something that the model needs in Python."""
        recorder, site = self._recorder, site or self.place()
        if not isinstance(symbol, SYMBOLS) or recorder.value(symbol).constant is not None:
            return examples(symbol)
        if symbol.from_data:
            self.refuse(site, is_number=isinstance(symbol, Number))
        elif isinstance(symbol, Number):
            what = symbol.axis.label if symbol.axis and symbol.axis.label else "a size"
            text = f"{what}, which became a Python number at {site}, must be {symbol.example}"
            self.require(recorder.numbers.compute("eq", symbol, symbol.example), text, notable)
        else:
            self.pin_shape(symbol, site, notable)
            aten, expected = torch.ops.aten, recorder.constant(symbol.example.clone())
            same = recorder.call(aten.all.default, recorder.call(aten.eq.Tensor, symbol, expected))
            text = f"the sizes that became Python numbers at {site} must be as in the example"
            self.require(recorder.number(same), text, notable)
        return symbol.example

    def pin_shape(self, tensor: Tracked, site: str, notable: bool = True) -> None:
        for size in self._recorder.shape(tensor):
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
