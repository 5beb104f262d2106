"""Random networks against ONNX Runtime, as a guard on fusion and the kernels.

To try other seeds: PLANER_TEST_SEEDS=1000:1500 pytest tests/onnx_import/test_random_graphs.py
"""

import os

import numpy as np
import pytest

import planer
from support.accuracy import NETWORK
from support.engines import on_each_engine
from support.models.onnx_models import runtime
from support.models.random_graphs import Pictures, Sequences

SEEDS = range(*map(int, os.environ.get("PLANER_TEST_SEEDS", "0:50").split(":")))


def run_reference(session, x):
    try:
        return session.run(None, {"x": x})
    except Exception as error:
        if "X.shape[axis:] must be larger than 1" in str(error):
            pytest.skip("this release of ONNX Runtime has no layer norm of one feature")
        raise


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", [Pictures, Sequences])
def test_agrees_on_each_call_and_leaves_earlier_arrays_alone(family, seed, tmp_path):
    maker, path = family(seed), tmp_path / "random.onnx"
    path.write_bytes(maker.model().SerializeToString())
    net, reference, pairs = planer.read_net(path), runtime(path), []
    # The first call at a size plans, and later ones use what it left behind.
    for shape in [maker.any_shape(), maker.any_shape()] * 3:
        x = maker.noise(*shape)
        given = x.copy()
        expected = run_reference(reference, x)
        for results in on_each_engine(net, given, must_use_c=True):
            results = results if isinstance(results, tuple) else (results,)
            pairs += [(given, x), *zip(results, expected, strict=True)]
    # Only now, so that a later call has had its chance to overwrite an earlier array.
    for ours, expected in pairs:
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        # A random network can cancel to nearly nothing, so the inputs' scale of 1 counts too.
        assert np.abs(ours - expected).max() <= NETWORK * max(1, np.abs(expected).max())
