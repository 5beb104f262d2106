import pickle
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer
from planer_core import Graph, Node, Value
from planer_layers_basic import with_integer_weights
from planer_tools._quantizing.rounding import compensated, main_directions
from planer_tools._quantizing.search import Search, unseen_error
from support.engines import on_each_engine
from support.models.small_nets import chain


def error(ours, exact):
    return np.abs(ours - exact).max() / np.abs(exact).max()


def noise(count, *shape, seed=1):
    return list(np.random.default_rng(seed).standard_normal((count, *shape), np.float32))


def widths(net):
    return {name: layer.bits for name, layer in net.layers.items() if hasattr(layer, "bits")}


def quantize(*arguments, **options):
    return planer.quantize(*arguments, **options, quiet=True)


def perceptron(*more):
    rows = ("a", "dense", (96, 256)), ("r", "relu", None), ("b", "dense", (256, 128))
    return chain(*rows, ("s", "relu", None), ("c", "dense", (128, 64)), *more)


def convolutions():
    return chain(
        ("stem", "conv", (3, 32, 3, 1)),
        ("r", "relu", None),
        ("down", "conv", (32, 64, 3, 2)),
        ("s", "relu", None),
        ("mix", "conv", (64, 64, 1, 1)),
    )


NETS = {"dense": (perceptron, (24, 96)), "conv": (convolutions, (1, 3, 24, 20))}


@pytest.mark.parametrize("kind", NETS)
@pytest.mark.parametrize(("budget", "bits"), [(1e-1, 8), (2e-3, 16)])
def test_the_file_keeps_the_budget_on_unseen_inputs_of_any_range(kind, budget, bits, tmp_path):
    net, shape = NETS[kind][0](), NETS[kind][1]
    quantize(net, noise(8, *shape), budget).save(tmp_path / "fast.planer")
    net.save(tmp_path / "exact.planer")
    fast = planer.read_net(tmp_path / "fast.planer")
    assert len(widths(fast)) >= 2 and set(widths(fast).values()) == {bits} and not widths(net)
    sizes = [(tmp_path / f"{name}.planer").stat().st_size for name in ("fast", "exact")]
    assert sizes[0] < sizes[1] * (bits / 32 + 0.1)
    for x, factor in zip(noise(4, *shape, seed=2), (1, 1e-3, 300, 1e20), strict=True):
        x = x * np.float32(factor)
        for y in on_each_engine(fast, x):
            assert 0 < error(y, net(x)) <= budget


def test_a_smaller_budget_takes_wider_types_until_nothing_changes():
    net, examples = perceptron(), noise(4, 24, 96)
    totals = []
    for budget in 1e-1, 2e-3, 1.5e-4, 1e-6:
        fast = quantize(net, examples, budget)
        assert max(error(fast(x), net(x)) for x in examples) <= budget
        totals.append(sum(widths(fast).get(name, 32) for name in "abc"))
    assert totals == sorted(totals) and {24, 48, 96} < set(totals)


class Branches(planer.Net):
    """The errors of `harmless` are scaled down, and those of `delicate` up."""

    def __init__(self):
        self.harmless, self.delicate = planer.Dense(128, 128), planer.Dense(128, 128)
        self.norm = planer.LayerNorm([128], affine=False)
        for layer, weight in zip((self.harmless, self.delicate), noise(2, 128, 128), strict=True):
            layer.weight = weight

    def forward(self, x, y):
        return {"sum": self.harmless(x) * 1e-3 + self.delicate(y)}


def test_the_sensitive_layer_is_the_one_that_stays_wide():
    pairs = list(zip(noise(4, 16, 128), noise(4, 16, 128, seed=2), strict=True))
    assert widths(quantize(Branches(), pairs, 1e-3)) == {"harmless": 8, "delicate": 16}
    named = [{"y": y, "x": x} for x, y in pairs]
    assert widths(quantize(Branches(), named, 5e-5)) == {"harmless": 8}


