"""Nets that a release pickled still open, whole."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

import planer

RELEASES = sorted(Path(__file__).parent.glob("fixtures/*.pickle.gz"))
SESSIONS = sorted(Path(__file__).parent.glob("fixtures/*.session.pickle"))
RELEASED_CLASSES = 94 + 8  # basic and detection


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def cases(request):
    return pickle.loads(gzip.decompress(request.param.read_bytes()))


def assert_same(ours, theirs, label):
    assert type(ours) is type(theirs), label
    if isinstance(theirs, np.ndarray):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), label
        largest = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=0)
        limit = max(1e-4, np.finfo(theirs.dtype).eps) if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, 0, limit * largest, err_msg=label)
    elif isinstance(theirs, (tuple, list)):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, label)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), label
        assert_same(list(ours.values()), list(theirs.values()), label)
    else:
        assert ours == theirs, label


def test_every_released_layer_class_is_among_them(cases):
    nets = [model for model, _, _ in cases if isinstance(model, planer.Net)]
    assert len({type(layer) for net in nets for layer in net.layers.values()}) >= RELEASED_CLASSES


def test_they_give_the_results_that_they_gave(cases):
    for model, inputs, expected in cases:
        assert_same(model(*inputs), expected, repr(getattr(model, "layers", model)))


def test_they_pickle_and_save_again(cases, tmp_path):
    for model, inputs, expected in cases:
        label = repr(getattr(model, "layers", model))
        assert_same(pickle.loads(pickle.dumps(model))(*inputs), expected, label)
        if isinstance(model, planer.Net) and "b" not in model.layers:  # its slope was edited
            model.save(tmp_path / "net")
            assert_same(planer.read_net(tmp_path / "net")(*inputs), expected, label)


@pytest.mark.parametrize("path", SESSIONS, ids=lambda path: path.name)
def test_a_pickled_session_keeps_its_description(path):
    pytest.importorskip("onnx")
    session = pickle.loads(path.read_bytes())
    assert session.run(["y"], {"x": np.ones((1, 2))})[0].tolist() == [[-1, -1]]
    assert session.get_outputs()[0].shape == ["batch", 2]
    assert session.get_modelmeta().custom_metadata_map == {"alphabet": "abc"}
