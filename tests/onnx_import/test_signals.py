"""Fourier transforms against ONNX Runtime, and random ops against their distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer
from support.engines import on_each_engine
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


TRANSFORMS = [
    "s = STFT(x, step, window) t = Reshape(s, bins)",
    "w = Mul(x, window) u = Unsqueeze(w, last) s = DFT<onesided = 1>(u) t = Mul(unit, s)",
]
PARTS = [
    "re = Gather<axis = -1>(t, first) im = Gather<axis = -1>(t, second)",
    "p, q = Split<axis = -1>(t) re = Squeeze(p, last) im = Squeeze(q, last)",
]
ANGLE = """a = Atan(slope) up = Greater(im, zero) left = Less(re, zero) more = Add(a, pi)
    less = Sub(a, pi) turned = Where(up, more, less) y = Where(left, turned, a)"""


def phases(transform, parts, ending, x):
    """The results of each engine, and the spectrum, for frames of 20 samples."""
    window = np.hanning(21)[:20].astype(np.float32)
    constants = {"step": 5, "window": window, "bins": [-1, 11, 2], "last": [-1], "unit": 1.0}
    constants |= {"first": 0, "second": 1, "zero": 0.0, "pi": np.pi}
    model = make_model(f"{transform} {parts} slope = Div(im, re) {ending}", {"x": x}, constants)
    results = [y for (y,) in on_each_engine(open_model(model).run, None, {"x": x})]
    return results, np.fft.rfft(np.float64(x * window))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("ending", ["y = Atan(slope)", ANGLE], ids=["atan", "angle"])
def test_the_phase_of_a_spectrum(transform, parts, ending):
    x = np.concatenate([noise(8, 20), np.zeros((1, 20)), np.full((1, 20), np.nan)], dtype="f")
    results, spectrum = phases(transform, parts, ending, x)
    bins = spectrum[:8]
    expected = np.angle(bins + 0j) if ending == ANGLE else np.arctan(bins.imag / bins.real)
    for y in results:
        np.testing.assert_allclose(y[:8], expected, atol=1e-4)
        assert not y[8].any() and np.isnan(y[9]).all()
    flat = np.linspace(-0.3, 0.3, 3000, dtype=np.float32)[:, None].repeat(20, 1)
    assert np.isfinite(phases(transform, parts, ending, flat)[0]).all()


def test_other_quotients_of_zeros_are_no_numbers():
    silence = np.zeros((1, 20), np.float32)
    assert np.isnan(phases(TRANSFORMS[0], PARTS[0], "y = Identity(slope)", silence)[0]).all()
    assert np.isnan(drawing("q = Div(x, x) y = Atan(q)")(silence)).all()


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
