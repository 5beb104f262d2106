"""Messages and assertions are known by what the code does, not by how its source reads."""

import functools
import logging
import numbers
import sys
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from planer import PlanerError, UnsupportedError
from support.conversion import OTHER, SHAPE, assert_same, convert, convert_with_warnings


def model_of(*lines):
    """A model without a source file, as one typed at a prompt is."""
    scope = {"journal": logging.getLogger("model"), "say": print, "warnings": warnings}
    scope |= {"torch": torch, "logging": logging, "log": Memory(), "notes": [], "sys": sys}
    scope |= {"numbers": numbers, "np": np, "kind_of": kind_of, "key_of": key_of, "tell": tell}
    scope |= {"GAINS": {"14x11": 2}, "exporting": torch.compiler.is_exporting}
    scope |= {"check_size": check_size, "rescale": rescale}
    exec(compile("def forward(self, x):\n " + "\n ".join(lines), "typed.py", "exec"), scope)
    return type("Typed", (nn.Module,), {"forward": scope["forward"]})()


def key_of(x):
    return f"{x.shape[2]}x{x.shape[3]}"


def tell(what, text=""):
    if what:
        print(what, text)


def check_size(shape):
    if (odd := np.array(shape) > 99).any():
        raise ValueError(f"axes {np.flatnonzero(odd)} are too long")


def rescale(x):
    if x.max() > 9:
        x /= 255


@functools.singledispatch
def kind_of(item):
    return "other"


kind_of.register(int, lambda item: "int")


class Memory:
    def keep(self, value):
        self.value = value


@pytest.mark.parametrize(
    "message",
    [
        "print(x.shape, x.max().item())",
        "say('top',\n  float(x.max()), sep='; ')",
        "journal.info('top %s', x.max().item())",
        "logging.debug('%s rows', int(x.shape[2]))",
        "warnings.warn(str(x.shape))",
        "for _ in range(2): print(x.mean().item())",
        "text = f'{x.shape[2]}x{x.shape[3]}, top {x.max():.2f}'; journal.info(text)",
        "if x.isnan().any(): warnings.warn(f'NaN in {x.shape}')",
    ],
)
def test_a_message_holds_nothing_fixed(message):
    model = model_of(message, "return x + 1")
    net, told = convert_with_warnings(model, frontend="trace")
    assert not told
    assert_same(net, model)


@pytest.mark.parametrize(
    "lines",
    [
        ("log.keep(x.max().item())", "return x + log.value"),
        ("print = log.keep", "print(x.max().item())", "return x + log.value"),
        ("print(top := x.max().item())", "return x + top"),
        ("top = f'{x.max():.0f}'", "print(top)", "return x if top == '1' else x / 255"),
        ("self.top = '%.0f' % x.max()", "return x * len(self.top)"),
        ("return x * 2 if 'nan' in str(x.sum()) else x",),
        ("if x.isnan().any(): print('NaN'); x = x.nan_to_num()", "return x"),
        ("if not torch.jit.is_tracing(): rescale(x)", "return x + 1"),
        ("assert x.max() > 100 or x.min() < 0", "return x"),
    ],
)
def test_what_only_reads_like_one_is_refused(lines):
    with pytest.raises(UnsupportedError, match="depends on the input's data"):
        convert(model_of(*lines), frontend="trace", verify=False)


@pytest.mark.parametrize(
    "check",
    [
        "assert x.max() < 100, 'too bright or too large'",
        "assert (\n  x.min() > -100 and not (x > 100).any()\n )",
        "if x.max() >= 100: raise ValueError('too bright')",
        "torch._assert(x.max() < 100, 'too bright')",
    ],
)
def test_an_assertion_on_the_data_is_checked_on_each_call(check):
    model = model_of(check, "return x + 1")
    net = convert_with_warnings(model, frontend="trace")[0]
    assert_same(net, model)
    with pytest.raises(PlanerError, match="breaks a condition"):
        net(torch.full(SHAPE, 200.0))


