import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planer_core import Capture, Graph, Net, Node, OneOf, Op, PlanerError, Value, rewrite
from support.toys import Affine, Plus, Source

pytestmark = pytest.mark.usefixtures("toys")

X = Capture("x")
SWISH = Op("mul", X, Op("sigmoid", X))


def match(pattern, source, outputs):
    graph = source.graph(outputs)
    return pattern.match(graph, graph.producer(graph.results[0]))


def swish(source, swapped=False):
    gate = source.op("sigmoid", input=source.x)
    first, second = (gate, source.x) if swapped else (source.x, gate)
    return gate, source.op("mul", input=first, other=second)


def test_a_match_gives_its_nodes_last_first_and_its_captures():
    source = Source()
    found = match(SWISH, source, swish(source)[1])
    assert [node.op for node in found.nodes] == ["mul", "sigmoid"]
    assert found["x"] is source.x


def test_a_repeated_capture_must_be_the_same_value():
    source = Source()
    gate = source.op("sigmoid", input=source.op("neg", input=source.x))
    assert match(SWISH, source, source.op("mul", input=source.x, other=gate)) is None


def test_an_inner_value_may_not_be_returned_or_used_elsewhere():
    source = Source()
    gate, y = swish(source)
    assert match(SWISH, source, y)
    assert match(SWISH, source, {"y": y, "gate": [gate]}) is None
    assert match(SWISH, source, (y, source.op("neg", input=gate))) is None


def test_another_output_of_an_inner_node_may_not_be_used():
    source = Source()
    values, places = source.op("max", 2, input=source.x)
    y = source.op("neg", input=values)
    pattern = Op("neg", Op("max", X))
    assert match(pattern, source, y)
    assert match(pattern, source, (y, places)) is None


def test_a_pattern_stands_for_the_first_output_unless_it_names_another():
    source = Source()
    y = source.op("neg", input=source.op("max", 2, input=source.x)[1])
    assert match(Op("neg", Op("max", X)), source, y) is None
    assert match(Op("neg", Op("max", X).output(1)), source, y)


def test_an_inner_value_cannot_be_captured():
    source = Source()
    gate = source.op("sigmoid", input=source.x)
    y = source.op("mul", input=gate, other=gate)
    inner = Op("sigmoid", X)
    assert match(Op("mul", Capture("other"), inner), source, y) is None
    assert len(match(Op("mul", inner, inner), source, y).nodes) == 2


def test_operands_swap_only_when_the_pattern_says_so():
    source = Source()
    _, y = swish(source, swapped=True)
    assert match(SWISH, source, y) is None
    assert match(SWISH.either_order(), source, y)


def test_options_are_tried_until_the_whole_pattern_fits():
    source = Source()
    inner = source.op("neg", input=source.x)
    y = source.op("mul", input=source.op("neg", input=inner), other=inner)
    pattern = Op("mul", OneOf(X, Op("neg", X)), X)
    assert match(pattern, source, y)["x"] is inner


@pytest.mark.parametrize(
    ("default", "given", "matches"),
    [
        (1, 1, True),
        (1, 2, False),
        (1, np.int64(1), True),
        (1, Value(constant=1.0), True),
        (1, Value(constant=[1.0]), False),
        (1, Value(), False),
        ([1, 1], (1, 1), True),
        ([1, 1], [1], False),
        (1e-5, 1.0000001e-5, False),
        (float("nan"), float("nan"), True),
        (None, None, True),
        (None, 0, False),
        (None, np.dtype("float64"), False),
    ],
)
def test_an_argument_left_out_must_have_its_default(default, given, matches):
    source = Source()
    y = source.op("sum", defaults={"extra": default}, input=source.x, extra=given)
    assert bool(match(Op("sum", X), source, y)) is matches


@pytest.mark.parametrize(
    ("given", "matches"),
    [(0.1, True), (Value(constant=np.float32(0.1)), True), (0.1001, False), (Value(), False)],
)
def test_a_number_matches_a_literal_or_a_scalar_constant(given, matches):
    source = Source()
    y = source.op("mul", input=source.x, other=given)
    assert bool(match(Op("mul", X, other=0.1), source, y)) is matches


def test_lists_predicates_and_named_nodes():
    source = Source()
    y = source.op("cat", tensors=[source.x, source.op("neg", input=source.x)], dim=1)
    tensors = [X, Op(("abs", "neg"), X).named("inner")]
    found = match(Op("cat", tensors, Capture("dim", lambda dim: dim > 0)), source, y)
    assert (found["dim"], found["inner"].op) == (1, "neg")
    assert match(Op("cat", tensors, Capture("dim", lambda dim: dim < 0)), source, y) is None
    assert match(Op("cat", [X], 1), source, y) is None
    assert match(Op("cat", tensors, 1, unknown=1), source, y) is None


@pytest.mark.parametrize("make", [OneOf, lambda: Op(X), lambda: Op("neg", X).either_order()])
def test_a_malformed_pattern_is_refused_where_it_is_written(make):
    with pytest.raises(PlanerError):
        make()


TWO_SUMS = Op(Plus, Op(Plus, X))


def merge(found):
    last = found.nodes[0]
    layer = Plus(sum(node.layer.amount for node in found.nodes))
    return [Node.of(layer, [found["x"]], last.outputs)]


def chain(layers):
    values = [Value() for _ in range(len(layers) + 1)]
    nodes = [Node.of(layer, [values[i]], [values[i + 1]]) for i, layer in enumerate(layers)]
    return Graph(values[:1], nodes, values[-1])


def test_rewriting_layers_takes_exact_classes_and_never_overlaps():
    class Special(Plus):
        pass

    graph = chain([Plus(1), Plus(2), Plus(4), Special(8), Plus(16), Affine()])
    amounts = [getattr(n.layer, "amount", None) for n in rewrite(graph, TWO_SUMS, merge).nodes]
    assert amounts == [3, 4, 8, 16, None]
    assert rewrite(graph, TWO_SUMS, lambda found: None) is graph
    with pytest.raises(PlanerError, match="does not produce"):
        rewrite(graph, TWO_SUMS, lambda found: [])


@given(st.data())
def test_rewriting_any_graph_keeps_its_results(data):
    values, nodes = [Value("x")], []
    for amount in range(data.draw(st.integers(1, 10))):
        inputs = data.draw(st.lists(st.sampled_from(values[-3:]), min_size=1, max_size=2))
        values.append(Value())
        nodes.append(Node.of(Plus(amount), inputs, values[-1:]))
    outputs = [values[-1], *data.draw(st.lists(st.sampled_from(values), max_size=2))]
    graph, x = Graph(values[:1], nodes, outputs), np.float32([1, 2])
    rewritten = Net.from_graph(rewrite(graph, TWO_SUMS, merge))
    np.testing.assert_array_equal(rewritten(x), Net.from_graph(graph)(x))


def test_an_ellipsis_matches_the_remaining_arguments():
    x, y, z = Value("x"), Value("y"), Value("z")
    node = Node("sum", {"a": x, "b": y, "c": 3}, (z,))
    graph = Graph([x, y], [node], z)
    assert Op("sum", Capture("first")).match(graph, node) is None
    assert Op("sum", Capture("first"), ...).match(graph, node)["first"] is x
    assert Op("sum", ..., c=4).match(graph, node) is None
