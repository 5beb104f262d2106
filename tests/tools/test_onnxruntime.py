"""`planer.onnxruntime` beside ONNX Runtime's own Python API."""

import importlib
import inspect
import pickle
import queue
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime as theirs
import pytest

import planer
import planer.onnxruntime as ours
from planer_core import Graph, Layer, Node, Value
from planer_layers_basic import settings
from support.models.onnx_models import needs_recent_runtime

TEXT = """<ir_version: 9, opset_import: ["": 17], producer_name: "hand", model_version: 3,
    doc_string: "Two results", metadata_props: ["alphabet": "aé字"]>
    pair (float[batch, 3] x, int64[1] shift) => (float[batch, 3] y, int64[batch] best) {
        y = Sigmoid(x)  top = ArgMax<axis=1, keepdims=0>(x)  best = Add(top, shift) }"""
FEED = {"x": np.float32([[0, 2, 1], [5, -1, 3]]), "shift": np.int64([10])}
both = pytest.mark.parametrize("ort", [ours, theirs], ids=["planer", "onnxruntime"])


@pytest.fixture
def path(tmp_path):
    onnx.save(onnx.parser.parse_model(TEXT), tmp_path / "pair.onnx")
    return tmp_path / "pair.onnx"


def assert_results(results):
    np.testing.assert_allclose(results[0], 1 / (1 + np.exp(-FEED["x"])), 1e-6)
    assert results[1].tolist() == [11, 10]


def described(session):
    meta = session.get_modelmeta()
    return (
        [(a.name, a.type, a.shape) for a in session.get_inputs() + session.get_outputs()],
        {name: getattr(meta, name) for name in dir(theirs.ModelMetadata) if name[0] != "_"},
        session.get_providers(),
        session.get_provider_options(),
        session.get_overridable_initializers(),
    )


@needs_recent_runtime
def test_every_name_is_onnx_runtimes_and_takes_its_arguments():
    assert set(ours.__all__) - set(dir(theirs)) == {"install"}
    for name in "InferenceSession", "IOBinding", "OrtValue", "SessionOptions", "RunOptions":
        for key, method in inspect.getmembers(getattr(ours, name), callable):
            if key[0] != "_" and inspect.isfunction(other := getattr(getattr(theirs, name), key)):
                own = [p for p in inspect.signature(method).parameters if p != "array"]
                assert set(own) <= set(inspect.signature(other).parameters), (name, key)


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums(name):
    numbers = [
        {key: int(member) for key, member in getattr(ort, name).__members__.items()}
        for ort in (ours, theirs)
    ]
    assert numbers[0] == numbers[1]


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(name):
    own, other = getattr(ours, name)(), getattr(theirs, name)()
    for key in dir(other):
        if key[0] != "_" and not callable(value := getattr(other, key)):
            assert getattr(own, key) == getattr(value, "value", value), key


@pytest.mark.parametrize("module", ["_pybind_state", "onnxruntime_pybind11_state"])
def test_every_error_class_is_there(module):
    own, other = (importlib.import_module(f"{o.__name__}.capi.{module}") for o in (ours, theirs))
    errors = [n for n, c in vars(other).items() if isinstance(c, type) and issubclass(c, Exception)]
    assert len(errors) > 10
    assert all(issubclass(getattr(own, name), planer.PlanerError) for name in errors)
    assert own.get_available_providers() == ["CPUExecutionProvider"]


@both
def test_failures_raise_the_same_names(ort, path):
    errors = ort.capi.onnxruntime_pybind11_state
    session, stop = ort.InferenceSession(path), ort.RunOptions()
    stop.terminate = True
    for error, attempt in [
        (errors.NoSuchFile, lambda: ort.InferenceSession(path.with_name("absent.onnx"))),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(path.read_bytes()[:40])),
        (errors.InvalidArgument, lambda: session.run(["z"], FEED)),
        (errors.InvalidArgument, lambda: session.run(None, {**FEED, "x": np.ones(3, "f")})),
        (ValueError, lambda: session.run(None, {"x": FEED["x"]})),
        (errors.Fail, lambda: session.run(None, FEED, stop)),
    ]:
        with pytest.raises(error):
            attempt()


