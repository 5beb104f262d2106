"""Drops the conditions of branches that only skip an identity, such as `if pad_h or pad_w:`.

The model is recorded again at sizes that take the other way. One recording covers another if,
wherever the other's conditions hold, it has the same terms once its identities are left out. No
values are compared. The net is the recording that covers most, and takes exactly the sizes whose
path it covers.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace as changed
from typing import Any, NamedTuple

import numpy as np

from planer_core import Graph, PlanerError, UnsupportedError
from planer_layers_basic.graphs import lower
from planer_torch._record.conditions import Check
from planer_torch._record.paths.meaning import Meaning, Result, Store
from planer_torch._record.recorder import Recording
from planer_torch._record.terms import Algebra, Term, evaluated, worked_out

Shapes = list[tuple[int, ...]]
_MOST_RECORDINGS, _MOST_SECONDS = 24, 60
# How far to look: along one axis, and in elements. Each is a factor on the example, or a number.
_LONGEST, _LARGEST = (4, 512), (8, 1 << 16)
_USUAL_STRIDE = 32  # a model that takes only some sizes mostly takes those that differ by this


class _Test(NamedTuple):
    """A condition, as a term and its outcome. An input's fixed size may have no `check`."""

    term: Any
    outcome: bool
    check: Check | None


class _Path:
    """A recording, and the tests that lead to it."""

    def __init__(self, recording: Recording, store: Store) -> None:
        self.recording, self._store = recording, store
        self.meaning, algebra = Meaning(recording, store), Algebra(store.table)
        sizes = [recording.log.sizes[value] for value in recording.graph.inputs]
        self.axes: dict[Term, Any] = {
            algebra.term("axis", position, dim, kind=int): axis
            for position, shape in enumerate(sizes)
            for dim, axis in enumerate(shape)
        }
        self.fixed = {term: axis.example for term, axis in self.axes.items() if axis.fixed}
        self._checks = [check for check in recording.conditions.checks if not check.test.from_data]
        tests = [_test(self.meaning.of[check.test.value], check) for check in self._checks]
        stated = {test.term for test in tests}
        fixed = [algebra.compute("eq", *pair, kind=bool) for pair in self.fixed.items()]
        self.tests = [_Test(term, True, None) for term in fixed if term not in stated] + tests
        self._seen: dict[_Path, Meaning | None] = {}

    @functools.cached_property
    def assumptions(self) -> tuple[Algebra, Result]:
        algebra = Algebra(self._store.table)
        for pair in self.fixed.items():
            algebra.assume(algebra.compute("eq", *pair, kind=bool))
        # An assumption changes how later tests are written, so they are read until none is new.
        for _ in range(len(self._checks) + 1):
            meaning = Meaning(self.recording, self._store, algebra)
            tests = [meaning.of[check.test.value] for check in self._checks]
            if not any(isinstance(test, Term) for test in tests):
                break
            for test in tests:
                algebra.assume(test)
        return algebra, meaning.result

    def on(self, other: _Path) -> Meaning | None:
        """What this recording means on the other's path, if it covers that."""
        if other not in self._seen:
            self._seen[other] = None
            if self.fixed.items() <= other.fixed.items():
                # Sizes that this recording was never meant for may make its arithmetic fail.
                with suppress(ArithmeticError, IndexError, RuntimeError, ValueError):
                    algebra, result = other.assumptions
                    meaning = Meaning(self.recording, self._store, algebra)
                    self._seen[other] = meaning if meaning.result == result else None
        return self._seen[other]

    def outcomes(self, sizes: dict[Term, Any], count: int) -> np.ndarray[Any, Any]:
        """Whether each test holds for each of `count` inputs. One without a formula seems to."""
        rows = np.ones((len(self.tests), count), bool)
        for row, test in zip(rows, self.tests, strict=True):
            if (found := evaluated(test.term, sizes)) is not None:
                row[:] = found == test.outcome
        return rows

    def neighbours(self, smallest: int = 1) -> dict[Term, Any]:
        """Other sizes for the inputs: one axis differs, or all that have the same size do."""
        free = [term for term in self.axes if _free_of_rules(term, self)]
        groups: dict[Any, list[Term]] = {}
        for term in free:
            size = self.axes[term].example
            groups.setdefault((size, term.args[1]), []).append(term)
            groups.setdefault(size, []).append(term)
        columns: dict[Term, list[int]] = {term: [] for term in self.axes}
        for group in dict.fromkeys(map(tuple, groups.values())):
            tried = _lengths(self.axes[group[0]].example, smallest)
            for term, column in columns.items():
                column += tried if term in group else [self.axes[term].example] * len(tried)
        return {term: np.array(column, np.int64) for term, column in columns.items()}


def _free_of_rules(axis: Term, path: _Path) -> bool:
    """Whether nothing but a branch holds an input's axis to its size."""
    checks = [test.check for test in path.tests if test.check and test.check.branch]
    return axis not in path.fixed or any(check.fixes is path.axes[axis] for check in checks)


