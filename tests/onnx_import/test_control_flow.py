"""If, Loop, Scan and sequences, against ONNX Runtime."""

import pickle
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer
import planer_core
from planer_core._plugins import registry as _registry
from support.accuracy import assert_matches
from support.engines import on_each_engine
from support.models.onnx_models import noise, runtime


def model_of(text, opset=18, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def open_net(model):
    return planer.read_net(model.SerializeToString())


def assert_as_runtime(model, folder, *calls):
    """The net, a saved copy and a pickled one all give ONNX Runtime's results."""
    net, theirs = open_net(model), runtime(model)
    net.save(folder / "m.planer")
    for each in net, planer.read_net(folder / "m"), pickle.loads(pickle.dumps(net)):
        for call in calls:
            feed = {v.name: x for v, x in zip(model.graph.input, call, strict=True)}
            expected = theirs.run(None, feed)
            assert_matches(each(*call), expected if len(expected) > 1 else expected[0])
    return net


def kinds(graph):
    return [node.layer.name for node in graph.nodes]


DETECTOR = model_of(
    """(float[n] x) => (float[kept] y) {
    likely = Greater(x, threshold)  found = Compress<axis = 0>(x, likely)
    count = Size(found)  nothing = Equal(count, zero)
    y = If(nothing) <
        then_branch = a () => (float[?] none) { none = Identity(found) },
        else_branch = b () => (float[?] some) { best = ReduceMax(found)  some = Div(found, best) }>
    }""",
    threshold=0.5,
    zero=0,
)
NESTED = model_of(
    """(float[n, 2, h, w] x, int64 rounds, bool go) => (float[?, ?, ?, ?] y, float[?, ?] peaks) {
    kernel = Transpose<perm = [1, 0, 2, 3]>(weight)  shifted = Add(x, half)
    y, peaks = Loop(rounds, go, x) <body = round (int64 i, bool c, float[?, ?, ?, ?] s)
            => (bool more, float[?, ?, ?, ?] next, float[2] peak) {
        odd = Mod(i, two)  is_odd = Cast<to = 9>(odd)
        next = If(is_odd) <
            then_branch = a () => (float[?, ?, ?, ?] r) {
                v = Conv<pads = [1, 1, 1, 1]>(s, kernel)  r = Relu(v) },
            else_branch = b () => (float[?, ?, ?, ?] r) { r = Add(s, shifted) }>
        peak = ReduceMax<keepdims = 0>(next, axes)
        top = ReduceMax<keepdims = 0>(peak)  more = Less(top, limit) }>
    }""",
    weight=noise(2, 2, 3, 3),
    axes=[0, 2, 3],
    half=0.5,
    two=2,
    limit=100.0,
)
IMAGE = noise(1, 2, 5, 6)


def test_a_branch_on_whether_anything_was_found(tmp_path):
    calls = [np.float32([0.9, 0.1, 0.6])], [np.float32([0.2, 0.1])], [np.float32([])]
    assert_as_runtime(DETECTOR, tmp_path, *calls)


def test_a_branch_within_a_loop_reads_outer_values(tmp_path):
    calls = [(IMAGE, np.array(n), np.array(go)) for n in (0, 1, 4, 99) for go in (True, False)]
    net = assert_as_runtime(NESTED, tmp_path, *calls)
    assert 1 < len(net(IMAGE, 99, True)[1]) < 99  # the body's condition ended it
    assert "conv" in [layer.name for layer in net.layers.values()]  # its kernel is a weight


def test_a_layer_in_a_body_can_be_edited():
    net = open_net(NESTED)
    assert net(IMAGE, 2, True)[0].any()
    [conv] = [layer for layer in net.layers.values() if layer.name == "conv"]
    conv.weight = np.zeros_like(conv.weight)
    assert not net(IMAGE, 2, True)[0].any()


def test_bodies_are_summarised_and_drawn(tmp_path):
    net, shapes = open_net(NESTED), (IMAGE.shape, (), ())
    summary = net.summary(*shapes)
    [conv] = [row for row in summary.layers if row.kind == "conv"]
    assert (conv.shapes, conv.parameters) == ((IMAGE.shape,), 36)
    assert summary.parameters == 36
    assert {"if", "loop"} < {row.kind for row in summary.layers}
    net.show(tmp_path / "net.svg", *shapes)
    assert ">conv<" in (tmp_path / "net.svg").read_text("utf-8")
    assert "Conv2d" in str(net.graph)
    assert "loop" in str(net.profile(IMAGE, 2, True))


BY_SIZE = """(float[n, %s] x) => (y) {
    s = Shape(x)  m = Gather(s, one)  c = Greater(m, many)
    t = If(c) <then_branch = a () => (r) { r = Relu(x) }, else_branch = b () => (r) { r = Neg(x) }>
    y = Add(t, x) }"""


def test_a_condition_on_sizes_leaves_no_branch_in_the_plan(tmp_path):
    model = model_of(BY_SIZE % "m", one=1, many=1000)
    net = assert_as_runtime(model, tmp_path, [noise(2, 3)], [noise(1, 1001)])
    assert "if" in kinds(net.graph)
    for shape in (2, 3), (1, 1001):
        plan = net.plan(shape).graph
        assert not {"if", "size", "compare"} & set(kinds(plan))
        assert plan.outputs.shape == shape


def test_a_condition_on_a_fixed_size_is_settled_by_conversion(tmp_path):
    net = assert_as_runtime(model_of(BY_SIZE % 3, one=1, many=2), tmp_path, [noise(2, 3)])
    assert "relu" in kinds(net.graph)
    assert not {"if", "neg"} & set(kinds(net.graph))


SQUEEZE = """(float[n, m, k] x) => (y) {
    s = Shape(x)  size = Gather(s, one)  c = Equal(size, one)
    y = If(c) <then_branch = a () => (r) { r = Squeeze(x, one) },
               else_branch = b () => (r) { r = %s(x) }> }"""


def test_branches_may_differ_in_rank(tmp_path):
    model = model_of(SQUEEZE % "Identity", one=[1])
    assert_as_runtime(model, tmp_path, [noise(2, 1, 4)], [noise(2, 3, 4)])


def test_an_unlikely_branch_need_not_convert():
    net = open_net(model_of(SQUEEZE % "Det", one=[1]))
    assert_matches(net(noise(2, 1, 4)), noise(2, 1, 4)[:, 0])
    with pytest.raises(planer.PlanerError, match="other branch"):
        net(noise(2, 3, 3))


def test_unsupported_ops_in_branches_are_listed_with_the_others():
    text = """(float[n, n] x, bool c) => (y, z) { z = Det(x)
        y = If(c) <then_branch = a () => (r) { r = Relu<leak = 1>(x) },
                   else_branch = b () => (r) { r = Neg(x) }> }"""
    with pytest.raises(planer.UnsupportedError, match="2 unsupported ops") as caught:
        open_net(model_of(text))
    assert "onnx::If" not in str(caught.value)


def test_only_the_taken_branch_can_fail():
    text = """(float[n] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (r) { [square] r = Reshape(x, sides) },
                   else_branch = b () => (r) { r = Neg(x) }> }"""
    net = open_net(model_of(text, sides=[2, 2]))
    assert_matches(net(noise(3), False), -noise(3))
    with pytest.raises(planer.LayerError, match="square"):
        net(noise(3), True)


def test_a_carried_value_may_grow_and_change_its_rank(tmp_path):
    text = """(float[1, 3] x, int64 n) => (rows, sum) {
        rows, sum = Loop(n, "", x, start) <
          body = b (int64 i, bool c, old, total) => (d, new, more) {
            d = Identity(c)  new = Concat<axis = 0>(old, old)
            flat = Flatten<axis = 0>(total)  more = Add(flat, x) }> }"""
    calls = [(noise(1, 3), np.array(n)) for n in (0, 1, 3)]
    assert_as_runtime(model_of(text, start=1.0), tmp_path, *calls)


def test_a_loop_without_a_count_is_never_run_by_conversion_or_planning():
    text = """(float x) => (y) {
        z = Loop("", yes, one) <
            body = b (int64 i, bool c, a) => (d, e) { d = Identity(c) e = Neg(a) }>
        y = Add(x, z) }"""
    assert "loop" in kinds(open_net(model_of(text, yes=True, one=1.0)).plan(()).graph)


def test_a_weight_that_is_passed_from_round_to_round_is_a_constant(tmp_path):
    text = """(float[n, 4] x) => (kept, y, all) {
        kept, y, all = Loop(three, "", w, x) <body = b (int64 i, bool c, m, a) => (d, m, e, f) {
            d = Identity(c)  e = MatMul(a, m)  f = Neg(e) }> }"""
    net = assert_as_runtime(model_of(text, three=3, w=noise(4, 4)), tmp_path, [noise(2, 4)])
    assert "dense" in [layer.name for layer in net.layers.values()]


def test_a_loop_collects_a_sequence(tmp_path):
    text = """(float[n, 4] x) => (float[?, ?] y, seq(float[?]) pieces) {
        rows = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(rows)  none = SequenceEmpty()
        pieces = Loop(n, "", none) <body = b (int64 i, bool c, old) => (d, new) {
            d = Identity(c)  row = SequenceAt(rows, i)  soft = Softmax(row)
            new = SequenceInsert(old, soft, zero) }>
        fewer = SequenceErase(pieces)  y = ConcatFromSequence<axis = 1, new_axis = 1>(fewer) }"""
    net = assert_as_runtime(model_of(text, zero=0), tmp_path, [noise(2, 4)], [noise(5, 4)])
    with pytest.raises(planer.LayerError, match="the sequence is empty"):
        net(noise(1, 4))


def test_a_sequence_is_a_list_at_both_ends(tmp_path):
    text = "(seq(float[?]) s, float[n] x) => (seq(float[?]) y) { y = SequenceInsert(s, x) }"
    items = [noise(2), noise(3)]
    net = assert_as_runtime(model_of(text), tmp_path, (items, noise(4)))
    assert not np.shares_memory(net(items, noise(4))[0], items[0])
    with pytest.raises(planer.InputError, match="a list of arrays"):
        net(noise(2, 3), noise(4))


@settings(max_examples=12)
@given(st.integers(-3, 2), st.integers(-3, 2), st.booleans(), st.booleans())
def test_scan_along_any_axis_in_either_direction(tmp_path, source, target, back_in, back_out):
    text = f"""(float[a, b, c] x, float s) => (last, y) {{
        last, y = Scan(s, x) <num_scan_inputs = 1,
            scan_input_axes = [{source}], scan_input_directions = [{back_in:d}],
            scan_output_axes = [{target}], scan_output_directions = [{back_out:d}],
            body = b (float old, float[?, ?] piece) => (float new, float[?, ?] out) {{
                total = ReduceSum<keepdims = 0>(piece)  kept = Mul(old, s)
                new = Add(kept, total)  out = Mul(piece, new) }}> }}"""
    assert_as_runtime(model_of(text), tmp_path, (noise(2, 3, 4), np.array(0.5, np.float32)))


def test_scanned_inputs_of_different_lengths_are_refused():
    text = """(float[a] x, float[b] z) => (y) {
        y = Scan(x, z) <num_scan_inputs = 2, body = b (p, q) => (r) { r = Add(p, q) }> }"""
    with pytest.raises(planer.PlanerError, match="same length"):
        open_net(model_of(text))(noise(2), noise(3))


@pytest.mark.slow
def test_a_two_stage_detector_with_and_without_detections(tmp_path):
    torch = pytest.importorskip("torch")
    from stand_in.onnx_detectors import LIMIT, compare, tiny_mask_rcnn

    torch.manual_seed(0)
    (count, worst), (none, worst_empty) = compare(tiny_mask_rcnn(), tmp_path, 32)
    assert count > none == 0
    assert max(worst, worst_empty) <= LIMIT


@pytest.mark.usefixtures("lenient")
def test_a_faulty_optimizer_in_a_body_costs_one_warning(monkeypatch):
    class Broken(planer.Layer):
        def forward(self, x):
            raise RuntimeError("no such instruction")

    @planer_core.hookimpl
    def planer_optimize(graph):
        if "loop" in kinds(graph):
            return None
        nodes = [planer_core.Node.of(Broken(), node.inputs, node.outputs) for node in graph.nodes]
        return planer_core.Graph(graph.inputs, nodes, graph.outputs)

    text = """(float[n] x, int64 t) => (y) {
        y = Loop(t, "", x) <body = b (int64 i, bool c, a) => (c, e) { e = Mul(a, x) }> }"""
    monkeypatch.setattr(_registry.registry(), "plugins", list(_registry.registry().plugins))
    plugin = SimpleNamespace(planer_api=2, planer_optimize=planer_optimize)
    planer.register_plugin("broken", plugin, group="planer.optimizers")
    with pytest.warns(match="no such instruction") as caught:
        assert_matches(open_net(model_of(text))([2, 3], 2), np.float32([8, 27]))
    assert len(caught) == 1


def test_a_nan_stays_within_reach_in_a_branch_that_shapes_decide():
    model = model_of(
        """(float[1, 32, h, w] x) => (float[?, ?, ?, ?] y) {
        count = Size(x)  large = Greater(count, three)  a = Conv(x, first)
        y = If(large) <
            then_branch = t () => (float[?, ?, ?, ?] b) { b = Conv(a, second) },
            else_branch = e () => (float[?, ?, ?, ?] c) { c = Identity(a) }>
        }""",
        three=3,
        first=noise(32, 32, 1, 1),
        second=noise(32, 32, 3, 3),
    )
    x = noise(1, 32, 56, 56)
    x[..., 20, 20] = np.nan
    for y in on_each_engine(open_net(model), x):
        assert np.isnan(y).sum() == 32 * 9


def test_an_error_in_deep_branches_is_not_tried_again_at_each_level(monkeypatch):
    body = "y0 = Gather(x, i)"
    for level in range(1, 9):
        body = f"""y{level} = If(go) <then_branch = t () => (float[?] y{level - 1}) {{ {body} }},
            else_branch = e () => (float[?] z{level}) {{ z{level} = Neg(x) }}>"""
    net = open_net(model_of(f"(float[n] x, int64[1] i, bool go) => (float[?] y8) {{ {body} }}"))
    calls, forward = [], planer.Gather.forward
    monkeypatch.setattr(planer.Gather, "forward", lambda *given: calls.append(1) or forward(*given))
    with pytest.raises(planer.LayerError, match="out of range"):
        net(noise(3), [9], True)
    assert len(calls) == 1


@pytest.mark.parametrize("turn", ["int64", "int64[1]", "int64[?]"])
@pytest.mark.parametrize("condition", ["bool", "bool[1]"])
def test_a_loops_own_values_have_the_rank_that_its_body_declares(turn, condition):
    model = model_of(f"""(float[3] x, int64[1] count) => (picked, stops) {{
        picked, stops = Loop(count, "") <body = step ({turn} i, {condition} go) => (on, item, stop)
            {{ on = Identity(go)  item = Gather(x, i)  stop = Not(go) }}> }}""")
    feeds = {"x": noise(3), "count": np.int64([3])}
    for found in on_each_engine(open_net(model), *feeds.values()):
        assert_matches(found, runtime(model).run(None, feeds))
