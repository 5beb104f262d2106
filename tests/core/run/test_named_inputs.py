"""Inputs by name, in every way in which a net takes inputs."""

from collections import UserDict

import numpy as np
import pytest

from planer_core import InputError, Net, read_net

pytestmark = pytest.mark.usefixtures("toys")

A, B, C = np.float32([[1, 2], [30, 50], [700, 1100]])
EXPECTED = (A - B) / C


class Formula(Net):
    def forward(self, ids, past_0, past_1):
        return (ids - past_0) / past_1


@pytest.fixture
def net(tmp_path):
    Formula().save(tmp_path / "net")
    return read_net(tmp_path / "net")


CALLS = [
    lambda f, a, b, c: f(past_1=c, ids=a, past_0=b),
    lambda f, a, b, c: f(a, past_1=c, past_0=b),
    lambda f, a, b, c: f(UserDict(past_1=c, ids=a, past_0=b)),
    lambda f, a, b, c: f(past=[(b, None), (c,)], ids=a),
]


@pytest.mark.parametrize("call", CALLS)
def test_a_saved_net_takes_inputs_by_name(net, call):
    np.testing.assert_array_equal(call(net, A, B, C), EXPECTED)
    first = call(lambda *args, **named: net.values("sub", *args, **named), A, B, C)
    np.testing.assert_array_equal(first, A - B)
    assert call(net.profile, A, B, C).layers


@pytest.mark.parametrize("call", CALLS)
def test_so_does_a_saved_net_inside_one_built_by_hand(net, call):
    class Outer(Net):
        inner = net

        def forward(self, a, b, c):
            return call(self.inner, a, b, c) * 2

    for outer in Outer(), Net.from_graph(Outer().graph):
        np.testing.assert_array_equal(outer(A, c=C, b=B), EXPECTED * 2)


@pytest.mark.parametrize("call", CALLS[:3])
def test_a_net_built_by_hand_takes_inputs_by_name(call):
    np.testing.assert_array_equal(call(Formula(), A, B, C), EXPECTED)


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ([A], {"past_1": C}, r"\(ids, past_0, past_1\), and the call lacks past_0$"),
        ([], {"id": A, "past": (B, C)}, "none is named 'id': did you mean 'ids'"),
        ([A, B, C], {"use_cache": True}, "none is named 'use_cache'$"),
        ([A, B, C], {"ids": A}, "'ids' was given twice"),
        ([A], {"past": (B, C), "past_1": C}, "'past_1' was given twice"),
        ([A], {"past": (B, C, C)}, "past must hold 2 arrays in tuples or lists, and holds 3"),
        ([A], {"past": {"values": C, "keys": B}}, "past must hold 2 arrays"),
        ([A, B, C, C], {"ids": A}, "takes 3 input.*and got 4"),
    ],
)
def test_wrong_names_are_explained(net, inputs, named, message):
    with pytest.raises(InputError, match=message):
        net(*inputs, **named)