def test_a_layer_that_the_trials_misjudge_does_not_hold_up_the_others(monkeypatch):
    def reversed_variances(search, groups, bits):
        return [1e-12 if group[0].label == "delicate" else 1e-8 for group in groups]

    monkeypatch.setattr(Search, "_variances", reversed_variances)
    pairs = list(zip(noise(4, 16, 128), noise(4, 16, 128, seed=2), strict=True))
    assert widths(quantize(Branches(), pairs, 1e-3)) == {"harmless": 8, "delicate": 16}


def test_a_held_out_example_overrules_the_choice(capsys):
    net, examples = chain(("a", "dense", (128, 64))), noise(4, 16, 128)
    weight = net.layers["a"].weight.copy()
    weight[:, 0] = 0
    net.layers["a"].weight = weight
    assert widths(quantize(net, examples, 5e-2)) == {"a": 8}
    examples[3][:, 0] = 200  # it coarsens the grid of each row, and adds nothing to the result
    fast = planer.quantize(net, examples, 5e-2)
    assert widths(fast) == {"a": 16} and error(fast(examples[3]), net(examples[3])) < 5e-2
    assert "on the held-out examples, so they were used to choose too" in capsys.readouterr().err


def test_the_room_for_unseen_inputs_covers_a_long_tail():
    errors = np.exp(0.4 * np.random.default_rng(0).standard_normal((500, 32)))
    beyond = [np.mean(each[12:] > unseen_error(list(each[:12]))) for each in errors]
    assert np.mean(beyond) < 0.004  # three deviations of a normal fit leave 0.03
    assert unseen_error([0, 0]) == 0 and 1 < unseen_error([1] * 8) < 1.4


def test_the_report_gives_the_measured_errors_and_each_layer(capsys):
    net, examples = perceptron(), noise(8, 24, 96)
    fast = planer.quantize(net, examples, 2e-3)
    errors, said = [error(fast(x), net(x)) for x in examples], capsys.readouterr().err
    chosen, held_out = max(errors[:3] + errors[4:7]), max(errors[3::4])
    figures = {"max_error": 2e-3, "examples": 8, "error": chosen, "held_out_error": held_out}
    assert fast.meta["quantization"] == pytest.approx(figures) and net.meta == {}
    assert f"{chosen:.1e} on the 6 example(s)" in said and f"{held_out:.1e} on 2 held out" in said
    assert [line.split()[:3] for line in said.splitlines()[2:5]] == [
        [name, "dense", "int16"] for name in "abc"
    ]
    assert "Weights: 0.1 MB, from 0.3" in said


def test_integer_results_count_by_the_share_that_changes():
    net, examples = perceptron(("best", "argmax", {"axis": 1})), noise(4, 2000, 96)
    for budget, bits in (1e-1, 8), (4e-3, 16):
        fast = quantize(net, examples, budget)
        shares = [np.mean(fast(x) != net(x)) for x in examples]
        assert widths(fast)["b"] == bits and max(shares) <= budget
        assert fast.meta["quantization"]["error"] == max(shares[:3])


@pytest.mark.parametrize("kind", NETS)
@pytest.mark.parametrize("budget", [1e-1, 2e-3])
def test_nan_infinity_and_zeros_come_through(kind, budget):
    exact, shape = NETS[kind][0](), NETS[kind][1]
    last = {"dense": "a", "conv": "down"}[kind]
    single = chain(("one", exact.layers[last].name, exact.layers[last].para()))
    for net, size in (exact, shape), (single, shape if kind == "dense" else (1, 32, 24, 20)):
        fast = quantize(net, noise(2, *size), budget)
        assert widths(fast)
        (x,) = noise(1, *size, seed=2)
        rows = x if kind == "dense" else x[0].transpose(1, 2, 0)[::2, 3]
        rows[0, 1], rows[3, 2], rows[6, 0], rows[9] = np.nan, np.inf, -np.inf, 0
        expected, blank = net(x), np.zeros_like(x)
        finite = np.isfinite(expected)
        for y in on_each_engine(fast, x):
            np.testing.assert_array_equal(np.where(finite, 0, y), np.where(finite, 0, expected))
            assert error(y[finite], expected[finite]) <= budget
    for y in on_each_engine(fast, blank):
        np.testing.assert_array_equal(y, single(blank))


