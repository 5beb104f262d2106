"""A net takes the example that it was converted with, whatever holds its tensors."""

from collections import OrderedDict, UserList, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import pytest
import torch
from torch import nn

import planer
from planer_core import InputError, UnsupportedError
from support.accuracy import assert_matches
from support.conversion import convert

Pair = namedtuple("Pair", "a b")


@dataclass(frozen=True, slots=True)
class Record:
    a: torch.Tensor
    b: torch.Tensor
    gain: float = 2.0


class Reader(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.read = read

    def forward(self, x, negate, memory):
        return (-x if negate else x) + self.read(memory)


CONTAINERS = {
    "tuple of one": (lambda a, b: (a,), lambda m: m[0]),
    "dict of one": (lambda a, b: {"a": a}, lambda m: m["a"]),
    "dict": (lambda a, b: OrderedDict([(7, a), (None, b)]), lambda m: m[7] - m[None]),
    "read-only": (lambda a, b: MappingProxyType({"a": a, "b": b}), lambda m: m["a"] - m["b"]),
    "named tuple": (Pair, lambda m: m.a - m.b),
    "deque": (lambda a, b: deque([a, b]), lambda m: m.popleft() - m.pop()),
    "user list": (lambda a, b: UserList([a, 3, None, b]), lambda m: m[0] * m[1] - m[3]),
    "dataclass": (Record, lambda m: m.a * m.gain - m.b),
    "object": (lambda a, b: SimpleNamespace(a=a, rest=[{"b": b}]), lambda m: m.a - m.rest[0]["b"]),
    "result of max": (lambda a, b: a.max(0), lambda m: m.values + m.indices),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_saved_net_takes_the_containers_of_its_example(name, frontend, tmp_path):
    wrap, read = CONTAINERS[name]
    model = Reader(read)
    x, a, b = torch.randn(3, 2, 3)
    convert(model, (x, True, wrap(a, b)), tmp_path / "net", frontend=frontend, verify=False)
    net, (x, a, b) = planer.read_net(tmp_path / "net"), torch.randn(3, 4, 3)
    expected = model(x, True, wrap(a, b))
    assert_matches(net(x, True, wrap(a, b)), expected)
    assert_matches(net(memory=wrap(a, b), x=x), expected)
    assert_matches(net({"x": x, "negate": True, "memory": wrap(a, b)}), expected)


def test_keys_say_which_tensor_is_which_and_nothing_is_ignored():
    model, (x, a, b) = Reader(lambda m: m["a"] * m["size"][0] - m["b"]), torch.randn(3, 2, 3)
    net = convert(model, (x, False, {"a": a, "b": b, "size": (2, 3)}))
    for ours in net(x, memory={"b": b, "a": a}), net(x, a, b), net(x, memory=[a, b]):
        assert_matches(ours, x + 2 * a - b)
    for named, message in [
        ({"negate": True, "memory": (a, b)}, "negate was fixed as False"),
        ({"memory": {"a": a, "b": b, "size": (5, 3)}}, "memory.size.0 was fixed as 2"),
        ({"memory": {"a": a, "b": b, "size": (2,)}}, "memory.size .* lacks 1"),
        ({"memory": {"a": a}}, "memory .* lacks b"),
        ({"memory": {"a": a, "b": b, "c": b}}, "memory .* cannot have 'c'"),
        ({"memory": (a, b, b)}, "memory must hold 2 arrays"),
    ]:
        with pytest.raises(InputError, match=message):
            net(x, **named)


def test_a_lone_dict_and_variable_arguments():
    class Batched(nn.Module):
        def forward(self, batch):
            return batch["a"] - batch["b"]

    class Variable(nn.Module):
        def forward(self, *items, **more):
            return items[0][0] * items[1] - items[0][1]

    a, b = torch.randn(2, 2, 3)
    net = convert(Batched(), {"a": a, "b": b})
    assert_matches([net({"b": b, "a": a}), net(b=b, a=a)], [a - b] * 2)
    assert_matches(convert(Variable(), ((a, b), 2))((b, a), 2), b * 2 - a)


def test_tensors_that_cannot_become_inputs_are_refused():
    x = torch.randn(2, 3)
    with pytest.raises(UnsupportedError, match="memory holds tensors in a set"):
        convert(Reader(sum), (x, False, {x}))
    loop = SimpleNamespace(a=x)
    loop.parent = loop
    with pytest.raises(UnsupportedError, match="memory holds itself"):
        convert(Reader(lambda m: m.a), (x, False, loop))
