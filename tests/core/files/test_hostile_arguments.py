"""No argument in a file makes a basic layer allocate, or fail with a foreign error, as it loads."""

import contextlib
import inspect
import tracemalloc

import pytest

from planer import Net, PlanerError
from support.layer_cases import CASES

SAMPLES = {case.layer.name: case.layer for case in CASES}
HOSTILE = [10**7, [10**7] * 2, [[10**7] * 2], -(10**7), 1e300, 10**30, "x", {"a": 1}, [], None]


@pytest.mark.parametrize("kind", SAMPLES)
def test_loading_allocates_little(kind):
    layer = SAMPLES[kind]
    for name in inspect.signature(type(layer).__init__).parameters:
        for value in HOSTILE:
            row = ("layer", kind, {**layer.para(), name: value})
            tracemalloc.start()
            try:
                with contextlib.suppress(PlanerError):
                    Net().load_json([row], [("x", ["layer"], "y")])
                assert tracemalloc.get_traced_memory()[1] < 2**21, row
            finally:
                tracemalloc.stop()
