"""An LSTM that rounds its input and its state runs in C, on one grid for the whole batch."""

import numpy as np
import pytest

import planer
from planer_core import Plan
from support.fusion import Sketch


def lstm(**options):
    s = Sketch()
    return s, s.net(*s(planer.LSTM(19, 21, quantized=True, **options), s.input(), outputs=3))


@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (3, 4), (2, 60)])
@pytest.mark.parametrize("batch_first", [False, True])
def test_it_rounds_as_numpy_does(shape, batch_first, c_runs):
    s, net = lstm(direction="bidirectional", batch_first=batch_first)
    x = s.noise(*shape, 19) * np.linspace(0.2, 1, shape[1], dtype="f")[:, None]
    for found, expected in zip(net(x), Plan(net.graph).run([x]), strict=True):
        # A value at the edge of a level may fall either way, and then changes one sample a little.
        assert np.median(abs(found - expected)) < 1e-6 and abs(found - expected).max() < 2e-3
    assert c_runs.call_count == 1


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_leaves_no_grid(value, c_runs):
    s, net = lstm()
    x = s.noise(2, 3, 19)
    x[1, 2, 5] = value
    assert np.isnan(net(x)[0]).all() and np.isnan(Plan(net.graph).run([x])[0]).all()
    assert c_runs.called
