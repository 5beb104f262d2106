"""Buffers that are in use at the same time never share memory, and little memory is left idle."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from planer_layers_basic._kernels.runtime.arena import Use, arrange

uses = st.builds(
    lambda first, span, size: Use(first, first + span, size),
    *(st.integers(0, 12), st.integers(0, 5), st.integers(1, 200)),
)


@given(st.lists(uses, max_size=30))
def test_uses_at_the_same_time_are_apart(found):
    extent, offsets = arrange(found)
    placed = sorted(zip(offsets, found, strict=True))
    assert all(offset >= 0 and offset + use.size <= extent for offset, use in placed)
    for (offset, use), (later, other) in itertools.combinations(placed, 2):
        assert use.last < other.first or other.last < use.first or offset + use.size <= later


def test_a_series_needs_two_buffers_and_nested_skips_one_each():
    assert arrange([Use(n, n + 1, 64) for n in range(50)])[0] == 2 * 64
    assert arrange([Use(n, 10_000 - n, 64) for n in range(5000)])[0] == 5000 * 64
