"""Every kind of model, example and result; and the caller's model stays as it was."""

import collections
import copy
import dataclasses
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

import planer
from planer_torch import _reader, conversion_report, torch2planer
from support import torchscript
from support.accuracy import assert_matches
from support.conversion import OTHER, SHAPE, assert_same, convert, convert_with_warnings
from support.conversion_cases import Wrap, with_statistics

FREE = ({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},)


@pytest.fixture(autouse=True)
def quiet_torchscript():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        norm = with_statistics(nn.BatchNorm2d(6))
        self.body = nn.Sequential(nn.Conv2d(4, 6, 3, padding=1), norm, nn.ReLU(True), nn.Dropout())
        self.head = nn.Linear(6, 3)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        y = F.max_pool2d(self.body(image), 2)
        y = F.interpolate(y, size=image.shape[2:], mode="bilinear")
        y[:, 0] = image[:, 1]
        return y, self.head(F.adaptive_avg_pool2d(y, 1).view(y.size(0), -1))


class Loops(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Conv2d(4, 4, 1) for _ in range(2))
        self.turns = 2

    def forward(self, x: Tensor, gain: float = 2.0) -> dict[str, Tensor]:
        kept: list[Tensor] = []
        for block in self.blocks:
            for turn in range(self.turns):
                x = block(x) * gain + turn
            kept.append(x)
        if x.size(2) > 100:
            x = x * 0
        assert x.dim() == 4
        return {"all": torch.cat(kept, 1), "last": x / max(x.size(2), x.size(3))}


def assert_same_where_it_runs(net, program, model, *shapes):
    """Older PyTorch releases hold their programs to even or odd sizes, and then so is the net."""
    matched = 0
    for shape in shapes:
        try:
            assert_same(net, model, shape)
            matched += 1
        except planer.LayerError:
            dtype = next(program.parameters()).dtype
            with pytest.raises((AssertionError, RuntimeError), match="% 2"):
                program.module()(torch.zeros(shape, dtype=dtype))
    assert matched


def programs(model):
    x = torch.randn(2, 4, 9, 12)
    return {
        "traced": lambda: torchscript.trace(model, x),
        "scripted": lambda: torchscript.script(model),
        "frozen": lambda: torchscript.freeze(torchscript.script(model)),
        "exported": lambda: torch.export.export(model, (x,), dynamic_shapes=FREE),
        "decomposed": lambda: programs(model)["exported"]().run_decompositions(),
    }


@pytest.mark.parametrize("kind", programs(None))
def test_programs_and_their_files(kind, tmp_path):
    model = Small().eval()
    program = programs(model)[kind]()
    scripted = isinstance(program, torch.jit.ScriptModule)
    path = tmp_path / ("model.pt" if scripted else "model.pt2")
    (torchscript.save if scripted else torch.export.save)(program, path)
    for source in program, path:
        net, _ = convert_with_warnings(source, (2, 4, 9, 12) if scripted else None)
        assert_same_where_it_runs(net, program, model, SHAPE, OTHER, (3, 4, 13, 14))
        assert net.graph.inputs[0].name == "image"
        assert kind == "frozen" or "body.0" in net.layers
    graph = _reader.planer_convert(path, {"example": np.zeros((2, 4, 9, 12)), "frontend": "trace"})
    assert_same(planer.Net.from_graph(graph), model, (3, 4, 13, 14))
    with pytest.raises(planer.ModelError, match="can run code"):
        planer.read_net(path)


def test_scripted_control_flow():
    model = Loops()
    net, told = convert_with_warnings(torchscript.script(model))
    assert "must be false" in told
    assert_same(net, model)
    with pytest.raises(planer.PlanerError, match="breaks a condition"):
        net(np.zeros((1, 4, 101, 2)))


def test_scripted_attention():
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation=F.silu).eval()
    net, _ = convert_with_warnings(torchscript.script(model), (1, 5, 8))
    assert_same(net, model, (2, 7, 8))


def test_a_transformer_takes_any_padding_mask(frontend):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    example = {"src": torch.randn(1, 5, 8), "src_key_padding_mask": torch.arange(5)[None] > 3}
    net = convert(model, example, frontend=frontend)
    x, mask = torch.randn(2, 7, 8), torch.arange(7) > torch.tensor([[2], [5]])
    assert_matches(net(x, mask), model(x, src_key_padding_mask=mask))
    assert torch.backends.mha.get_fastpath_enabled()


def on_data(x: Tensor) -> Tensor:
    return x * 2 if bool(x.min() < -50) else x


def test_scripted_branch_on_data_is_refused():
    with pytest.raises(planer.UnsupportedError, match="input's data"):
        convert(Wrap(torchscript.script(on_data)), verify=False)


