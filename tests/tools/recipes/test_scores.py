"""The graph or the recipe says whether scores are logits, and never the values of one input."""

import numpy as np
import pytest

import planer
from support.models.small_nets import chain as named
from support.models.tiling_models import chain


def scores(layers, x, **options):
    net = chain(*layers, shape=(None, len(x)))
    rows = planer.predict(net, np.float32([x]), top=len(x), **options)
    return [row["score"] for row in sorted(rows, key=lambda row: row["class"])]


@pytest.mark.parametrize("x", [[-0.3], [0.1], [0.95], [1.05], [0.2, 0.7, 0.1], [-2, 7, 1]])
def test_logits_of_any_size_become_probabilities(x):
    special = pytest.importorskip("scipy.special")
    expected = special.softmax(x) if len(x) > 1 else special.expit(x)
    ending = planer.Softmax() if len(x) > 1 else planer.Sigmoid()
    for layers in [planer.Neg(), planer.Neg()], [ending, planer.Flatten()]:
        assert scores(layers, x) == pytest.approx(expected, abs=1e-5)


def test_a_log_softmax():
    expected = scores([planer.Softmax()], [1, 2])
    for more in [], [planer.Unary("exp")]:
        assert scores([planer.LogSoftmax(), *more], [1, 2]) == pytest.approx(expected, abs=1e-5)


def test_the_recipe_may_say_what_the_scores_are():
    assert scores([planer.Neg()], [0, 0, 0], apply="sigmoid") == [0.5] * 3
    assert scores([planer.Neg()], [-0.25, -0.75], logits=False) == [0.25, 0.75]


def test_an_infinite_logit_is_the_best():
    assert scores([planer.Neg()], [0, -np.inf, np.inf]) == [0, 1, 0]


def test_classes_keep_their_order_where_probabilities_vanish():
    rows = planer.predict(chain(planer.Neg(), shape=(1, 3)), np.float32([[9e3, 0, 5e3]]), top=3)
    assert [row["class"] for row in rows] == [1, 2, 0]


def test_features_are_no_class_scores(cli, refused):
    layers = ("inner", "dense", (3, 16)), ("relu", "relu", None), ("last", "dense", (16, 2))
    named(*layers).save("whole")
    named(*layers[:2]).save("headless")
    np.save("x.npy", np.float32([[1, 2, 3]]))
    cli("run whole x.npy -o y.csv")
    refused("run whole x.npy --select inner -o z.csv", "features, not class scores")
    given = planer.read_net("whole")(np.load("x.npy")).max()
    assert f"{given:.1%}" in cli("run whole x.npy --top 1 --no-logits").out
    refused("run headless x.npy -o z.csv", "features, not class scores")
