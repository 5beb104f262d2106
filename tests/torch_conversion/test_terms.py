"""Simplifying a formula never changes its value where the assumptions hold."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from planer_torch._record.numbers import FUNCTIONS
from planer_torch._record.terms import Algebra, evaluated

FORMULAS = st.recursive(
    st.sampled_from(["h", "w"]) | st.integers(-3, 8),
    lambda part: (
        st.tuples(st.sampled_from(["add", "sub", "mul", "minimum"]), part, part)
        | st.tuples(st.sampled_from(["floor_divide", "remainder"]), part, st.sampled_from([2, 4]))
    ),
    max_leaves=6,
)
COMPARISONS = st.sampled_from(["eq", "ne", "lt", "le", "gt", "ge"])
TESTS = st.tuples(COMPARISONS, FORMULAS, st.integers(0, 2) | FORMULAS)
SIZES = st.integers(1, 9)


def value(formula, sizes):
    if not isinstance(formula, tuple):
        return sizes.get(formula, formula)
    return FUNCTIONS[formula[0]](*[value(part, sizes) for part in formula[1:]])


def term(formula, algebra, kind=int):
    if isinstance(formula, tuple):
        parts = [term(part, algebra) for part in formula[1:]]
        return algebra.compute(formula[0], *parts, kind=kind)
    return algebra.term("axis", 0, formula, kind=int) if isinstance(formula, str) else formula


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(TESTS, max_size=3), FORMULAS, SIZES, SIZES)
def test_a_simplified_formula_keeps_its_value(tests, formula, h, w):
    algebra, example = Algebra({}), {"h": h, "w": w}
    grid = dict(zip("hw", np.mgrid[1:17, 1:17].reshape(2, -1), strict=True))
    known = {term(name, algebra): sizes for name, sizes in grid.items()}
    points = [
        dict(zip("hw", map(int, pair), strict=True)) for pair in zip(*grid.values(), strict=True)
    ]
    for test in tests:
        algebra.assume(term(test, algebra, bool), value(test, example))
    parts = [formula, *[side for test in tests for side in test[1:]]]
    found = [np.broadcast_to(evaluated(term(part, algebra), known), len(points)) for part in parts]
    for position, sizes in enumerate(points):
        if all(value(test, sizes) == value(test, example) for test in tests):
            assert [each[position] for each in found] == [value(part, sizes) for part in parts]


def test_a_size_that_is_a_multiple_needs_no_rounding_up():
    algebra = Algebra({})
    rounded = ("mul", ("floor_divide", ("add", "h", 3), 4), 4)
    assert term(rounded, algebra) is not term("h", algebra)
    algebra.assume(term(("eq", ("remainder", "h", 4), 0), algebra, bool))
    assert term(rounded, algebra) is term("h", algebra)
