"""Compares the net with PyTorch: on the example, on other values, and at other sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from planer_core import ConversionError, Net, PlanerError, Shape
from planer_layers_basic.graphs import Lowered
from planer_torch._accuracy import HALF_STORAGE, INT8_STORAGE, difference, error, pairs
from planer_torch._model.source import Source
from planer_torch._record.conditions import BROKEN
from planer_torch._record.recorder import Recording
from planer_torch._verify.diagnose import explain
from planer_torch._verify.other_shapes import other_batch, other_sizes
from planer_torch._verify.replay import replay
from planer_torch._verify.rounding import Case, between_decisions

CONSTANT_REFERENCE = (
    "PyTorch's result is constant: it is the same for other input values, so comparing with it "
    "verifies nothing. Are the model's weights loaded?"
)


class Verifier:
    """Raises a ConversionError on a mismatch. `checks` and `notes` say what else it found."""

    def __init__(self, source: Source, recording: Recording, lowered: Lowered, limit: float):
        self._source, self._recording, self._lowered = source, recording, lowered
        self._limit, self._random = limit, torch.Generator().manual_seed(0)
        self._shapes = [tuple(tensor.shape) for tensor in source.inputs]
        self._refused: list[list[Shape]] = []
        self.checks: list[tuple[str, float]] = []
        self.notes: list[str] = []

    def check(self, net: Net) -> None:
        first = self._compare(net, "the example", self._source.inputs)
        if first is None:
            raise ConversionError("the model runs on the example once, but not again")
        second = self._try(net, "other values", self._shapes)
        if second is not None and error(second, first) <= self._limit:
            self.notes.append(CONSTANT_REFERENCE)
        free = [[n is None for n in value.shape or ()] for value in self._recording.graph.inputs]
        batch, sizes = other_batch(self._shapes, free), list(other_sizes(self._shapes, free))
        both = other_batch(sizes[0], free) if sizes and batch != self._shapes else None
        if both is None or self._try(net, "another batch and size", both) is None:
            self._refused.clear()
            if batch != self._shapes:
                self._try(net, "another batch", batch)
            refused = self._refused.copy()
            if any(self._try(net, "another size", shapes) is not None for shapes in sizes):
                self._refused = refused
        again = self._reference(self._source.inputs)
        if again is not None and error(again, first) > self._limit:
            raise ConversionError(
                f"after other inputs, the model gives another result on the example "
                f"({difference(again, first)}): a net keeps no state"
            )
        # What the declared input shapes rule out, leaving channels aside.
        every = [
            [len(shape) > 3 or axis == 0 for axis in range(len(shape))] for shape in self._shapes
        ]
        wider = [other_batch(self._shapes, every), *other_sizes(self._shapes, every)]
        self._note_refusal(
            [*self._refused[:2], *[s for s in wider if not _fit(s, self._shapes, free)][:3]]
        )

    def check_rounded(self, net: Net, stored: Callable[[Net], Net], kind: str) -> None:
        """Rounded weights may flip a decision. The share that flips is held to the limit, as are
        the values before the decision."""
        inputs = self._source.inputs
        ours, reference = net(*inputs), self._source.run(inputs)
        both = list(pairs(ours, reference))
        real = [(mine, theirs) for mine, theirs in both if theirs.dtype.kind in "fc"]
        if any(theirs.dtype.kind not in "fc" and error(mine, theirs) for mine, theirs in both):
            truth = replay(self._recording, inputs)
            case = Case(self._recording, self._lowered, inputs, reference, truth)
            result, before = between_decisions(case, stored)
            real += [*pairs(result, reference), *[(before[v], truth[v]) for v in before]]
        ours, reference = [pair[0] for pair in real], [pair[1] for pair in real]
        labels = [(mine, theirs) for mine, theirs in both if theirs.dtype.kind not in "fc"]
        flipped = max(
            (
                float((a != b).mean()) if a.shape == b.shape else 1.0
                for a, b in labels
                if error(a, b)
            ),
            default=0.0,
        )
        found = max(flipped, error(ours, reference))
        self.checks.append((f"the example, with {kind} weights", found))
        if found > (limit := INT8_STORAGE if kind == "int8" else HALF_STORAGE):
            how = f"{flipped:.1%} of its labels" if flipped > limit else difference(ours, reference)
            raise ConversionError(
                f"with {kind} weights the net differs from PyTorch ({how}), and the limit is "
                f"{limit:.0e}: convert without {kind}"
            )

    def _try(self, net: Net, what: str, shapes: Sequence[Shape]) -> Any:
        return self._compare(net, what, self._inputs(shapes))

    def _compare(self, net: Net, what: str, inputs: list[torch.Tensor]) -> Any:
        """PyTorch's result, which the net matched. None if either does not take these inputs."""
        ours: Any
        try:
            ours = net(*inputs)
        except PlanerError as failure:
            if BROKEN in str(failure) and inputs is not self._source.inputs:
                self._refused.append([tuple(tensor.shape) for tensor in inputs])
                return None
            ours = failure
        reference = self._reference(inputs)
        if reference is None:
            return None
        what = f"{what}, {_shown(inputs)}"
        if isinstance(ours, PlanerError):
            raise ConversionError(f"the net fails where PyTorch works, on {what}: {ours}") from ours
        self.checks.append((what, error(ours, reference)))
        if self.checks[-1][1] > self._limit:
            headline = f"the net differs from PyTorch on {what} ({difference(ours, reference)})"
            case = self._source, self._recording, self._lowered
            is_rounding, why = explain(*case, inputs, ours, reference, self._limit)
            if not is_rounding:
                raise ConversionError(f"{headline}, and the limit is {self._limit:.0e}. {why}")
            self.notes.append(f"{headline}. {why}")
        return reference

    def _reference(self, inputs: list[torch.Tensor]) -> Any:
        try:
            return self._source.run(inputs)
        except Exception:
            return None

    def _note_refusal(self, refused: list[list[Shape]]) -> None:
        """Conditions from inside PyTorch are mentioned only where they are seen to matter."""
        for shapes in () if self._recording.conditions.reported else refused:
            if self._reference(inputs := self._inputs(shapes)) is not None:
                self.notes.append(
                    f"the net refuses input of {_shown(inputs)}, which PyTorch takes: see the "
                    "conditions in planer_torch.conversion_report(net)"
                )
                return

    def _inputs(self, shapes: Sequence[Shape]) -> list[torch.Tensor]:
        return [self._like(*pair) for pair in zip(self._source.inputs, shapes, strict=True)]

    def _like(self, example: torch.Tensor, shape: Shape) -> torch.Tensor:
        """Values drawn from the example's own, so that masks, indices and ranges stay valid."""
        pool = example.reshape(-1)
        if example.is_floating_point() and (len(pool) < 16 or bool((pool == pool[0]).all())):
            level = pool.mean().nan_to_num()
            noise = torch.randn(shape, generator=self._random)
            return level * (1 + noise / 4) if level else noise
        if not len(pool):
            return example.new_zeros(shape)
        if bool((pool == pool[0]).all()):
            pool = torch.tensor([int(pool[0]), abs(int(pool[0]) - 1)]).to(pool.dtype)
        return pool[torch.randint(len(pool), shape, generator=self._random)]


def _fit(shapes: list[Shape], examples: list[Shape], free: list[list[bool]]) -> bool:
    return all(
        is_free or size == example
        for each in zip(shapes, examples, free, strict=True)
        for size, example, is_free in zip(*each, strict=True)
    )


def _shown(inputs: list[torch.Tensor]) -> str:
    return "shape " + " and ".join(str(tuple(tensor.shape)) for tensor in inputs)
