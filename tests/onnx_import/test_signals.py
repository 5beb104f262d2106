"""Fourier transforms against ONNX Runtime, and random ops against their distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer
from support.models.onnx_models import assert_as_runtime, make_model, noise, open_model

X = {"x": np.zeros((50, 400), np.float32)}


@given(st.sampled_from([(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0)]), st.sampled_from([4, 7, 16]))
def test_dft(form, length):
    parts, inverse, onesided = form
    body = f"y = DFT<inverse = {inverse}, onesided = {onesided}>(x, n)"
    assert_as_runtime(body, {"x": noise(2, 8, 3, parts)}, {"n": length})


@pytest.mark.parametrize("shape", [(2, 50), (2, 50, 1)])
@pytest.mark.parametrize("inputs", ["window", '"", length', "window, length"])
@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(shape, inputs, onesided):
    body = f"y = STFT<onesided = {onesided}>(x, step, {inputs})"
    assert_as_runtime(body, {"x": noise(*shape)}, {"step": 5, "window": noise(20), "length": 20})


def drawing(body, inputs=X):
    return open_model(make_model(body, inputs)).net


@pytest.mark.parametrize(
    ("body", "dtype", "mean", "deviation"),
    [
        ("y = RandomNormalLike(x)", "float32", 0, 1),
        ("y = RandomNormalLike<mean = 3.0, scale = 2.0, dtype = 11>(x)", "float64", 3, 2),
        ("y = RandomNormal<shape = [50, 400], dtype = 10>()", "float16", 0, 1),
        ("y = RandomUniform<shape = [50, 400], low = -1.0, high = 5.0>()", "float32", 2, 3**0.5),
        ("s = Shape(x) z = ConstantOfShape(s) y = RandomUniformLike(z)", "float32", 0.5, 12**-0.5),
        ("p = HardSigmoid<beta = 0.2>(x) y = Bernoulli<dtype = 6>(p)", "int32", 0.2, 0.4),
    ],
)
def test_each_call_draws_anew_also_after_saving(body, dtype, mean, deviation, tmp_path):
    drawing(body).save(tmp_path / "noise")
    net = planer.read_net(tmp_path / "noise")
    planer.set_seed(0)
    draws = [net(X["x"]) for _ in range(3)]
    assert len({y.tobytes() for y in draws}) == 3
    for y in draws:
        assert (y.shape, y.dtype) == (X["x"].shape, dtype)
        assert (y.mean(dtype=float), y.std(dtype=float)) == pytest.approx(
            (mean, deviation), abs=0.04 * deviation
        )


def test_two_ops_draw_different_numbers():
    y = drawing("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")(X["x"])
    assert y.std() == pytest.approx(2**0.5, rel=0.05)


def test_multinomial_follows_the_probabilities():
    chances = np.float32([[0.1, 0.0, 0.9], [0.5, 0.5, 0.0]])
    with np.errstate(divide="ignore"):
        x = np.log(chances) + 5
    y = drawing("y = Multinomial<sample_size = 20000, seed = 1.0>(x)", {"x": x})(x)
    counts = np.array([np.bincount(row, minlength=3) for row in y])
    assert y.dtype == np.int32 and not counts[chances == 0].any()
    np.testing.assert_allclose(counts / 20000, chances, atol=0.015)


def test_set_seed_repeats_a_series_of_calls():
    net, series = drawing("y = RandomNormalLike(x)"), []
    for seed in 1, 1, 2, None, None:
        planer.set_seed(seed)
        series.append(net(X["x"]).tobytes() + net(X["x"]).tobytes())
    assert series[0] == series[1] and len(set(series)) == 4


def test_an_op_with_a_seed_starts_alike_in_each_net_and_then_goes_on():
    first, second, other = (
        drawing(f"y = RandomNormalLike<seed = {n}>(x)") for n in (1.5, 1.5, 1.25)
    )
    series = [[net(X["x"]).tobytes() for _ in range(2)] for net in (first, second, other)]
    assert series[0] == series[1] and len({*series[0], *series[2]}) == 4
