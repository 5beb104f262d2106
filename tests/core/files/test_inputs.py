"""Inputs as people pass them."""

import numpy as np
import pytest

from planer import Conv2d, InputError, Layer, LayerError, Net, ReLU, read_net
from planer_core import Graph, Node, Value
from support.accuracy import assert_matches
from support.model_files import IMAGE, saved, small_net

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 3, 6, 8))


class ByHand(Net):
    def __init__(self):
        self.inner = small_net()

    def forward(self, x):
        x *= 1
        return self.inner(x)


@pytest.fixture(params=["from a file", "by hand"])
def net(request, tmp_path):
    return ByHand() if request.param == "by hand" else read_net(saved(tmp_path)[0])


def tensor(x, dtype, **options):
    import torch

    return torch.tensor(x, dtype=getattr(torch, dtype), **options)


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "form",
    [
        *(lambda x, t=t: x.astype(t) for t in ("f8", "f2", "u1", "u2", "i8", "?", ">f4", ">u2")),
        lambda x: (x * 2**23).astype("u4"),
        lambda x: (x - 128).astype("i1"),
        lambda x: np.asfortranarray(x, "f4"),
        lambda x: x.astype("f4")[:, ::-1, ::-1, ::2],
        lambda x: np.broadcast_to(x.astype("f4")[:, :1], x.shape),
        lambda x: read_only(x.astype("f4")),
        lambda x: np.frombuffer(b"\0" + x.astype("f4").tobytes(), "f4", offset=1).reshape(x.shape),
        lambda x: np.ma.array(x),
        lambda x: x.tolist(),
        lambda x: tensor(x, "float32", requires_grad=True),
        lambda x: tensor(x, "bfloat16"),
        lambda x: tensor(x, "uint8").transpose(2, 3),
    ],
)
def test_forms_give_the_float32_result_and_are_not_changed(net, form):
    given = form(PIXELS)
    values = given if isinstance(given, list) else given.tolist()
    assert_matches(net(given), small_net()(np.array(values, np.float32)))
    assert (given if isinstance(given, list) else given.tolist()) == values


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (IMAGE + 1j, "real numbers"),
        (None, "real numbers"),
        ("cat.png", "real numbers"),
        ([[1, 2], [3]], "not an array"),
        (np.ma.masked_less(IMAGE, 0), "masked"),
        (np.full(IMAGE.shape, 1e300), "float32 cannot hold"),
    ],
)
def test_what_is_no_image(net, given, cause):
    with pytest.raises(InputError, match=cause):
        net(given)


def declaring(shape=None, dtype="float32"):
    x, y = Value("image", shape, dtype), Value()
    return Net.from_graph(Graph([x], [Node.of(ReLU(), [x], [y])], y))


@pytest.mark.parametrize("values", [[256], [-1], [0.5], [np.nan]])
def test_integer_inputs_never_wrap(values):
    assert declaring(dtype="uint8")([255.0]).tolist() == [255]
    with pytest.raises(InputError, match="uint8 cannot hold"):
        declaring(dtype="uint8")(values)


@pytest.mark.parametrize(
    ("shape", "hint"),
    [
        ((3, 8, 8), "lack the batch axis"),
        ((8, 8, 3), "HWC"),
        ((30, 45, 3), "HWC"),
        ((2, 8, 8, 3), "NHWC"),
        ((1, 4, 8, 8), None),
        ((1, 3, 9, 3), None),
        ((5,), None),
    ],
)
def test_a_wrong_shape_says_what_was_expected_and_what_came(shape, hint):
    with pytest.raises(InputError) as caught:
        declaring((None, 3, 8, 8))(np.zeros(shape))
    problem, _, advice = str(caught.value).partition(". ")
    assert problem == f"input 'image': expected shape (any, 3, 8, 8), got {shape}"
    assert hint in advice if hint else not advice


@pytest.mark.parametrize(("shape", "hint"), [((6, 8, 3), "HWC"), ((3, 6, 8), "batch axis")])
def test_a_net_that_declares_no_shape_gives_the_hints_too(net, shape, hint):
    with pytest.raises(LayerError, match=hint):
        net(np.zeros(shape))


def test_a_wrong_number_of_inputs(net):
    with pytest.raises(InputError, match="input"):
        net(IMAGE, IMAGE)


def test_an_error_inside_names_the_layer_and_its_shapes():
    layers = [("pool", "maxpool", (2,)), ("join", "concat", None)]
    net = Net().load_json(layers, [("x", ["pool"], "y"), (["x", "y"], ["join"], "z")])
    with pytest.raises(LayerError, match=r"'join'.*\(1, 3, 6, 8\) and \(1, 3, 3, 4\)"):
        net(IMAGE)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError, ZeroDivisionError])
def test_a_failed_call_leaves_the_net_as_it_was(failure):
    class Fussy(Layer):
        def forward(self, x):
            if np.abs(x).max() > 1e3:
                raise failure
            return x

    conv, (x, a, b, y) = Conv2d(3, 3, 3, 1), [Value() for _ in range(4)]
    nodes = [Node.of(conv, [x], [a]), Node.of(Fussy(), [a], [b]), Node.of(conv, [b], [y])]
    net = Net.from_graph(Graph([x], nodes, y))
    net.load_weights(np.random.default_rng(0).normal(size=84))
    with pytest.raises(failure if failure is KeyboardInterrupt else LayerError):
        net(IMAGE * 1e6)
    assert_matches(net(IMAGE), conv(conv(IMAGE)))
