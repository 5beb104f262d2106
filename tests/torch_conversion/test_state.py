"""State that reaches the result is refused, any other converts, and all is left as it was."""

import collections
import dataclasses
import itertools
import logging
import pickle
import queue
import random
import time  # noqa: F401 (for the lines that the models run)
import types

import numpy as np
import pytest
import torch
from torch import nn

from planer import ConversionError, UnsupportedError
from support import torchscript
from support.conversion import SHAPE, assert_same, convert, convert_with_warnings

LOG = logging.getLogger("model")


@dataclasses.dataclass(slots=True)
class Clock:
    ticks: int = 0


class Keeper(nn.Module):
    """Holds one of everything, and runs the lines that it is given before it returns `y`."""

    shared = 0

    def __init__(self, *lines):
        super().__init__()
        self.calls, self.epoch, self.gain, self.last, self.ready = 0, 0, 1.0, None, False
        self.frames, self.ring = [], collections.deque(maxlen=500)
        self.window = collections.deque([torch.zeros(())] * 300, maxlen=300)
        self.table, self.clock = {"calls": 0, "gain": 2.0, "inner": {"seen": [0]}}, Clock()
        self.space, self.array = types.SimpleNamespace(calls=0), np.zeros(3)
        self.counter, self.listed = itertools.count(), [torch.zeros(())]
        self.steps, self.levels = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(300))
        self.conv = nn.Conv2d(4, 4, 1)
        scope = globals() | {"shadow": 0}
        exec("def step(self, x, y):\n " + "\n ".join([*lines, "return y"]), scope)
        self.step = scope["step"]

    def forward(self, x):
        return self.step(self, x, x * 3)

    def contents(self):
        own = {k: v for k, v in vars(self).items() if k[0] != "_" and k not in ("step", "counter")}
        tensors = [tensor.tolist() for tensor in self.state_dict().values()]
        return repr((own, tensors, self.counter, Keeper.shared, self.step.__globals__["shadow"]))


MATTERS = {
    "calls": ("self.calls += 1", "if self.calls % 100000 == 0: y = y * 2"),
    "calls, unseen on samples": ("self.calls += 1", "if self.calls > 99: y = y.clamp(max=1e9)"),
    "calls, as a factor": ("self.calls += 1", "y = y * (1 + self.calls // 1000)"),
    "calls, as an index": ("self.calls += 1", "y = y * [1, 2][self.calls // 1000 % 2]"),
    "calls, by a cast": ("self.calls += 1", "y = y + int(self.calls / 1000)"),
    "calls, as text": ("self.calls += 1", "y = y * len(str(self.calls))"),
    "calls, by a limit": ("self.calls += 1", "y = y * max(1, self.calls - 1000)"),
    "calls, in two tests": (
        "self.calls += 1",
        "n = bool(self.calls > 50) + bool(self.calls % 70 == 0)",
        "y = y * 2 if n == 2 else y",
    ),
    "calls, later": (
        "y = y * 2 if self.epoch > 5 else y",
        "self.calls += 1",
        "if self.calls % 100 == 0: self.epoch += 1",
    ),
    "calls, by a flag": (
        "y = y * 2 if self.ready is True else y",
        "self.calls += 1",
        "if self.calls == 100: self.ready = True",
    ),
    "ready": ("y = y if self.ready else y.clamp(max=1e9)", "self.ready = True"),
    "last": ("if self.last is None: self.last = x.mean()", "y = y - self.last"),
    "last, each call": ("y = y if self.last is None else y + 0 * self.last", "self.last = x"),
    "frames": ("self.frames.append(x)", "if len(self.frames) > 400: y = y - self.frames[-400]"),
    "frames, by an error": (
        "self.frames.append(x)",
        "try: y = y - self.frames[400]",
        "except IndexError: pass",
    ),
    "ring": ("self.ring.append(x)", "y = y - self.ring[0] if len(self.ring) == 500 else y"),
    "ring, summed": ("self.ring.append(x)", "y = sum(self.ring) / len(self.ring)"),
    "window": ("self.window.append(x.mean())", "y = y - self.window[0]"),
    "window, of gaps": ("self.window.append(None)", "y = y * 2 if self.window[0] is None else y"),
    "levels": ("self.levels = torch.cat([self.levels[1:], x.mean()[None]])", "y -= self.levels[0]"),
    "levels, in place": (
        "self.levels[:-1] = self.levels[1:].clone()",
        "self.levels[-1] = x.mean()",
        "y = y - self.levels[0]",
    ),
    "steps": ("self.steps += 1", "y = y * (1 + (self.steps > 1000))"),
    "steps, in a branch": ("self.steps.data += 1", "if self.steps > 1000: y = y * 2"),
    "listed": ("self.listed[0] += 1", "y = y + self.listed[0] // 1000"),
    "table.calls": ("self.table['calls'] += 1", "y = y + self.table['calls'] // 1000"),
    "table.inner.seen": ("(s := self.table['inner']['seen'])[0] += 1", "y = y + s[0] // 1000"),
    "clock.ticks": ("self.clock.ticks += 1", "y = y + self.clock.ticks // 1000"),
    "space.calls": ("self.space.calls += 1", "y = y + self.space.calls // 1000"),
    "array": ("self.array[1] += 1", "y = y * 2 if self.array.sum() > 1000 else y"),
    "counter": ("y = y * 2 if next(self.counter) > 1000 else y",),
    "Keeper.shared": ("Keeper.shared += 1", "y = y + self.shared // 1000"),
    "shadow": ("global shadow", "shadow += 1", "y = y + shadow // 1000"),
}


