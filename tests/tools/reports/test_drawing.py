import itertools
import sys
import types
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer
from planer_tools._drawing import Diagram, Node
from planer_tools._drawing._cards import family_colour, make_cards
from planer_tools._drawing._layout import arrange
from planer_tools._drawing._routing import Router
from planer_tools._drawing._scene import text_width
from planer_tools._reports.drawing import diagram
from support.models.small_nets import UNet, chain

AWKWARD_NAMES = ["<script>&amp;\"'", r"$\frac{$", "$x^2$", "卷积", "a --> b", "]]>"]


def texts(path):
    return [item.text for item in ElementTree.parse(path).iterfind(".//{*}text")]


def compose(net, shapes):
    return diagram(net.graph, shapes)._scene


def routed(net):
    network = net.to_networkx()
    nodes = {key: Node(n["family"], n["kind"], n["name"]) for key, n in network.nodes(data=True)}
    cards = make_cards(nodes, network.edges)
    layout = arrange(cards)
    return cards, layout, Router(layout).run(0, 0)


def test_svg_holds_names_arguments_shapes_and_colours(tmp_path):
    net = UNet()
    net.show(tmp_path / "net.svg", (2, 1, 32, 48))
    shown = texts(tmp_path / "net.svg")
    assert set(net.layers) <= set(shown)
    assert {"1→4, kernel=3", "\N{MULTIPLICATION SIGN}".join(["2", "8", "32", "48"])} <= set(shown)
    for family in "convolution", "activation", "pooling":
        assert family_colour(family) in (tmp_path / "net.svg").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text(tmp_path):
    net = chain(*[(name, "relu", None) for name in [*AWKWARD_NAMES, "two\nlines\0"]])
    net.show(tmp_path / "net.svg")
    assert {*AWKWARD_NAMES, r"two\nlines\x00"} <= set(texts(tmp_path / "net.svg"))
    net.show(tmp_path / "net.png")  # TeX would refuse the second name
    assert (tmp_path / "net.png").stat().st_size


def test_png_paints_each_label_where_the_scene_has_it(tmp_path):
    from PIL import Image

    net = UNet(2)
    net.show(str(tmp_path / "net.PNG"))
    scene, grey = compose(net, None), np.asarray(Image.open(tmp_path / "net.PNG").convert("L"))
    zoom = grey.shape[1] / scene.width
    for label in scene.labels:
        width = text_width(label.text, label.size, label.bold)
        left = label.x - width * label.to_the_left
        top, bottom, left, right = (
            round(zoom * v) for v in (label.y - 6, label.y, left, left + width)
        )
        assert np.ptp(grey[top:bottom, left:right]) > 80, label


def test_a_plain_list_of_nodes_and_edges_is_drawn():
    nodes = {
        "a": Node("input", "flour"),
        "b": Node("baking", "oven", "left", ["200 < 220"], "1 kg"),
    }
    svg = ElementTree.fromstring(Diagram(nodes, [("a", "b")], "Serves two.").to_svg())
    shown = [item.text for item in svg.iterfind(".//{*}text")]
    assert shown == ["flour", "oven", "left", "1 kg", "200 < 220", "baking", "Serves two."]
    assert len(svg.findall("{*}path")) == 1


def test_constant_operands_are_shown():
    class Scaled(planer.Net):
        def forward(self, x):
            return x * 0.25 + np.ones(7, np.float32)

    assert {"0.25", "constant 7"} <= {label.text for label in compose(Scaled(), [(7,)]).labels}


def test_a_unet_is_a_u_with_level_skips():
    _, layout, routes = routed(UNet(4))
    assert layout.is_u
    skips = [route for route in routes if route.target.rank - route.source.rank > 1]
    assert len(skips) == 4
    assert all(np.ptp([y for _, y in route.points]) < 0.01 for route in skips)


@st.composite
def tangles(draw):
    """Nets with branches and skips of any length, some tall enough to be folded."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    layers, flow = [], []
    for n in range(1, draw(st.sampled_from([3, 12, 40, 150]))):
        reach = random.choice([1, 2, 4, n], random.integers(1, 4), p=[0.5, 0.25, 0.2, 0.05])
        reads = sorted({f"v{max(0, n - random.integers(1, r + 1))}" for r in reach})
        kind = "add" if len(reads) > 1 else random.choice(["relu", "identity"])
        layers.append((f"layer{n}", str(kind), None))
        flow.append((reads, [f"layer{n}"], f"v{n}"))
    return planer.Net().load_json(layers, flow)


@given(tangles())
def test_cards_are_apart_and_every_connection_goes_round_them(net):
    cards, _, routes = routed(net)
    boxes = np.array([(c.x, c.y, c.x + c.width, c.y + c.height) for c in cards])

    def overlaps(low, high):
        return int(((boxes[:, :2] + 0.1 < high) & (boxes[:, 2:] - 0.1 > low)).all(1).sum())

    assert all(overlaps(box[:2], box[2:]) == 1 for box in boxes)
    assert {(r.source, r.target) for r in routes} == {(c, t) for c in cards for t in c.targets}
    for source, target, points in routes:
        for card, (x, y) in (source, points[0]), (target, points[-1]):
            assert -0.1 < x - card.x < card.width + 0.1 and -0.1 < y - card.y < card.height + 0.1
        for start, stop in itertools.pairwise(np.array(points)):
            assert np.isclose(start, stop, atol=0.02).any()
            assert overlaps(np.minimum(start, stop), np.maximum(start, stop)) == 0


def test_a_notebook_gets_svg(monkeypatch):
    shown = []
    shell = types.SimpleNamespace(kernel=object())
    display = types.SimpleNamespace(display=shown.append, SVG=lambda data: data)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    UNet(1).show()
    assert [ElementTree.fromstring(svg).tag[-3:] for svg in shown] == ["svg"]


def test_without_a_display_it_says_so():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    with pytest.warns(UserWarning) as caught:
        UNet(1).show()
    pyplot.close("all")
    assert "no display" in str(caught[0].message)


def test_refusals(tmp_path, monkeypatch):
    with pytest.raises(planer.InputError, match=r"\.svg or \.png"):
        UNet(1).show(tmp_path / "net.doc")
    with pytest.raises(planer.FileError, match="was not written"):
        UNet(1).show(tmp_path / "absent" / "net.svg")
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(planer.PluginError, match="pip install networkx"):
        UNet(1).show(tmp_path / "net.svg")