def test_torchscript_inside_a_plain_module():
    model = Wrap(lambda x, inner: inner(x * 2)[0] + 1, torchscript.script(Small().eval()))
    assert_same(convert(model), model)


def test_a_program_keeps_its_limits(tmp_path):
    model = Wrap(lambda x: x * 2 if x.shape[3] > 10 else x)
    shapes = ({2: 3 * Dim("thirds", min=2, max=6), 3: Dim.AUTO},)
    torch.export.save(
        torch.export.export(model, (torch.randn(SHAPE),), dynamic_shapes=shapes), tmp_path / "m.pt2"
    )
    net, told = convert_with_warnings(tmp_path / "m.pt2", None)
    assert "x.shape[3] > 10" in told
    assert_same(net, model, (1, 4, 15, 11))
    for shape in (2, 4, 9, 12), (1, 4, 10, 12), (1, 4, 21, 12), (1, 4, 9, 10):
        with pytest.raises(planer.PlanerError, match="condition|expected shape"):
            net(np.zeros(shape))


def test_training_mode_is_left_only_where_it_was_traced_in():
    model = with_statistics(nn.BatchNorm2d(4))
    traced = torchscript.trace(copy.deepcopy(model), torch.randn(SHAPE))
    assert "as in training" in convert_with_warnings(traced)[1]
    scripted = torchscript.script(model)
    net = convert(scripted)
    assert scripted.training
    assert_same(net, model.eval())


class Nested(nn.Module):
    def forward(self, table, *more, gain):
        y = table["a"] - 2 * table["b"] + more[0] * gain
        return {"y": y * 2 if more[0].shape[0] > 3 and table["b"].shape[1] % 2 else y}


def test_a_program_with_nested_and_named_inputs(tmp_path):
    a, b, c, d = (torch.randn(4, 5) for _ in range(4))
    shapes = torch.export.ShapesCollection()
    for tensor in a, b, c, d:
        shapes[tensor] = {0: Dim.AUTO, 1: Dim.AUTO}
    args = {"a": a, "b": b}, c
    program = torch.export.export(Nested(), args, {"gain": d}, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "m.pt2")
    for source in program, tmp_path / "m.pt2":
        net, _ = convert_with_warnings(source, [{"b": b, "a": a}, c, d])
        w, x, y, z = torch.randn(4, 6, 3)
        assert_matches(net(x, w, y, z), Nested()({"a": w, "b": x}, y, gain=z))
        for shape in (3, 3), (6, 4):
            with pytest.raises(planer.PlanerError, match="breaks a condition"):
                net(*torch.randn(4, *shape))


def test_a_static_program_says_so():
    program = torch.export.export(Small().eval(), (torch.randn(SHAPE),))
    net, told = convert_with_warnings(program, None)
    assert "one input shape" in told
    assert net.graph.inputs[0].shape == SHAPE
    with pytest.raises(planer.InputError, match="shape"):
        convert(program, OTHER)


def test_torch_cond_on_data():
    model = Wrap(lambda x: torch.cond(x.min() < -50, lambda t: t.cos(), lambda t: t * 2, (x,)))
    net, _ = convert_with_warnings(model, frontend="export")
    x = torch.randn(OTHER)
    assert_matches(net(x), x * 2)
    assert_matches(net(x - 60), (x - 60).cos())


class Several(nn.Module):
    def forward(self, left, rights, flip=False, *, gain=None):
        return (left.flip(1) if flip else left) - rights[0] * rights[1] + gain


def test_arguments_by_name_nested_and_plain(frontend):
    a, b, c, d = torch.randn(4, 2, 3)
    net = convert(
        Several(), {"gain": d, "flip": True, "rights": [b, c.numpy()], "left": a}, frontend=frontend
    )
    assert [value.name for value in net.graph.inputs] == ["left", "rights_0", "rights_1", "gain"]
    assert_matches(net(d, c, b, a), Several()(d, [c, b], True, gain=a))


def test_one_tensor_given_twice_is_two_inputs(frontend):
    class Difference(nn.Module):
        def forward(self, *pair):
            return pair[0] - 2 * pair[1]

    a, b = torch.randn(2, 2, 3)
    assert_matches(convert(Difference(), (a, a), frontend=frontend)(a, b), a - 2 * b)


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Result:
    scores: Tensor
    extra: None = None


def test_results_keep_their_structure(frontend, tmp_path):
    model = Wrap(lambda x: collections.OrderedDict(b=[x, Pair(x - 1, x + 1)], a=Result(x * 2)))
    convert(model, path=tmp_path / "net", frontend=frontend)
    x = np.ones((1, 1, 1, 1), np.float32)
    expected = {"b": [x, (x - 1, x + 1)], "a": {"scores": x * 2, "extra": None}}
    result = planer.read_net(tmp_path / "net")(x)
    assert result == expected
    assert list(result) == ["b", "a"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_become_float32(dtype, frontend):
    model = Small().to(dtype).eval()
    net = convert(model, torch.randn(SHAPE).to(dtype), frontend=frontend)
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}
    assert_same(net, model.float())


