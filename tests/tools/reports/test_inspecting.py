import numpy as np
import pytest

import planer
from support.accuracy import assert_matches
from support.models.small_nets import UNet, chain

X = np.random.default_rng(0).standard_normal((1, 3, 12, 20)).astype(np.float32)


class Halve(planer.Layer):
    """A stranger's layer, without any optional method."""

    def forward(self, x):
        return x[..., ::2]


class Positives(planer.Layer):
    def forward(self, x):
        return x[x > 0]


class Pipeline(planer.Net):
    def __init__(self, *steps):
        self.steps = steps

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


def classifier():
    rows = ("c", "conv", (3, 8, 3, 2)), ("r", "relu", None), ("f", "flatten", None)
    return chain(*rows, ("d", "dense", (8 * 6 * 10, 5)))


def test_summary_counts_as_pytorch_does():
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, 2, 1), torch.nn.Flatten(), torch.nn.Linear(480, 5)
    )
    with FlopCounterMode(display=False) as counter:
        model(torch.from_numpy(X))
    report = classifier().summary(X.shape)
    rows = {row.name: row for row in report.layers}
    assert report.parameters == sum(weight.numel() for weight in model.parameters())
    assert rows["c"].flops + rows["d"].flops == counter.get_total_flops()
    assert report.flops == sum(row.flops for row in report.layers)
    assert [row.shapes[0] for row in report.layers] == [(1, 8, 6, 10)] * 2 + [(1, 480), (1, 5)]
    assert "1x8x6x10" in report and repr(report) == str(report) and "assumed" not in report


def test_an_assumed_size_is_said_to_be_one():
    assert "1x1x224x224 (assumed)" in UNet().summary()


def test_without_a_size_that_fits_shapes_are_unknown():
    report = classifier().summary()
    assert [row.shapes for row in report.layers] == [(None,)] * 4
    assert report.parameters == 8 * 28 + 5 * 481


def test_shared_weights_count_once_and_each_use_costs():
    conv = planer.Conv2d(3, 3, 1, 1)
    once, twice = Pipeline(conv).summary(X), Pipeline(conv, conv).summary(X)
    assert (twice.parameters, twice.flops) == (12, 2 * once.flops)


def test_layers_without_optional_methods(tmp_path):
    net = Pipeline(Halve(), planer.ReLU(), Positives(), planer.ReLU())
    report = net.summary(X.shape)
    assert [row.shapes[0] for row in report.layers] == [(1, 3, 12, 10)] * 2 + [None] * 2
    assert report.layers[0].flops is None and "without the 3 marked ?" in report
    assert "halve" in net.profile(X, repeat=1).kinds
    net.show(tmp_path / "net.svg")
    assert "halve" in (tmp_path / "net.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 3, 8, 8)] * 2, "one shape for each input"),
        (["big"], "a shape is a tuple"),
        ([(1, 3, -1, 8)], "negative"),
        ([(1, 5, 12, 20)], "layer 'c'"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(planer.PlanerError, match=message):
        classifier().summary(*shapes)


def test_networkx_graph():
    import networkx as nx

    graph = UNet(1).to_networkx((1, 1, 8, 8))
    path = ["x", "downs.0", "relu", "pool", "downs.1", "relu_1", "double", "join", "ups.0"]
    expected = nx.path_graph([*path, "relu_2", "output"], nx.DiGraph)
    expected.add_edge("relu", "join")
    assert set(graph.edges) == set(expected.edges)
    assert graph.edges["pool", "downs.1"]["shape"] == (1, 4, 4, 4)
    node = graph.nodes["join"]
    assert (node["kind"], node["family"], node["shape"]) == ("concat", "shape", (1, 8, 8, 8))


def test_profile_gives_each_step_its_own_time(monkeypatch):
    now = [0.0]

    class Slow(planer.Layer):
        def forward(self, x):
            now[0] += 2
            return x + 1

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    report = Pipeline(Slow(), Halve(), Slow()).profile(X)
    assert [row[::2] for row in report.layers] == [("steps.0", 2), ("steps.1", 0), ("steps.2", 2)]
    assert (report.kinds, report.total) == ({"slow": 4, "halve": 0}, 4)
    assert "50.0%" in report
    with pytest.raises(planer.InputError, match="repeat"):
        classifier().profile(X, repeat=0)


def test_a_value_that_fusion_removes_can_be_read():
    import torch

    net = classifier()
    weight, bias = (torch.tensor(getattr(net.layers["c"], name)) for name in ("weight", "bias"))
    expected = torch.conv2d(torch.from_numpy(X), weight, bias, 2, 1)
    assert len(net.profile(X, repeat=1).layers) < len(net.layers)
    assert_matches(net.values(["c", "r"], X), {"c": expected, "r": expected.relu()})
