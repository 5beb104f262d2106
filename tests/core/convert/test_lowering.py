"""From source ops to layers: the order of rules, declining, and the builder."""

import sys

import numpy as np
import pytest

from planer_core import (
    Builder,
    Capture,
    InputError,
    Net,
    Op,
    PlanerError,
    UnsupportedError,
    Value,
    converter,
    lower,
    read_net,
    register_plugin,
)
from support.toys import Affine, Halves, Length, Plus, Positive, Source

pytestmark = pytest.mark.usefixtures("toys")

GROUP = "planer.toys"
X = Capture("input")
INPUT = np.float32([1, 2, 3, 4])


def adding(target, amount, name):
    return converter(target, name=name)(lambda builder, input: builder.add(Plus(amount), input))


def offer(namespace, *rules):
    register_plugin(namespace, rules, group=GROUP)


def chain(*ops):
    source = Source()
    value = source.x
    for op in ops:
        value = source.op(op, input=value, where=f"block.{op}")
    return source.graph(value)


def rules_used(graph, **options):
    return [line.rule for line in lower(graph, GROUP, **options).report]


def run(graph, x=INPUT):
    return Net.from_graph(lower(graph, GROUP).graph)(x)


def test_order_is_larger_patterns_then_namespaces_with_basic_last_then_the_plugins_own():
    offer("basic", adding("b", 0, "b"), adding("a", 0, "a"), adding(Op("b", Op("a", X)), 0, "ab"))
    offer("zebra", adding("b", 0, "b"))
    offer("ant", adding("b", 0, "second"), adding("b", 0, "first"))
    order, graph = [], chain("a", "b")
    for _ in range(5):
        order.append(rules_used(graph, disable=order)[-1])
    assert order == ["basic.ab", "ant.second", "ant.first", "zebra.b", "basic.b"]


def test_the_report_says_which_rule_took_which_ops_where():
    offer("p", adding("a", 1, "a"), adding(Op("c", Op("b", X)), 10, "bc"))
    graph = chain("a", "b", "c")
    report = lower(graph, GROUP).report
    assert report == (("p.a", ("a",), "block.a"), ("p.bc", ("b", "c"), "block.c"))
    np.testing.assert_array_equal(run(graph), INPUT + 11)


def test_rules_of_one_name_stay_apart_and_an_unknown_name_cannot_be_disabled():
    offer("p", adding("a", 1, "same"), adding("a", 2, "same"))
    assert rules_used(chain("a"), disable="p.same") == ["p.same_1"]
    with pytest.raises(InputError, match="p.sane.*p.same"):
        rules_used(chain("a"), disable=["p.sane"])


def declines(builder, input):
    builder.add(Positive, builder.add(Plus(-100), input), outputs=0)


def refuses(builder, input):
    raise UnsupportedError("not on Tuesdays")


def crashes(builder, input):
    raise KeyError("oops")


FAULTY = {
    "raises": converter("a")(crashes),
    "exits": converter("a")(lambda builder, input: sys.exit(3)),
    "returns rubbish": converter("a")(lambda builder, input: 42),
    "returns a stray value": converter("a")(lambda builder, input: Value()),
    "uses a stray value": converter("a")(lambda builder, input: builder.add(Plus, Value())),
    "returns its own output": converter("a")(lambda builder, input: builder.node.outputs),
    "wrong signature": converter("a")(lambda builder, input, missing: input),
    "predicate raises": adding(Op("a", Capture("input", lambda value: 1 / 0)), 5, "bad"),
    "predicate exits": adding(Op("a", Capture("input", sys.exit)), 5, "bad"),
}


@pytest.mark.parametrize("function", [declines, refuses])
def test_a_rule_that_declines_leaves_nothing_behind(function, caplog):
    offer("p", converter("a")(function), adding("a", 1, "good"))
    np.testing.assert_array_equal(run(chain("a")), INPUT + 1)
    assert not caplog.text


@pytest.mark.parametrize("fault", FAULTY)
def test_a_faulty_rule_is_logged_and_the_next_one_is_tried(fault, caplog):
    offer("bad", FAULTY[fault])
    offer("basic", adding("a", 1, "good"))
    np.testing.assert_array_equal(run(chain("a", "a")), INPUT + 2)
    assert len(caplog.messages) == 1
    assert "bad." in caplog.text


def test_one_error_lists_every_unsupported_op_with_places_and_reasons():
    offer("p", converter("a")(refuses), converter("a")(crashes), adding("b", 0, "b"))
    with pytest.raises(UnsupportedError) as caught:
        run(chain("a", "b", "c", "c"))
    for part in "a (1x) in block.a", "c (2x) in block.c", "Tuesdays", "oops", "CONTRIBUTING.md":
        assert part in str(caught.value)
    assert "block.b" not in str(caught.value)


def test_an_argument_that_no_converter_handled_is_an_error():
    offer("p", adding("a", 1, "a"))

    def with_alpha(alpha):
        source = Source()
        return source.graph(source.op("a", defaults={"alpha": 1}, input=source.x, alpha=alpha))

    np.testing.assert_array_equal(run(with_alpha(1)), INPUT + 1)
    with pytest.raises(UnsupportedError, match="alpha=2"):
        run(with_alpha(2))


def test_an_output_that_the_converter_lacks_matters_only_if_it_is_used():
    offer("p", adding("max", 1, "max"))
    source = Source()
    values, places = source.op("max", 2, input=source.x)
    source.op("unknown but unused", input=source.x)
    np.testing.assert_array_equal(run(source.graph(values)), INPUT + 1)
    with pytest.raises(UnsupportedError, match="output 1"):
        run(source.graph(places))