def _lengths(example: int, smallest: int = 1) -> list[int]:
    """The sizes to try for an axis."""
    return list(range(smallest, max(example * _LONGEST[0], _LONGEST[1]) + 1))


def _test(term: Any, check: Check) -> _Test:
    negated = isinstance(term, Term) and term.op == "logical_not" and term.args[0].kind is bool
    return _Test(term.args[0] if negated else term, not negated, check)


def generalised(
    first: Recording, record_at: Callable[[Shapes], Recording] | None, seconds: float
) -> Recording:
    """The most general recording, with the sizes that it is locked to declared.

    `record_at` records the model for inputs of other shapes. The first recording took `seconds`.
    """
    if first.conditions.refusals or not first.conditions.reported:
        return first
    store = Store()
    paths = [_Path(first, store)]
    if record_at is not None:
        _explore(paths, store, record_at, seconds)
    chosen, recording = paths[0], first
    for path, covered in _by_coverage(paths):
        if (widened := _widened(path, covered, first)) is not None:
            chosen, recording = path, widened
            break
    _declare_locked_sizes(chosen, {term: axis.example for term, axis in paths[0].axes.items()})
    return recording


def _explore(
    paths: list[_Path], store: Store, record_at: Callable[[Shapes], Recording], seconds: float
) -> None:
    """Add the paths that differ by an identity. A branch that is found to matter is left alone."""
    deadline = time.monotonic() + _MOST_SECONDS
    matter: set[str] = set()
    picky: set[str] = set()  # the model failed on the first sizes that were tried for these
    tried: list[Shapes] = []
    for _ in range(_MOST_RECORDINGS):
        allowed = (deadline - time.monotonic()) / max(seconds, 1e-3)
        options = [
            option for path in paths for option in _untaken(path, paths, matter, picky, allowed)
        ]
        if not options:
            return
        _, shapes, branch = min(options)
        new = None
        if shapes not in tried:
            tried.append(shapes)
            try:
                recording = record_at(shapes)
            except PlanerError:
                (matter if branch in picky else picky).add(branch)
                continue
            new = None if recording.conditions.refusals else _Path(recording, store)
        if new is not None and any(new.on(path) or path.on(new) for path in reversed(paths)):
            paths.append(new)
        else:
            matter.add(branch)


def _untaken(
    path: _Path, known: list[_Path], matter: set[str], picky: set[str], allowed: float
) -> Iterator[tuple[Any, Shapes, str]]:
    """The sizes that leave a path at a branch, disturb least else, and are nearest the example.

    Gives a key to sort by, the shapes and the branch. `allowed` limits the elements, as a factor.
    """
    branches = [test.check.branch if test.check else "" for test in path.tests]
    is_open = np.array([bool(branch) and branch not in matter for branch in branches])
    sizes = path.neighbours(smallest=0)
    count = len(next(iter(sizes.values()), ()))
    if not is_open.any() or not count:
        return
    example = {term: axis.example for term, axis in known[0].axes.items()}
    inputs = range(len(path.recording.graph.inputs))
    axes = [[term for term in example if term.args[0] == position] for position in inputs]
    elements, usual = (
        sum(math.prod(given[term] for term in shape) for shape in axes)
        for given in (sizes, example)
    )
    distance = sum(abs(np.log(sizes[term].clip(1) / max(n, 1))) for term, n in example.items())
    broken = ~path.outcomes(sizes, count)
    first = broken.argmax(0)
    fits = broken.any(0) & is_open[first]
    fits &= elements <= min(max(usual * _LARGEST[0], _LARGEST[1]), max(usual, 1) * max(allowed, 0))
    is_round = [
        (sizes[term] % _USUAL_STRIDE == n % _USUAL_STRIDE) | (n < 4) for term, n in example.items()
    ]
    fits &= np.all(is_round, axis=0) | np.array([branch not in picky for branch in branches])[first]
    for other in known:
        fits &= ~other.outcomes(sizes, count).all(0)
    if fits.any():
        at = np.array(branches)
        disturbed = sum(broken[at == branch].any(0) for branch in set(branches))
        # Few models take an empty input, so it comes last.
        disturbed += np.any([sizes[term] == 0 for term in example], axis=0) * len(branches)
        keys: tuple[Any, Any] = (
            np.where(fits, disturbed, np.inf),
            distance + 1e-6 * (elements < usual),
        )
        best = np.lexsort(keys[::-1])[0]
        shapes = [tuple(int(sizes[term][best]) for term in shape) for shape in axes]
        yield (keys[0][best], keys[1][best]), shapes, branches[first[best]]


def _by_coverage(paths: list[_Path]) -> Iterator[tuple[_Path, list[_Path]]]:
    """The recordings that cover the example's path and others, with those, the best first."""
    partial = []
    for path in sorted(paths, key=lambda path: -len(path.recording.graph.nodes)):
        if len(paths) > 1 and path.on(paths[0]):
            covered = [other for other in paths if other is path or path.on(other)]
            if len(covered) == len(paths):
                yield path, covered
            elif len(covered) > 1:
                partial.append((path, covered))
    yield from sorted(partial, key=lambda pair: -len(pair[1]))


