"""Random graphs against ONNX Runtime, at several sizes on one net, with inputs in awkward layouts.

To try other seeds: PLANER_TEST_SEEDS=1000:1500 pytest tests/onnx_import/test_mixed_graphs.py
"""

import math
import os

import numpy as np
import pytest

import planer
from support.accuracy import NETWORK
from support.engines import HAS_NATIVE, by_default
from support.models.mixed_graphs import REFUSALS, MixedGraph
from support.models.onnx_models import needs_recent_runtime, runtime

SEEDS = range(*map(int, os.environ.get("PLANER_TEST_SEEDS", "0:300").split(":")))


def with_gaps(x):
    room = np.full([2 * n for n in x.shape[:2]] + [n + 1 for n in x.shape[2:]], np.nan, x.dtype)
    view = room[(slice(None, None, 2),) * 2 + (slice(1, None),) * (x.ndim - 2)]
    view[...] = x
    return view


def disguised(x, pick):
    """The same values, laid out awkwardly and read-only."""
    axis = pick((None, *range(x.ndim)))
    layouts = (
        lambda: x,
        lambda: np.asfortranarray(x),
        lambda: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
        lambda: np.flip(np.flip(x, axis).copy(), axis),
        lambda: with_gaps(x),
        lambda: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda: x.astype(np.float64),
        lambda: x.astype(x.dtype.newbyteorder()),
    )
    view = pick(layouts)().view()
    view.flags.writeable = False
    return view


def distance(ours, theirs):
    """A random graph can cancel to nearly nothing, so the inputs' scale of 1 counts too."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    finite = np.isfinite(theirs)
    if not np.array_equal(finite, np.isfinite(ours)):
        return math.inf
    return abs(ours[finite] - theirs[finite]).max(initial=0) / abs(theirs[finite]).max(initial=1)


def call(net, arrays):
    results = net(*arrays)
    return results if isinstance(results, (tuple, list)) else [results]


def check_each_size(graph, model, reference, spoilt):
    """Returns the results for the `spoilt` inputs."""
    net, kept = planer.read_net(model), []
    cases = list(zip(graph.arrays(graph.inputs), graph.arrays(graph.outputs), strict=True))
    for feed, expected in *cases, cases[0], cases[0]:
        results = call(net, [disguised(x, graph.pick) for x in feed.values()])
        kept += [(y, y.copy()) for y in results]
        for n, (ours, (name, theirs)) in enumerate(zip(results, expected.items(), strict=True)):
            assert ours.flags.writeable and not any(np.shares_memory(ours, y) for y in results[:n])
            if (error := distance(ours, theirs)) > NETWORK:
                # Some graphs magnify rounding, as the reference then shows on a nudged input.
                nudged = {key: x * (1 + 1e-6 * graph.noise(*x.shape)) for key, x in feed.items()}
                assert error <= 30 * distance(reference.run([name], nudged)[0], theirs), name
    results = call(net, spoilt)
    assert all(np.array_equal(*pair) for pair in kept), "a later call changed an earlier result"
    return results


@pytest.mark.parametrize("seed", SEEDS)
@needs_recent_runtime
def test_both_engines_agree_with_onnx_runtime_and_on_a_value_that_is_not_finite(seed):
    graph = MixedGraph(seed)
    model = graph.model().SerializeToString()
    try:
        reference = runtime(model)
    except REFUSALS:
        pytest.skip("ONNX Runtime runs each step, but its shape inference refuses the whole")
    spoilt = [x.copy() for x in graph.pick(graph.arrays(graph.inputs)).values()]
    spoilt[0].flat[graph.pick(range(spoilt[0].size))] = graph.pick(
        (np.nan, np.nan, np.inf, -np.inf)
    )
    in_numpy = check_each_size(graph, model, reference, spoilt)
    if HAS_NATIVE:
        with by_default():
            mixed = check_each_size(graph, model, reference, spoilt)
        assert max(map(distance, mixed, in_numpy)) < 1e-2
