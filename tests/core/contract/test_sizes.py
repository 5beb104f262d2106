"""Symbolic sizes compute as integers do, wherever their guards hold."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planer_core.sizes import Guards, Template, derived, is_symbolic, larger, same, smaller

ARITHMETIC = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod
RELATIONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge
FUNCTIONS = (
    *ARITHMETIC * 3,
    *RELATIONS,
    *(larger, smaller, max, lambda a, b: int(a), lambda a, b: abs(a)),
    lambda a, b: derived(operator.xor, a, b),
)
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(FUNCTIONS), st.integers(0, 40), st.integers(0, 40)), max_size=12
)


def results(program, variables):
    """Each step takes two earlier numbers."""
    numbers = [*variables, 1, 2, 3, 4, -2, -3, *variables]
    for function, first, second in program:
        numbers.append(
            function(numbers[~first % len(numbers)], numbers[~second % len(numbers)]) + 0
        )
    return numbers


@settings(max_examples=300)
@given(PROGRAMS, st.tuples(st.integers(0, 9), st.integers(0, 9)))
def test_a_binding_gives_what_integers_give(program, example):
    def works(numbers):
        try:
            return results(program, numbers)
        except ZeroDivisionError:
            return None

    if works(example) is None:
        return
    guards = Guards(example)
    found = guards.record(lambda: results(program, [guards.variable(0), guards.variable(1)]))
    simple = guards.record(lambda: list(map(guards.simplified, found)))
    template = Template(guards, filter(is_symbolic, found + simple), lambda binding: None)
    assert template.bind(example) is not None
    for numbers in itertools.product(range(10), repeat=2):
        if (expected := works(numbers)) and (binding := template.bind(numbers)):
            assert binding(found) == binding(simple) == expected


def test_sums_products_and_chains_of_strides_need_no_guard():
    guards = Guards((6, 40))
    batch, width = guards.variable(0), guards.variable(1)
    assert same(batch * (width + 1) * 384 // (batch * 12), 32 * width + 32)
    assert repr(((width + 1) // 2 - 1) // 2 + 1) == "((s1 + 3) // 4)"
    assert not same(batch, 6) and not list(guards.conditions())


def test_a_comparison_is_a_guard_and_an_integer_is_a_pin():
    guards = Guards((6, 40, 46))
    new, past, total = map(guards.variable, range(3))
    assert guards.record(lambda: past <= 512 and past > 1 and total == past + new)
    assert guards.record(lambda: same(total - new, past) and range(new) == range(6))
    assert [size for size, number, _ in guards.pins if number == 6] == [new]
    template = Template(guards, [total], lambda binding: None)
    assert template.bind((6, 512, 518))(total) == 518
    assert not any(map(template.bind, [(6, 513, 519), (6, 1, 7), (5, 40, 45), (6, 40, 47)]))


def test_a_size_cannot_be_the_key_of_a_cache():
    with pytest.raises(TypeError, match="unhashable"):
        {Guards((3,)).variable(0)}