def _widened(path: _Path, covered: list[_Path], first: Recording) -> Recording | None:
    """A recording whose conditions let all these paths through, if a net can be made of it."""
    recording, conditions = path.recording, path.recording.conditions
    meanings = [path.on(other) for other in covered if other is not path]
    kept = [
        test
        for test in path.tests
        if test.check is None
        or test.check.node is None
        or all(meaning and meaning.of[test.check.test.value] is True for meaning in meanings)
    ]
    always = {test[:2] for test in kept}
    ways = [[test for test in other.tests if test[:2] not in always] for other in covered]
    # The other side of `if n > 1` was compared for a size of 1, which says nothing about 0.
    nonempty = [
        term
        for term in path.axes
        if any(term in other.assumptions[0].nonempty for other in covered if other is not path)
    ]
    if any(other.axes[term].example == 0 for other in covered for term in nonempty):
        return None
    if recording is not first and not is_convertible(recording):
        return None
    if not _is_exhaustive([{test.term: test.outcome for test in way} for way in ways]):
        reported = any(_refuses_some(other, ways, kept) for other in covered)
        if not _require_one_of(path, ways, reported):
            return None
    for term in nonempty:
        size = conditions.numbers.size(*path.meaning.unknown[term])
        text = f"{path.axes[term].label} must not be 0"
        conditions.require(conditions.numbers.compute("gt", size, 0), text, reported=False)
    conditions.drop([test.check for test in path.tests if test.check and test not in kept])
    checks = {check.node for check in conditions.checks}
    nodes = [node for node in recording.log.steps if node.outputs or node in checks]
    path.tests = kept
    return changed(
        recording, graph=Graph(recording.graph.inputs, nodes, recording.graph.outputs).pruned()
    )


def is_convertible(recording: Recording) -> bool:
    """What a freer recording leaves open may have no converter."""
    try:
        lower(recording.graph)
    except UnsupportedError:
        return False
    return True


def _is_exhaustive(ways: list[dict[Any, bool]]) -> bool:
    """Whether one of the ways is taken, however the tests come out."""
    if not ways or not all(ways):
        return bool(ways)
    term = next(iter(ways[0]))
    return all(
        _is_exhaustive(
            [
                {other: wanted for other, wanted in way.items() if other is not term}
                for way in ways
                if way.get(term, outcome) == outcome
            ]
        )
        for outcome in ((False, True) if isinstance(term, Term) else (term,))
    )


def _require_one_of(path: _Path, ways: list[list[_Test]], reported: bool) -> bool:
    """Make the net check that its input takes one of these ways. False if it cannot tell."""
    conditions = path.recording.conditions
    numbers = conditions.numbers
    numbers.log.where = ""
    known = {term: numbers.size(*place) for term, place in path.meaning.unknown.items()}

    def compute(op: str, *args: Any) -> Any:
        if op.startswith("to_"):
            return numbers.cast(args[0], {"to_int": int, "to_float": float, "to_bool": bool}[op])
        return numbers.compute(op, *args)

    either: Any = False
    for way in ways:
        every: Any = True
        for test in way:
            if (found := worked_out(test.term, known, compute)) is None:
                return False
            every = compute(
                "logical_and", every, found if test.outcome else compute("logical_not", found)
            )
        either = compute("logical_or", either, every)
    places = [test.check.branch for way in ways for test in way if test.check and test.check.branch]
    text = f"the tests at {', '.join(dict.fromkeys(places))} must take a path that was recorded"
    conditions.require(either, text, reported, pinned=True)
    return True


def _refuses_some(path: _Path, ways: list[list[_Test]], kept: list[_Test]) -> bool:
    """Whether a size near a path's that meets the other conditions takes none of these ways."""
    sizes = path.neighbours()

    def meets(tests: list[_Test]) -> Any:
        found = [(evaluated(test.term, sizes), test.outcome) for test in tests]
        held = [value == outcome for value, outcome in found if value is not None]
        return functools.reduce(np.logical_and, held, np.True_)

    return bool(np.any(meets(kept) & ~functools.reduce(np.logical_or, map(meets, ways))))


def _declare_locked_sizes(path: _Path, example: dict[Term, int]) -> None:
    """Where equations leave an axis only the example's size, the input's shape declares it."""
    for term, size in example.items():
        lengths = np.array(_lengths(size))
        known, allowed = {term: lengths}, np.ones(len(lengths), bool)
        for test in path.tests:
            is_equation = test.outcome and getattr(test.term, "op", "") == "eq"
            if is_equation and (holds := evaluated(test.term, known)) is not None:
                allowed &= holds
        if lengths[allowed].tolist() == [size]:
            value, dim = path.recording.graph.inputs[term.args[0]], term.args[1]
            value.shape = tuple(size if i == dim else n for i, n in enumerate(value.shape or ()))