@pytest.mark.parametrize(
    "lines",
    [
        ("print(f'{x.shape[2]:4d} rows', f'{x.mean():.2f}' if x.dim() else '', x)",),
        ("text = 'got %s' % (x.shape,)", "text += f' or {x.shape[2]}'", "journal.info(text)"),
        ("logging.getLogger('model').info('{} by {}'.format(*x.shape[2:]))",),
        ("sys.stdout.write('x'.join(str(n) for n in x.shape) + key_of(x))",),
        ("print([f'{n}' for n in x.shape], 'x'.join(map(str, x.shape)))",),
        ("torch._assert(x.dim() == 4, f'{x.shape[2]} rows')",),
        ("tell('input', text=f'{tuple(x.shape)}')", "tell('rows', str(x.shape[2]))"),
        ("self.latest = f'{x.shape[2]} rows'", "notes.append(f'{x.shape[3]} columns')"),
        ("if not torch.jit.is_tracing() and not exporting() and x.max() > 9: print('bright')",),
        ("if not (torch.jit.is_tracing() or exporting()): assert x.max() < 99",),
        ("if not (torch.jit.is_tracing() or exporting()): check_size(x.shape)",),
        ("assert isinstance(x.shape[2], int) and type(x.shape[3]) is int",),
    ],
)
def test_text_for_people_leaves_sizes_free(lines, frontend):
    model = model_of(*lines, "return x + 1")
    assert_same(convert(model, frontend=frontend), model)


@pytest.mark.parametrize(
    "test",
    [
        "f'{x.shape[2]}x{x.shape[3]}' in GAINS",
        "GAINS.get('%dx%d' % tuple(x.shape[2:]))",
        "'{}x{}'.format(*x.shape[2:]) in GAINS",
        "'x'.join(map(str, x.shape[2:])) in GAINS",
        "key_of(x) in GAINS",
        "str(x.shape[2]) != '9'",
        "'14' in repr(x.shape)",
        "f'{x.shape[2] / 4:.1f}' == '3.5'",
        "isinstance(x.shape[2], int) and x.shape[2] > 10",
        "isinstance(x.shape[2] / 2, numbers.Real) and x.shape[2] > 10",
        "not isinstance(x.shape[2], (torch.Tensor, torch.SymInt)) and x.shape[2] > 10",
        "not torch.is_tensor(x.size(2)) and x.shape[2] > 10",
        "type(x.shape[2]) is int and x.shape[2] > 10",
        "x.shape[2].__class__ is int and x.shape[2] > 10",
        "not hasattr(x.shape[2], 'device') and x.shape[2] > 10",
        "np.isscalar(x.shape[2]) and x.shape[2] > 10",
        "kind_of(x.shape[2]) == 'int' and x.shape[2] > 10",
        "not torch.jit.is_tracing() and not exporting() and x.shape[2] > 10",
        "not (torch._C._get_tracing_state() or torch.compiler.is_compiling()) and x.shape[2] > 10",
    ],
)
def test_a_hidden_test_of_a_size_is_a_condition(test, frontend):
    model = model_of(f"return x * 2 if {test} else x * 3")
    net, told = convert_with_warnings(model, frontend=frontend, verify=False)
    assert "typed.py:2" in told or "test_messages.py" in told
    assert_same(net, model, SHAPE)
    with pytest.raises(PlanerError, match="breaks a condition|expected shape"):
        net(torch.randn(OTHER))
    assert not {"isinstance", "type", "hasattr"} & model.forward.__globals__.keys()


def test_a_size_matches_the_pattern_of_an_int(frontend):
    model = model_of("match x.shape[2]:", " case int(): return x * 2", "return x * 3")
    assert_same(convert(model, frontend=frontend), model)


def test_the_path_of_an_ordinary_call_is_converted(frontend):
    model = model_of("return x + 1 if torch.jit.is_tracing() or exporting() else x + 2")
    assert_same(convert(model, frontend=frontend), model)


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        ("not (torch.jit.is_tracing() or exporting()) and x.max() > 9", "asks whether it is being"),
        ("f'{x.max():.0f}' == '255'", "depends on the input's data"),
        ("type(x) is torch.Tensor and x.max() > 9", "depends on the input's data"),
        ("'inf' in repr(x)", "depends on the input's data"),
    ],
)
def test_a_hidden_test_of_the_data_is_refused(test, reason, frontend):
    with pytest.raises(UnsupportedError, match=reason):
        convert(model_of(f"return x / 255 if {test} else x * 1"), frontend=frontend, verify=False)