@pytest.mark.parametrize("form", ["onnx", "bytes", "net", "pair", "one file", "pickle"])
def test_a_session_describes_the_model_in_every_form(path, form):
    net = planer.read_net(path)
    source = {"bytes": path.read_bytes(), "net": net}.get(form, path)
    if form in ("pair", "one file"):
        net.save(source := path.with_name("saved" if form == "pair" else "saved.planer"))
    session = ours.InferenceSession(source, providers=[("CUDAExecutionProvider", {})])
    if form == "pickle":
        session = pickle.loads(pickle.dumps(session))
    reference = theirs.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert described(session) == described(reference)
    assert_results(session.run(None, FEED))


@both
def test_a_named_size_can_be_fixed(ort, path):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == [2, 3]
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


@both
def test_a_session_keeps_its_own_options_and_descriptions(ort, path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = np.int64(2)
    session = ort.InferenceSession(path, options)
    options.add_free_dimension_override_by_name("batch", 4)
    session.get_inputs()[0].shape[0] = 1
    session.get_modelmeta().custom_metadata_map.clear()
    assert session.get_inputs()[0].shape == ["batch", 3]
    assert session.get_modelmeta().custom_metadata_map == {"alphabet": "aé字"}
    assert len({*session.get_outputs(), session.get_modelmeta()}) == 3
    assert_results(session.run(None, FEED))


def test_output_names_may_come_from_a_generator(path):
    session = ours.InferenceSession(path)
    assert_results(session.run((output.name for output in session.get_outputs()), FEED))


def session_of(ort, graph):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {graph}')
    return ort.InferenceSession(model.SerializeToString())


@both
def test_containers_name_the_type_of_their_items(ort):
    graph = """(seq(int64[?]) x, optional(float[2]) z) => (seq(int64[?]) y, optional(float[2]) w)
        { y = Identity(x)  w = Identity(z) }"""
    session = session_of(ort, graph)
    for side in session.get_inputs(), session.get_outputs():
        assert [each.type for each in side] == ["seq(tensor(int64))", "optional(tensor(float))"]


@both
@pytest.mark.parametrize("op", ["Gather", "GatherND", "Expand"])
def test_a_bad_index_or_size_is_an_invalid_argument(ort, op):
    session = session_of(ort, f"(float[3] x, int64[1] i) => (y) {{ y = {op}(x, i) }}")
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument) as caught:
        session.run(None, {"x": np.ones(3, "f"), "i": np.int64([9])})
    assert ort is theirs or isinstance(caught.value, planer.LayerError)


@both
@needs_recent_runtime
def test_a_value_describes_and_shares_its_array(ort):
    x = FEED["x"].copy()
    value = ort.OrtValue.from_dlpack(x)
    assert (value.element_type(), value.tensor_size_in_bytes()) == (onnx.TensorProto.FLOAT, 24)
    assert value.has_value() and not (value.is_sparse_tensor() or value.is_tensor_sequence())
    assert np.shares_memory(np.from_dlpack(value), x)
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x, onnx.TensorProto.INT32)
    assert bits.numpy().tolist() == x.view(np.int32).tolist()


def test_options_that_would_change_results_are_refused():
    with pytest.raises(planer.UnsupportedError, match="replace weights"):
        ours.SessionOptions().add_initializer("w", None)
    with pytest.raises(planer.UnsupportedError, match="converter"):
        ours.SessionOptions().register_custom_ops_library("ops.so")