@pytest.mark.parametrize("case", MATTERS)
def test_state_that_reaches_the_result_is_named_and_undone(case):
    model = Keeper(*MATTERS[case])
    before = model.contents()
    with pytest.raises(UnsupportedError, match=f"changes.* '{case.partition(',')[0]}'.*no state"):
        convert(model, torch.zeros(SHAPE), verify=False)
    assert model.contents() == before


HARMLESS = {
    "counts": ("self.calls += 1", "self.steps += 1", "self.array += 1", "next(self.counter)"),
    "logs now and then": (
        "self.calls += 1",
        "if self.calls % 100 == 0: LOG.info(f'{self.calls} calls, {len(self.frames)} frames')",
    ),
    "wraps around": ("self.calls += 1", "if self.calls >= 10: self.calls, self.epoch = 0, 1"),
    "bounded history": ("self.frames.append(y)", "while len(self.frames) > 9: self.frames.pop(0)"),
    "statistics": (
        "self.levels = 0.9 * self.levels + 0.1 * x.mean()",
        "self.ring.append(x)",
        "self.gain += time.perf_counter()",
    ),
    "settings beside a count": ("self.table['calls'] += 1", "y = y * self.table['gain']"),
    "written first": ("self.last = x.tanh()", "y = y + self.last"),
    "collected": ("self.frames.clear()", "self.frames += [x, y]", "y = torch.cat(self.frames)"),
    "newest entry": ("self.frames.append(x.tanh())", "y = y + self.frames[-1]"),
    "scratch": ("self.levels[:4] = x.mean((0, 2, 3))", "y = y - self.levels[:4, None, None]"),
    "masked weights": (
        "self.conv.weight.data *= torch.eye(4)[..., None, None]",
        "y = self.conv(y)",
    ),
    "lazy constant": (
        "if self.last is None: self.last = x.new_ones(1).cumsum(0)",
        "y += self.last",
    ),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_other_state_converts_and_is_undone(case, frontend):
    model = Keeper(*HARMLESS[case])
    before = model.contents()
    net = convert(model, frontend=frontend)
    assert model.contents() == before
    assert_same(net, model)


def test_a_grid_is_cached_beside_a_counter(frontend):
    model = Keeper(
        "self.calls += 1",
        "if self.last is None or self.last.shape[0] != x.shape[3]:",
        " self.last = torch.arange(x.shape[3]).type_as(x)",
        "y = y + self.last",
    )
    assert_same(convert(model, frontend=frontend), model)


def test_a_norm_that_stays_in_training_only_keeps_statistics():
    model = Keeper("y = self.last.train()(y)")
    model.last = nn.BatchNorm2d(4)
    net, told = convert_with_warnings(model)
    assert "as in training" in told
    assert not model.last.running_mean.any()
    assert_same(net, model)


def test_a_size_that_is_kept_from_the_last_call_is_state():
    model = Keeper("y = y * (self.last or 1) / x.shape[2]", "self.last = x.shape[2]")
    model(torch.randn(SHAPE))
    with pytest.raises(ConversionError, match="after other inputs.*no state"):
        convert(model)
    assert model.last == SHAPE[2]


def counting():
    count = 0

    def step(self, x, y):
        nonlocal count
        count += 1
        return y + count // 1000

    return step


def test_state_in_a_closure_is_found():
    model = Keeper()
    model.step = counting()
    with pytest.raises(UnsupportedError, match="'count'"):
        convert(model)
    assert model.step.__closure__[0].cell_contents == 0


def test_a_queue_is_left_empty():
    model = Keeper("self.last.put(x)", "y = y - self.last.get() if self.last.qsize() > 99 else y")
    model.last = queue.Queue()
    with pytest.raises(UnsupportedError, match="no state"):
        convert(model)
    assert model.last.empty()


@pytest.mark.parametrize("source", [random.Random(0), np.random.default_rng(0)])
def test_a_source_of_random_numbers_is_state(source):
    model = Keeper("y = y * 2 if self.last.random() < 1e-9 else y")
    model.last, before = source, pickle.dumps(source)
    with pytest.raises(UnsupportedError, match="'last'"):
        convert(model)
    assert model.last is source
    assert pickle.dumps(source) == before


def test_a_generator_is_not_used_up():
    model = Keeper("y = y + next(self.last) // 1000")
    model.last = (number for number in range(5))
    with pytest.raises(UnsupportedError, match="'last'"):
        convert(model)
    assert next(model.last) == 0


class WarmsUp(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.Buffer(torch.zeros(()))

    def forward(self, x):
        self.steps.add_(1)
        return x * (1 + (self.steps > 1000).float())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["scripted", "exported"])
def test_a_program_whose_buffer_counts_is_refused(kind):
    example = (torch.randn(SHAPE),)
    model = WarmsUp()
    program = (
        torchscript.script(model) if kind == "scripted" else torch.export.export(model, example)
    )
    with pytest.raises(UnsupportedError, match="each call changes 'steps'"):
        convert_with_warnings(program, example)