@pytest.mark.parametrize("bits", [8, 16])
def test_weights_that_round_to_zero_keep_their_sign_for_infinity(bits):
    layer = planer.Dense(2, 3, bias=False)
    layer.weight = [[1, 1e-9], [1, -1e-9], [1, 0]]
    net = planer.Net.from_graph(graph_of(with_integer_weights(layer, bits)))
    x = np.float32([[0, np.inf], [0, 1]] * 4)
    for (y,) in on_each_engine(net, x):
        np.testing.assert_allclose(y[:2], [[np.inf, -np.inf, np.nan], [0, 0, 0]], atol=1e-9)


def graph_of(layer):
    x, y = Value("x"), Value("y")
    return Graph([x], [Node.of(layer, [x], [y])], (y,))


def test_layers_within_a_branch():
    then, otherwise = (chain(("d", "dense", (128, 64))).graph for _ in range(2))
    branch = planer.If(*(Graph(g.inputs, g.nodes, g.results) for g in (then, otherwise)))
    inputs, y = [Value("flag", (), bool), Value("x")], Value("y")
    net = planer.Net.from_graph(Graph(inputs, [Node.of(branch, inputs, [y], "if")], y))
    (x,) = noise(1, 16, 128)
    fast = pickle.loads(pickle.dumps(quantize(net, [(True, x)], 5e-2)))
    assert 0 < error(fast(True, x), net(True, x)) < 5e-2
    np.testing.assert_array_equal(fast(False, x), net(False, x))  # no example went this way


def test_winograd_in_float32_is_kept_where_it_is_quicker():
    net = chain(("wide", "conv", (128, 128, 3, 1)), ("mix", "conv", (128, 128, 1, 1)))
    assert widths(quantize(net, noise(1, 1, 128, 36, 36), 2e-3)) == {"mix": 16}
    column = chain(("tall", "conv", (256, 256, (5, 1), 1)))
    assert not widths(quantize(column, noise(1, 1, 256, 200, 1), 2e-3))


def test_one_hot_rows_stay_a_look_up():
    classes, rows, y = Value("classes", None, np.int64), Value("rows"), Value("y")
    same, all_classes = Value("same"), Value(constant=np.arange(256))
    nodes = [
        Node.of(planer.Compare("eq"), [classes, all_classes], [same]),
        Node.of(planer.Cast("float32"), [same], [rows]),
        Node.of(chain(("d", "dense", (256, 64))).layers["d"], [rows], [y]),
    ]
    net = planer.Net.from_graph(Graph([classes], nodes, y))
    assert not widths(quantize(net, [np.arange(100)[:, None]], 1e-1))


def test_the_same_examples_give_the_same_file(tmp_path):
    for name in "ab":
        quantize(convolutions(), noise(3, 1, 3, 24, 20), 2e-2).save(tmp_path / name)
    assert (tmp_path / "a.npy").read_bytes() == (tmp_path / "b.npy").read_bytes()


@given(st.integers(1, 40), st.integers(1, 70), st.integers(0, 9), st.sampled_from([0, 1e-30, 1e30]))
def test_compensation_only_rounds_up_or_down(filters, depth, count, size):
    (weights,), (rows,) = noise(1, filters, depth), noise(1, count, depth, seed=2)
    levels = compensated(main_directions(rows * np.float32(size)), weights * 30)
    assert (levels % 1 == 0).all() and np.abs(levels - weights * 30).max() < 1


def test_compensation_cancels_the_error_on_inputs_like_the_sample():
    (weights,), (sample, unseen) = noise(1, 64, 256), np.add(noise(2, 100, 256, seed=2), 3)
    levels = compensated(main_directions(sample), weights * 30), np.rint(weights * 30)
    ours, nearest = (np.std(unseen @ (each - weights * 30).T) for each in levels)
    assert ours < nearest / 2.5


@pytest.mark.parametrize(
    ("examples", "budget", "message"),
    [
        ([], 1e-3, "at least one example"),
        (np.zeros((4, 96)), 1e-3, r"write \[example\]"),
        ([np.ones((4, 96)), np.ones((4, 95))], 1e-3, "example 2: "),
        ([(np.ones((4, 96)),) * 2], 1e-3, "example 1: the net takes 1 input"),
        ([np.full((4, 96), np.nan)], 1e-3, "example 1 has no finite result"),
        *(([np.ones((4, 96))], budget, "above 0 and below 1") for budget in (0, 3, np.nan, "1")),
    ],
)
def test_mistakes(examples, budget, message):
    with pytest.raises(planer.InputError, match=message):
        quantize(perceptron(), examples, budget)