def test_half_precision_program():
    model = Small().half().eval()
    program = torch.export.export(model, (torch.randn(OTHER).half(),), dynamic_shapes=FREE)
    net = convert_with_warnings(program, None)[0]
    assert_same_where_it_runs(net, program, copy.deepcopy(model).float(), SHAPE, OTHER)


class Forgetful(Small):
    def __init__(self):
        super().__init__()
        self.seen, self.latest, self.lock = [], None, threading.Lock()

    def forward(self, image):
        self.seen.append(1)
        self.latest = self.body[0].weight * 2
        return super().forward(image)


def test_the_callers_model_is_left_as_it_was(frontend):
    model = Forgetful().train()
    model.head.eval().requires_grad_(False)
    model.body[0].weight.grad = torch.ones_like(model.body[0].weight)
    x = torch.randn(SHAPE)

    def snapshot():
        tensors = model.state_dict(keep_vars=True).values()
        return (
            [(id(t), t.data_ptr(), t.requires_grad, t.tolist(), id(t.grad)) for t in tensors],
            [(m.training, list(vars(m)), len(m._forward_hooks)) for m in model.modules()],
            (list(model.seen), model.latest, x.tolist(), torch.get_rng_state().tolist()),
        )

    before = snapshot()
    net = convert(model, x, frontend=frontend)
    assert snapshot() == before
    with pytest.raises(planer.ConversionError, match="cannot run the model on the example"):
        convert(model, x[:, :3], frontend=frontend)
    assert snapshot() == before
    assert_same(net, model.eval())


def test_weights_from_inference_mode_or_outside_the_model(frontend):
    with torch.inference_mode():
        inside = nn.Conv2d(4, 2, 1)
    outside = nn.Conv2d(4, 2, 1)
    model = Wrap(lambda x, inside: inside(x) + outside(x), inside)
    assert_same(convert(model, frontend=frontend), model)
    assert inside.weight.requires_grad
    assert inside.weight.is_inference()


def test_a_model_without_weights_yet_is_refused():
    model = nn.Sequential(nn.Conv2d(4, 2, 1), nn.LazyConv2d(2, 1))
    with pytest.raises(planer.ConversionError, match="not ready to run"):
        convert(model)
    assert model[0].weight.requires_grad


def test_the_net_does_not_share_memory_with_the_model():
    model = Small().eval()
    net, twin = convert(model), copy.deepcopy(model)
    nn.init.zeros_(model.body[0].weight)
    assert_same(net, twin)


def test_hooks_and_autograd_functions_are_part_of_the_model(frontend):
    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x)
            return x * torch.sigmoid(x * gain)

    model = Wrap(lambda x, conv: Swish.apply(conv(x), conv.bias[0]), nn.Conv2d(4, 2, 1))
    model.parts[0].register_forward_hook(lambda module, args, result: result + 1)
    with torch.inference_mode():
        net = convert(nn.DataParallel(model), frontend=frontend)
    assert_same(net, model)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((nn.ReLU(), None), {}, "give an example"),
        ((nn.ReLU(), torch.ones(1)), {}, r"torch2planer\(model, path, example\)"),
        ((nn.ReLU(), None, (1, 3, 8, 8)), {}, "must hold a tensor"),
        ((Several(), None, torch.ones(1)), {}, "does not fit forward"),
        (({"weight": 1}, None, torch.ones(1)), {}, "must be an nn.Module"),
        ((nn.ReLU(), None, torch.ones(1)), {"frontend": "onnx"}, "'trace' or 'export'"),
        ((nn.ReLU(), None, torch.ones(1)), {"disable": ["relu?"]}, "no rule is named"),
    ],
)
def test_wrong_calls(arguments, options, message):
    with pytest.raises(planer.InputError, match=message):
        torch2planer(*arguments, **options)


def test_files_that_hold_no_program(tmp_path):
    torch.save(Small().state_dict(), tmp_path / "weights.pt")
    (tmp_path / "text.pt2").write_text("hello")
    for name, message in (
        ("weights.pt", "torch.save"),
        ("text.pt2", "neither"),
        ("no.pt", "no such"),
    ):
        with pytest.raises(planer.PlanerError, match=message):
            convert(tmp_path / name)
    with pytest.raises(planer.InputError, match="has a report"):
        conversion_report(planer.Net())


def test_converters_and_readers_load_without_torch():
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "import planer, planer_core, planer_torch._reader\n"
        "assert 'basic.conv' in str(list(planer_core.find_converters()[0]))\n"
        "planer.torch2planer"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "PluginError: converting a PyTorch model needs PyTorch" in done.stderr