@both
def test_bound_values(ort, path):
    session, x = ort.InferenceSession(path), FEED["x"] * 0
    binding, best = session.io_binding(), np.zeros(2, np.int64)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("shift", ort.OrtValue.ortvalue_from_numpy(FEED["shift"]))
    binding.bind_output("y")
    binding.bind_output("best", "cpu", 0, onnx.TensorProto.INT64, [2], best.ctypes.data)
    x[...] = FEED["x"]
    session.run_with_iobinding(binding)
    assert_results(binding.copy_outputs_to_cpu())
    assert best.tolist() == [11, 10]
    assert [(v.shape(), v.data_type()) for v in binding.get_outputs()] == [
        ([2, 3], "tensor(float)"),
        ([2], "tensor(int64)"),
    ]
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    assert_results([value.numpy() for value in session.run_with_ort_values(None, values)])


def test_run_async_reports_results_and_errors(path):
    session, answers = ours.InferenceSession(path), queue.Queue()
    session.run_async(None, FEED, lambda *answer: answers.put(answer), "first")
    results, *rest = answers.get(timeout=60)
    assert_results(results)
    assert rest == ["first", ""]
    session.run_async(["z"], FEED, lambda *answer: answers.put(answer), "second")
    assert "no output 'z'" in answers.get(timeout=60)[2]


def test_a_thread_count_holds_for_its_session_alone():
    meeting = threading.Barrier(3, timeout=60)

    class Count(Layer):
        def forward(self, x):
            meeting.wait()
            return x + settings.current().threads

    x, y, seen = Value("x"), Value("y"), {}
    net = planer.Net.from_graph(Graph([x], [Node.of(Count(), [x], [y])], y))

    def run(count):
        options = ours.SessionOptions()
        options.intra_op_num_threads = count
        seen[count] = ours.InferenceSession(net, options).run(None, {"x": np.zeros(1)})[0][0]

    callers = [threading.Thread(target=run, args=[count]) for count in (0, 1, 5)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert seen == {0: settings.current().threads, 1: 1, 5: 5}


def test_install_serves_a_converted_model_without_onnx(path):
    planer.read_net(path).save(path.with_name("saved.planer"))
    script = """
import sys; sys.modules["onnx"] = sys.modules["planer_onnx"] = None
import planer.onnxruntime; planer.onnxruntime.install()
import numpy, onnxruntime.capi._pybind_state as state
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert InvalidArgument is state.InvalidArgument is planer.InputError
session = InferenceSession("saved.planer")
print(session.run(["best"], {"x": numpy.eye(3), "shift": [1]}), session.get_outputs()[1].type)
"""
    command = [sys.executable, "-W", "error", "-c", script]
    printed = subprocess.check_output(command, cwd=path.parent, text=True)
    assert printed.strip() == "[array([1, 2, 3])] tensor(int64)"


def test_install_warns_if_it_comes_too_late(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("onnxruntime")]:
        monkeypatch.setitem(sys.modules, name, sys.modules[name])
    with pytest.warns(UserWarning, match="imported before"):
        ours.install()
    assert sys.modules["onnxruntime"] is ours


@both
def test_a_session_has_the_path_that_optimum_reads(ort, path):
    assert ort.InferenceSession(path)._model_path == str(path)
    assert ort.InferenceSession(path.read_bytes())._model_path is None


@pytest.mark.parametrize("name", ["float", "float16", "double", "int64", "uint8", "bool"])
def test_the_type_helper_that_optimum_imports(name, path):
    pytest.importorskip("torch")
    helpers = [
        importlib.import_module(f"{ort}.transformers.io_binding_helper").TypeHelper
        for ort in ("planer.onnxruntime", "onnxruntime")
    ]
    for kind in "numpy", "torch", "onnx":
        mine, reference = (getattr(helper, f"ort_type_to_{kind}_type") for helper in helpers)
        assert mine(f"tensor({name})") == reference(f"tensor({name})")
    session = ours.InferenceSession(path)
    assert helpers[0].get_io_numpy_type_map(session) == helpers[1].get_io_numpy_type_map(session)