def test_a_net_that_draws_random_numbers_is_refused():
    with pytest.raises(planer.ModelError, match="random numbers"):
        quantize(perceptron(("noise", "random", None)), noise(1, 4, 96))


@pytest.fixture
def pictures(cli):
    Path("pictures").mkdir()
    for number in range(5):
        pixels = np.random.default_rng(number).integers(0, 256, (40, 48, 3), np.uint8)
        PIL.Image.fromarray(pixels).save(f"pictures/{number}.png")
    Path("pictures/notes.md").write_text("five pictures")
    convolutions().save("model")


def test_the_command_applies_the_recipe_to_pictures_and_keeps_it(cli, pictures):
    recipe = "--resize 24x20 --mean 0.5 --std 0.25"
    cli(f"convert model {recipe} -o exact.planer")
    said = cli(f"convert model {recipe} --max-error 5e-2 --example pictures -o fast.planer").err
    exact, fast = planer.read_net("exact.planer"), planer.read_net("fast.planer")
    assert fast.meta["recipe"] == exact.meta["recipe"] and 8 in widths(fast).values()
    errors = [
        error(*(planer.predict(net, f"pictures/{n}.png") for net in (fast, exact)))
        for n in range(5)
    ]
    assert f"{errors[3]:.1e} on 1 held out" in said and max(errors) <= 5e-2
    assert "skipped 1 item(s)" in said and "wrote fast.planer" in said
    quiet = cli("convert exact.planer --max-error 5e-2 --example pictures/0.png -o one -q")
    assert quiet.err == "" and widths(planer.read_net("one"))


def test_rounded_weights_are_measured_on_a_picture(cli, refused, pictures):
    said = cli("convert model --float16 --example pictures/0.png -o half").err
    ours, exact = (planer.predict(planer.read_net(n), "pictures/0.png") for n in ("half", "model"))
    assert f"changes the example's result by {error(ours, exact):.1e}" in said
    refused("convert model --int8 --example pictures -o bytes", "on one --example")


def test_a_tiled_picture_gives_a_few_of_its_tiles(cli, pictures):
    cli("convert model --tile 16 --max-error 5e-2 --example pictures/0.png -o fast")
    assert planer.read_net("fast").meta["quantization"]["examples"] == 4


def test_the_command_takes_arrays_for_several_inputs(cli, refused):
    Branches().save("model")
    for folder in "x", "y", "both":
        Path(folder).mkdir()
    for number, (x, y) in enumerate(noise(3, 2, 16, 128)):
        np.save(f"x/{number}.npy", x), np.save(f"y/{number}.npy", y)
        np.savez(f"both/{number}.npz", y=y, x=x)
    cli("convert model --max-error 1e-3 --example x --example y -o a")
    cli("convert model --max-error 1e-3 --example both -o b")
    assert widths(planer.read_net("a")) == {"harmless": 8, "delicate": 16}
    assert Path("a.npy").read_bytes() == Path("b.npy").read_bytes()
    refused("convert model --max-error 1e-3 --example x -o c", "the model has 2 inputs")
    refused("convert model --max-error 1e-3 --example x -o x/1", "would overwrite the input x/1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--max-error 1e-3", "add --example FILE_OR_FOLDER"),
        ("--max-error 1e-3 --shape 1x3x8x8", "needs real input"),
        ("--max-error 2 --example pictures", "--max-error must be above 0"),
        ("--max-error 1e-3 --example pictures --int8", "leave out --float16 and --int8"),
        ("--max-error 1e-3 --example absent", "absent: no such file"),
        ("--max-error 1e-3 --example empty", "empty holds no examples"),
        ("--max-error 1e-3 --example pictures/notes.md", "cannot use the example pictures/notes"),
    ],
)
def test_mistakes_in_the_command(refused, pictures, arguments, message):
    Path("empty").mkdir()
    refused(f"convert model {arguments} -o fast", message)
