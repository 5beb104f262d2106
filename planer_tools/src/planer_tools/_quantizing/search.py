"""Chooses each product's type.

Errors from different layers add like independent noise. So trial runs find each layer's share of
the variance, and the steps to narrower types are ranked by the variance that they add for each
cycle that they save. A bisection then takes as many steps as the measured error allows.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from planer_core import Array, Graph, InputError, ModelError, Net, PlanerError, leaves
from planer_core.tools import Executor, nested_nodes
from planer_layers_basic.graphs import result_error
from planer_tools._quantizing.costs import FLOAT
from planer_tools._quantizing.products import Product, watched_products, with_layers
from planer_tools._tiling import narrowed

_T = TypeVar("_T")
Choice = dict[Product, int]
"""The bits of each product that is not float32."""

_HELD_OUT, _MOST_CHOOSING, _MOST_WATCHED = 4, 24, 6
# The trials share this many cycles, by the cost model. Slower nets try several layers at once.
_TRIAL_CYCLES, _FEWEST_TRIALS, _MOST_TRIALS, _MOST_TRIAL_EXAMPLES = 2e10, 12, 64, 4
_MOST_BISECTIONS, _MOSTLY_SPENT = 3, 0.8
# Room for unseen inputs, in deviations. docs/quantizing.md says how often one still lies beyond.
# Where there are few examples, the deviation is taken to be about this share of the mean.
_DEVIATIONS, _USUAL_DEVIATION = 4.0, 0.15


class Step(NamedTuple):
    """Narrows a group of products. Steps sort by the variance that they add for each cycle."""

    price: float
    position: int
    bits: int


class Search:
    def __init__(
        self,
        net: Net,
        examples: Sequence[Sequence[Array]],
        budget: float,
        report: Callable[[float, str], None],
    ) -> None:
        self._graph, self._examples, self.budget = net.graph, examples, budget
        self._outputs, self._report = _measured_values(net), report
        numbers = range(len(examples))
        self.held_out = list(numbers[_HELD_OUT - 1 :: _HELD_OUT] or numbers[1:][-1:])
        self.choosing = _spread([n for n in numbers if n not in self.held_out], _MOST_CHOOSING)
        self.held_out = [n for n in numbers if n not in self.choosing]
        self.choice: Choice = {}
        self.failed_check: float | None = None  # the held-out error of a choice that was given up
        self._errors: dict[tuple[frozenset[Any], int], float] = {}
        self._exact = self._executor({})  # engines keep packed weights while it lives
        self._last = frozenset[Any](), self._exact
        self._expected = [self._reference(n) for n in numbers]
        watched = [examples[n] for n in _spread(self.choosing, _MOST_WATCHED)]
        self._watched = len(watched)
        self.groups = watched_products(
            self._graph, watched, lambda share: report(0.1 + share / 10, "watching the layers")
        )

    def best(self) -> Graph:
        """The graph with the chosen types."""
        quickest = self._narrowest(8)
        fits = self._fits(quickest, self.choosing, 0.2)
        if fits and self._fits(quickest, self.choosing + self.held_out, 0.9):
            self.choice = quickest
            return self._with_choice(quickest)
        steps = self._affordable(self._ranked_steps(quickest), self.choosing, 0.7)
        if (error := self.error(self._after(steps), self.held_out)) > self.budget:
            self.failed_check = error
        everything = self.choosing + self.held_out
        if not self._fits(self._after(steps), everything, 0.9):
            steps = self._affordable(steps, everything, 0.9)
        self.choice = self._after(steps)
        return self._with_choice(self.choice)

    def figures(self) -> dict[str, Any]:
        found: dict[str, Any] = {"max_error": self.budget, "examples": len(self._examples)}
        found["error"] = self.error(self.choice, self.choosing)
        found["held_out_error"] = self.error(self.choice, self.held_out) if self.held_out else None
        return found

    @property
    def label_count(self) -> int:
        """How many integers and booleans the examples' results hold."""
        return sum(y.size for ys in self._expected for y in ys if y.dtype.kind != "f")

    def error(self, choice: Choice, numbers: Sequence[int]) -> float:
        """The worst on these examples."""
        return max((self._error(choice, n) for n in numbers), default=0.0)

    def _with_choice(self, choice: Choice) -> Graph:
        return with_layers(self._graph, {id(p.layer): p.form(bits) for p, bits in choice.items()})

    def _executor(self, choice: Choice) -> Executor:
        graph = self._with_choice(choice)
        return Executor(Graph(graph.inputs, graph.nodes, self._outputs))

    def _results(self, executor: Executor, number: int) -> list[Array]:
        return list(leaves(executor.compute(self._examples[number], None), np.ndarray))

    def _reference(self, number: int) -> list[Array]:
        self._report(number / len(self._examples) / 10, "running the examples")
        try:
            found = self._results(self._exact, number)
        except PlanerError as error:
            raise InputError(f"example {number + 1}: {error}") from error
        is_random = any(node.layer and node.layer.is_random for node in nested_nodes(self._graph))
        if is_random and result_error([(self._results(self._exact, number), found)]):
            raise ModelError("the error cannot be measured, since the net draws random numbers")
        if not any(np.isfinite(y).any() for y in found) and any(y.size for y in found):
            raise InputError(f"example {number + 1} has no finite result to measure an error on")
        return found

    def _error(self, choice: Choice, number: int) -> float:
        key = frozenset(choice.items())
        if choice and (key, number) not in self._errors:
            if key != self._last[0]:
                executor = self._executor(choice)
                executor.plan_for(self._examples[number], None, False)  # shares the last's weights
                self._last = key, executor
            try:
                pair = self._results(self._last[1], number), self._expected[number]
                error = result_error([pair])
            except PlanerError:  # a changed value may be an index that is now out of range
                error = math.inf
            self._errors[key, number] = math.inf if math.isnan(error) else error
        return self._errors.get((key, number), 0.0)

    def _fits(self, choice: Choice, numbers: Sequence[int], share: float) -> bool:
        """Whether the error is within the budget on these examples, and on others like them."""
        errors = []
        for number in numbers:
            self._report(share, f"measuring with {len(choice)} layers in integers")
            errors.append(self._error(choice, number))
            if errors[-1] > self.budget:
                return False
        return unseen_error(errors) <= self.budget

    def _widths(self, group: Sequence[Product]) -> list[int]:
        """The integer types that speed a group up, from wide to narrow."""
        return [n for n in (16, 8) if all(p.gains_from(n) and p.form(n) for p in group)]

    def _narrowest(self, least: int) -> Choice:
        choice: Choice = {}
        for done, group in enumerate(self.groups):
            self._report(0.2, f"rounding weights: layer {done + 1} of {len(self.groups)}")
            for bits in (n for n in self._widths(group) if n >= least):
                choice |= dict.fromkeys(group, bits)
        return choice

    def _ranked_steps(self, quickest: Choice) -> list[Step]:
        """Trials use the type that the budget is near. The other's variance follows from it."""
        wide = self._narrowest(16)
        is_roomy = self.error(wide, self.choosing[:_MOST_TRIAL_EXAMPLES]) < self.budget / 4
        tried = 8 if is_roomy else 16
        groups = [group for group in self.groups if group[0] in quickest]
        measured = dict(zip((g[0] for g in groups), self._variances(groups, tried), strict=True))
        steps = []
        for position, group in enumerate(self.groups):
            if group[0] not in measured:
                continue
            unit = measured[group[0]] / _squared_step(group, tried)
            points = [(FLOAT, sum(p.cycles(FLOAT) for p in group), 0.0)]
            for bits in self._widths(group):
                if (variance := unit * _squared_step(group, bits)) < self.budget**2:
                    points.append((bits, sum(p.cycles(bits) for p in group), variance))
            steps += [
                Step((b[2] - a[2]) / (a[1] - b[1]), position, b[0])
                for a, b in itertools.pairwise(points)
                if b[1] < a[1]
            ]
        return sorted(steps)

    def _variances(self, groups: list[list[Product]], bits: int) -> list[float]:
        """The squared error that each group causes by itself."""
        each = sum(p.cycles(FLOAT) for group in self.groups for p in group) / self._watched
        runs = int(_TRIAL_CYCLES / each)
        count = min(max(runs, _FEWEST_TRIALS), _MOST_TRIALS, len(groups))
        numbers = _spread(self.choosing, min(max(runs // max(count, 1), 1), _MOST_TRIAL_EXAMPLES))
        found: list[float] = []
        for trial in range(count):
            self._report(0.25 + 0.45 * trial / count, f"trying layers: {trial + 1} of {count}")
            part = groups[len(found) : (trial + 1) * len(groups) // count]
            choice = {product: bits for group in part for product in group}
            variance = statistics.fmean(self._error(choice, n) ** 2 for n in numbers)
            # Integer results may not change at all, and the steps then rank by their savings.
            found += [variance / len(part) + (self.budget * 1e-6) ** 2] * len(part)
        return found

    def _after(self, steps: Sequence[Step]) -> Choice:
        widest_first = sorted(steps, key=lambda step: -step.bits)
        return {p: step.bits for step in widest_first for p in self.groups[step.position]}

    def _affordable(self, steps: list[Step], numbers: Sequence[int], share: float) -> list[Step]:
        """The first steps that fit. One that alone takes much of the budget is passed over."""
        enough = 0
        for _ in range(_MOST_BISECTIONS):
            too_many = len(steps) + 1
            while too_many - enough > 1:
                count = (enough + too_many) // 2
                if self._fits(self._after(steps[:count]), numbers, share):
                    enough = count
                else:
                    too_many = count
            taken, rest = steps[:enough], steps[enough:]
            errors = [self._error(self._after(taken), n) for n in numbers]
            if not rest or unseen_error(errors) > _MOSTLY_SPENT * self.budget:
                break
            steps = taken + [step for step in rest if step.position != rest[0].position]
        return taken


def unseen_error(errors: Sequence[float]) -> float:
    """What similar inputs rarely exceed. Errors have a long tail, so they count as log-normal."""
    if not (mean := statistics.fmean(errors)):
        return 0.0
    squares = sum((error / mean - 1) ** 2 for error in errors) + 2 * _USUAL_DEVIATION**2
    variance = math.log1p(squares / len(errors))
    return mean * math.exp(_DEVIATIONS * math.sqrt(variance) - variance / 2)


def _squared_step(group: Sequence[Product], bits: int) -> float:
    """The mean square of the step between two levels of a weight, which the variance follows."""
    return statistics.fmean(float(np.square(p.form(bits).scale, dtype=float).mean()) for p in group)


def _spread(items: Sequence[_T], most: int) -> list[_T]:
    count = min(most, len(items))
    return [items[n * len(items) // count] for n in range(count)]


def _measured_values(net: Net) -> Any:
    """The outputs, and the inner values that the recipe gives in their place."""
    graph, recipe = net.graph, net.meta.get("recipe")
    if not (isinstance(recipe, dict) and "select" in recipe):
        return graph.results
    names = {value.name for value in narrowed(net, recipe["select"]).graph.results}
    inner = [value for node in graph.nodes for value in node.outputs if value.name in names]
    return tuple(dict.fromkeys([*graph.results, *inner]))