def test_a_pattern_discards_the_checks_of_the_conversions_that_it_replaces():
    @converter("b")
    def checked(builder, input):
        builder.add(Positive, input, outputs=0)
        return input

    offer("p", checked, adding(Op("c", Op("b", Op("a", X))), 1, "abc"))
    np.testing.assert_array_equal(run(chain("a", "b", "c"), -INPUT), 1 - INPUT)
    with pytest.raises(PlanerError, match="not positive"):
        run(chain("b"), -INPUT)


def test_a_later_pattern_wins_an_overlap_unless_that_strands_an_op():
    overlapping = adding(Op("b", Op("a", X)), 1, "ab"), adding(Op("c", Op("b", X)), 10, "bc")
    offer("p", *overlapping, adding("c", 100, "c"))
    assert rules_used(chain("a", "b", "c")) == ["p.ab", "p.c"]
    np.testing.assert_array_equal(run(chain("a", "b", "c")), INPUT + 101)
    offer("q", adding("a", 1000, "a"))
    assert rules_used(chain("a", "b", "c")) == ["q.a", "p.bc"]
    np.testing.assert_array_equal(run(chain("a", "b", "c")), INPUT + 1010)


def test_the_arguments_of_a_captured_node_can_go_to_the_builder():
    @converter(Op("c", Op("b", X).named("inner")))
    def through_node(builder, inner):
        return builder.add(Plus(10), inner.args["input"])

    offer("p", adding("a", 1, "a"), through_node)
    np.testing.assert_array_equal(run(chain("a", "b", "c")), INPUT + 11)


def test_the_decorator_needs_a_target():
    with pytest.raises(InputError, match="op names"):
        converter(declines)


def test_constants_get_planers_types_and_fold_at_once():
    builder = Builder()
    given = 1.5, [1], True, np.float64(1)
    assert [builder.constant(c).dtype for c in given] == ["float32", "int64", "bool", "float64"]
    first, second = builder.add(Halves, builder.add(Plus(1), INPUT), outputs=2)
    np.testing.assert_array_equal(builder.known([first, second]), [[2, 3], [4, 5]])
    with pytest.raises(UnsupportedError, match="the gain is computed at run time"):
        builder.known([Value()], "the gain")


@pytest.mark.parametrize("weights", [{"gain": [1.0]}, {"weight": [1.0, 2.0]}])
def test_weights_must_be_declared_and_fit(weights):
    with pytest.raises(PlanerError, match=next(iter(weights))):
        Builder().add(Affine, Value(), weights=weights)


def test_an_argument_may_follow_from_the_input_size(tmp_path):
    builder, x = Builder(), Value("x")
    y = builder.add(Plus, x, amount=builder.add(Length, x))
    Net.from_graph(builder.graph([x], y)).save(tmp_path / "late")
    net = read_net(tmp_path / "late")
    for size in 4, 2, 4:
        np.testing.assert_array_equal(net(INPUT[:size]), INPUT[:size] + size)


def test_arguments_and_weights_may_follow_from_the_data(tmp_path):
    builder, x, power = Builder(), Value("x"), Value("power", dtype="int64")
    y = builder.add(Affine, x, size=4, power=power, weights={"weight": x, "bias": -INPUT})
    Net.from_graph(builder.graph([x, power], y)).save(tmp_path / "late")
    net = read_net(tmp_path / "late")
    for data, n in (INPUT, 2), (2 * INPUT, 3):
        np.testing.assert_array_equal(net(data, n), data ** (n + 1) - INPUT)


@pytest.mark.parametrize("target", ["a", Op("a", X)])
def test_a_misnamed_parameter_is_told_its_name_even_if_another_rule_steps_in(target):
    offer("acme", converter(target, name="a")(lambda builder, x: builder.add(Plus(1), x)))
    with pytest.raises(UnsupportedError, match="rename its parameter `x` to `input`"):
        run(chain("a"))
    offer("basic", adding("a", 0, "a"))
    (fault,) = lower(chain("a"), GROUP).faults
    assert "acme.a" in fault and "`x` to `input`" in fault


def test_a_rule_for_another_overload_is_no_fault():
    source = Source()
    graph = source.graph(source.op("a", input=source.x, other=2))
    offer("acme", converter("a", name="along")(lambda builder, input, dim: input))
    with pytest.raises(UnsupportedError, match=r"does not handle other=2.*they are: input, other"):
        lower(graph, GROUP)
    offer("basic", converter("a", name="a")(lambda builder, input, other: input))
    assert not lower(graph, GROUP).faults


@pytest.mark.parametrize(
    "target", ["aten.add", "aten::add.Tensor", "aten:add", "", Op("a", Op("aten.add", X))]
)
def test_a_target_that_no_op_can_have_is_refused(target):
    with pytest.raises(InputError, match="no op can be named"):
        converter(target)


def test_the_error_names_the_rules_that_declined_or_nearly_matched():
    def forgetful(builder, input):
        builder.add(Plus(1), input)

    offer(
        "mine",
        converter("snake")(forgetful),
        converter("snake", name="shy")(lambda builder, input: None),
        adding("audio::Snake", 0, "misspelt"),
        adding(Op("b", Op("snake", X)), 0, "longer"),
        adding("other", 0, "unrelated"),
    )
    with pytest.raises(UnsupportedError) as caught:
        run(chain("snake"))
    assert str(caught.value).splitlines()[2:-1] == [
        "    mine.forgetful: added layers, but returned None",
        "    mine.shy: returned None",
        "    mine.longer: its pattern has this op, but does not match here",
        "    mine.misspelt: is for audio::Snake, which is spelled otherwise",
    ]


def test_values_take_operators_only_in_a_converter():
    with pytest.raises(InputError, match="inside a converter"):
        Value() + 1
