"""A plan's results share no memory with its inputs or with each other."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from planer_core import Graph, Layer, Node, Plan, Value

VIEWS = {
    "same": lambda x: x,
    "slice": lambda x: x[1:],
    "strided": lambda x: as_strided(x, (3,), x.strides),
    "buffer": lambda x: np.frombuffer(memoryview(x), x.dtype),
}


@pytest.mark.parametrize("given", VIEWS)
@pytest.mark.parametrize(("first", "second"), list(itertools.product(VIEWS, repeat=2)))
def test_whichever_object_holds_the_memory(given, first, second):
    class Views(Layer):
        result_count = 3

        def forward(self, x):
            made = x + 1
            return VIEWS[first](x), VIEWS[first](made), VIEWS[second](made)

    source, results = Value(), (Value(), Value(), Value())
    x = VIEWS[given](np.arange(6.0))
    found = Plan(Graph([source], [Node.of(Views(), [source], results)], results)).run([x])
    assert all(map(np.array_equal, found, Views().forward(x)))
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, *found], 2))
