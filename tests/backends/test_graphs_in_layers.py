"""A loop, a branch and a sequence give the same results on every backend."""

import numpy as np

import planer
from support.accuracy import assert_matches
from support.model_files import FIXTURES


def test_control_flow(xp):
    net, x = planer.read_net(FIXTURES / "format2"), np.float32([[1, 2], [-3, 0.5]])
    for rounds in 0, 3:
        with planer.use_backend(np):
            expected = net(x, rounds, [x])
        with planer.use_backend(xp):
            assert_matches(net(x, rounds, [x]), expected)
