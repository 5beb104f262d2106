"""Refuses a model whose result depends on earlier calls, even if it takes many to show.

A model that changes what it holds is called twice. What the second call leaves as the first did
is a cache. What it changes again varies, and is made unknown for further calls, which take
each branch on it both ways. All these calls must compute the same from the input alone.
"""

from __future__ import annotations

import builtins
from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import numpy as np
import torch

from planer_core import leaves
from planer_torch._code.authors import noting_code
from planer_torch._errors import StateError
from planer_torch._model.borrow import gives_new_values
from planer_torch._model.holdings import Holdings, Slot, everything_restored
from planer_torch._model.source import Source
from planer_torch._state.flow import UNNAMED, Branch, Flow
from planer_torch._state.unknown import Unknown, length, unknown

_MOST_PATHS = 64
_COLLECTIONS = (tuple, list, deque, set, bytearray)


class _Seen(NamedTuple):
    """A slot, and a summary of its item that does not change with that item."""

    slot: Slot
    summary: Any


def refuse_state(source: Source) -> None:
    """Also notes in `source.ran` the code that the model runs."""
    with everything_restored(source.module):
        _Probe(source).run()


class _Probe:
    def __init__(self, source: Source) -> None:
        self._source, self._flow = source, Flow(source.ran)
        self._first: Any = None
        self._changed: list[str] = []

    def run(self) -> None:
        start = self._look()
        try:
            with noting_code(self._source.ran):
                self._first = self._flow.digest(self._call())
        except StateError:
            raise
        except Exception as failure:
            # If the model fails unwatched too, capturing meets that failure and explains it.
            if not self._source.failure() and (changed := _differing(start, now := self._look())):
                self._note(now, changed)
                self._refuse(cause=failure)
            return
        once = self._look()
        drawn = {key for key, seen in once.items() if gives_new_values(seen.slot.item)}
        changed = _differing(start, once) | drawn
        if not changed:
            return
        self._note(once, changed)
        with noting_code(self._source.ran):
            self._compare()
        twice = self._look()
        varying = _differing(once, twice) | drawn
        if self._flow.reads_data:  # another input would have left other numbers
            varying |= {key for key in changed & twice.keys() if _is_number(twice[key].slot.item)}
        while varying:
            self._note(twice, varying)
            further = self._explore(twice, varying)
            varying = varying | further if further else set()

    def _note(self, seen: dict[Any, _Seen], keys: set[Any]) -> None:
        """Name the tensors that hold state, and keep the slots' names for a message."""
        slots = [each.slot for key, each in seen.items() if key in keys]
        self._changed = list(dict.fromkeys(slot.name for slot in slots))
        for slot in slots:
            for tensor in leaves(_as_tree(slot.item), torch.Tensor):
                if self._flow.follows_input(tensor):
                    self._flow.mark(tensor, slot.name)

    def _explore(self, base: dict[Any, _Seen], varying: set[Any]) -> set[Any]:
        """Try each path that varying slots can choose. Returns any more that these change."""
        paths: list[frozenset[Branch]] = [frozenset()]
        for turned in paths:
            with everything_restored(self._source.module):
                for key in varying:
                    self._hide(base[key].slot)
                with mock.patch.object(builtins, "len", length):
                    self._compare(turned)
                    met = self._flow.branches
                    further = (_differing(base, self._look()) & base.keys()) - varying
                    if turned:
                        self._compare()  # what that path left behind
            if further:
                return further
            paths += [path for branch in met if (path := turned | {branch}) not in paths]
            if len(paths) > _MOST_PATHS:
                self._refuse()
        return set()

    def _hide(self, slot: Slot) -> None:
        if isinstance(slot.item, torch.Tensor):
            self._flow.mark(slot.item, slot.name)
        else:
            slot.put(unknown(slot.item, slot.name, self._flow))

    def _call(self, turned: Collection[Branch] = ()) -> Any:
        inputs = [tensor.clone() for tensor in self._source.inputs]
        self._flow.begin(inputs, turned)
        with torch.random.fork_rng([]), self._flow:
            return self._source.call(inputs)

    def _compare(self, turned: Collection[Branch] = ()) -> None:
        """Call the model again. It must compute what it did the first time."""
        try:
            result = self._call(turned)
        except Exception as failure:
            self._refuse(self._flow.lost, failure)
        if name := self._flow.lost or self._flow.state_in(result):
            self._refuse(name)
        if self._flow.digest(result) != self._first:
            self._refuse()

    def _refuse(self, name: str = "", cause: Exception | None = None) -> NoReturn:
        raise StateError.naming(self._changed if name in ("", UNNAMED) else [name]) from cause

    def _look(self) -> dict[Any, _Seen]:
        slots = Holdings(self._source.module).slots()
        return {key: _Seen(slot, self._summary(slot.item)) for key, slot in slots.items()}

    def _summary(self, item: Any) -> Any:
        """Tensors that follow from the input count as equal, since the flow knows their age."""
        kind = type(item)
        if issubclass(kind, torch.Tensor):
            if self._flow.follows_input(item):
                return "input"
            is_unknown = self._flow.state_in(item) not in ("", UNNAMED)
            return object() if is_unknown else self._flow.digest(item)
        if issubclass(kind, (np.ndarray, np.generic, int, float, str)):
            return self._flow.digest(item)
        if issubclass(kind, _COLLECTIONS):
            return [self._summary(part) for part in item]
        return id(item), issubclass(kind, dict) and list(map(self._summary, dict.keys(item)))


def _differing(before: dict[Any, _Seen], after: dict[Any, _Seen]) -> set[Any]:
    return {k for k in after if k not in before or before[k].summary != after[k].summary}


def _as_tree(item: Any) -> Any:
    return list(item) if type(item) is deque else item


def _is_number(item: Any) -> bool:
    return type(item) is not Unknown and any(
        True for _ in leaves(_as_tree(item), (int, float, np.generic, np.ndarray))
    )
