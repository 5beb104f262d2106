"""What a graph can hold besides plain ops: functions, branches, odd orders and stale notes."""

import numpy as np
import onnx
import pytest
from onnx import helper

import planer
import planer_core
from planer_core._plugins import registry as _registry
from support.accuracy import assert_matches
from support.models.onnx_models import assert_as_runtime, make_model, noise, open_model, runtime

X = {"x": noise(2, 3, 4)}
FUNCTIONS = """
<domain: "local", opset_import: ["": 17]>
Leak <slope: float = 0.25> (a, top) => (b)
{ c = LeakyRelu<alpha: float = @slope>(a) b = Clip(c, "", top) }
<domain: "local", opset_import: ["": 17, "local": 1]>
Twice <slope> (a) => (b) { c = local.Leak<slope: float = @slope>(a) b = local.Leak(c) }
"""


def test_local_functions_with_defaults_and_optional_inputs():
    body = "t = local.Twice<slope = 0.5>(x) y = local.Leak(t, top)"
    model = make_model(body, X, {"top": 0.5}, functions=FUNCTIONS, domains=["local"])
    expected = np.minimum(np.where(X["x"] < 0, X["x"] * 0.5 * 0.25 * 0.25, X["x"]), 0.5)
    assert_matches(open_model(model).run(None, X), [expected])


def test_a_function_that_calls_itself_is_refused():
    loop = '<domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }'
    with pytest.raises(planer.ModelError, match="call themselves"):
        open_model(make_model("y = local.F(x)", X, functions=loop, domains=["local"]))


def test_nodes_out_of_order_run_and_cycles_are_refused():
    assert_as_runtime("y = Add(a, x) a = Relu(x)", X)
    with pytest.raises(planer.ModelError, match="cycle"):
        open_model(make_model("y = Add(a, x) a = Relu(y)", X))


BRANCHES = "y = If(c) <then_branch = a () => (r) { r = %s }, else_branch = b () => (r) { r = %s }>"


@pytest.mark.parametrize("condition", [True, False])
def test_a_constant_if_is_unrolled(condition):
    body = "c = Not(k) " + BRANCHES % ("Relu(x)", "Neg(x)")
    assert assert_as_runtime(body, X, {"k": not condition}) == ["relu" if condition else "neg"]


def test_stale_sizes_in_the_file_are_not_believed():
    body = "r = Relu(x) s = Shape(r) y = Expand(one, s)"
    model = make_model(body, X, {"one": 1.0})
    model.graph.value_info.append(helper.make_tensor_value_info("r", 1, [1, 3, 9]))
    assert open_model(model).run(None, X)[0].shape == (2, 3, 4)


def test_fixed_input_sizes_are_enforced():
    model = make_model("y = Relu(x)", X)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 5
    with pytest.raises(planer.InputError, match=r"\(any, 5, any\)"):
        open_model(model).run(None, X)


def test_sparse_weights():
    model = make_model("y = Add(x, w)", X)
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "w")
    indices = onnx.numpy_helper.from_array(np.array([[0, 1], [2, 3]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3, 4]))
    assert_matches(open_model(model).run(None, X), runtime(model).run(None, X))


def test_all_that_is_unsupported_is_in_one_error():
    body = (
        "a = Det(x) b = acme.Warp(x) c = Relu<leak = 1>(x) d = Cast<to = 16>(x) "
        "e = LpNormalization<p = 3>(x) k = Greater(x, x) y, z, u, v = Unique(x)"
    )
    model = make_model(body, X, outputs="a, b, c, d, e, y", domains=["acme"])
    with pytest.raises(planer.UnsupportedError) as caught:
        open_model(model)
    for part in ("6 unsupported", "onnx::Det", "acme::Warp", "leak=1", "bfloat16", "p=3", "Unique"):
        assert part in str(caught.value)


@pytest.mark.parametrize(("opset", "message"), [(6, "before opset 7"), (999, "upgrade onnx")])
def test_opsets_out_of_range_are_refused(opset, message):
    with pytest.raises(planer.UnsupportedError, match=message):
        open_model(make_model("y = Add(x, x)", X, opset=opset))


def test_a_third_party_adds_an_op(monkeypatch):
    monkeypatch.setattr(_registry.registry(), "plugins", list(_registry.registry().plugins))

    @planer_core.converter("acme::Shift")
    def shift(builder, inputs, by):
        return builder.add(planer.Add(), inputs[0], by)

    planer_core.register_plugin("acme", [shift], group="planer.onnx")
    model = make_model("s = acme.Shift<by = 2.0>(x) y = Div(s, x)", X, domains=["acme"])
    assert_matches(open_model(model).run(None, X), [(X["x"] + 2) / X["x"]])
