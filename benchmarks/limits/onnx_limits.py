"""Times the refusal of small files that would unpack to a great deal, and measures its memory.

python benchmarks/limits/onnx_limits.py   # on Linux; fails above 2 s or 250 MB
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SECONDS, MEGABYTES = 2, 250
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("f", 1)]
node = helper.make_node


def constant(name, values):
    return numpy_helper.from_array(np.asarray(values), name)


def untyped(*names):
    return [helper.make_empty_tensor_value_info(name) for name in names]


def model_of(folder, nodes, constants=(), functions=(), sparse=()):
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph(nodes, "g", [x], untyped("y"), constants, sparse_initializer=sparse)
    model = helper.make_model(graph, opset_imports=OPSETS, functions=functions)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def nested_functions(folder, depth, innermost):
    """Each function calls the one before it twice."""
    bodies = [innermost]
    bodies += [[node(f"F{n}", [a], [b], domain="f") for a, b in ("at", "tb")] for n in range(depth)]
    functions = [
        helper.make_function("f", f"F{n}", ["a"], ["b"], body, OPSETS)
        for n, body in enumerate(bodies)
    ]
    return model_of(folder, [node(f"F{depth}", ["x"], ["y"], domain="f")], functions=functions)


def many_calls(folder):
    return nested_functions(folder, 30, [node("Relu", ["a"], ["b"])])


def many_copies_of_a_weight(folder):
    weight = node("Constant", [], ["w"], value=constant("w", np.ones(1 << 16, "f4")))
    return nested_functions(folder, 14, [weight, node("Add", ["a", "w"], ["b"])])


def nested_loops(folder):
    inner = [node("Neg", ["a0"], ["b0"])]
    for n in range(25):
        body = helper.make_graph(inner, "b", untyped("i", "c", f"a{n}"), untyped("c", f"b{n}"))
        given, result = ("x", "y") if n == 24 else (f"a{n + 1}", f"b{n + 1}")
        inner = [node("Loop", ["", "", given], [result], body=body)]
    return model_of(folder, inner)


def summed(folder, nodes, constants=(), **rest):
    """A model that adds the sum of the value `w` to its input."""
    nodes = [*nodes, node("ReduceSum", ["w"], ["sum"]), node("Add", ["x", "sum"], ["y"])]
    return model_of(folder, nodes, constants, **rest)


def doubling(folder, times=26):
    names = [*(f"w{n}" for n in range(times)), "w"]
    nodes = [node("Concat", [names[n]] * 2, [names[n + 1]], axis=0) for n in range(times)]
    return summed(folder, nodes, [constant("w0", np.float32([1]))])


def wide_concat(folder):
    nodes = [node("Concat", ["a"] * 8000, ["w"], axis=0)]
    return summed(folder, nodes, [constant("a", np.ones(1 << 15, "f4"))])


def filled(folder):
    return summed(folder, [node("ConstantOfShape", ["n"], ["w"])], [constant("n", [1 << 32])])


def counted(folder):
    ends = [constant(name, np.float32(n)) for name, n in (("a", 0), ("b", 1 << 30), ("c", 1))]
    return summed(folder, [node("Range", ["a", "b", "c"], ["w"])], ends)


def outer_product(folder):
    nodes = [node("Einsum", ["a", "a", "a"], ["w"], equation="i,j,k->ijk")]
    return summed(folder, nodes, [constant("a", np.ones(1000, "f4"))])


def many_axes(folder):
    nodes = [node("Gather", [f"g{n}"] * 2, [f"g{n + 1}"]) for n in range(30)]
    first = [node("Unsqueeze", ["x", "axis"], ["u"]), node("Cast", ["u"], ["g0"], to=7)]
    return summed(folder, [*first, *nodes, node("Abs", ["g30"], ["w"])], [constant("axis", [0])])


def sparse(folder):
    parts = constant("w", np.float32([1])), constant("at", [0])
    return summed(folder, [], sparse=[helper.make_sparse_tensor(*parts, [1 << 30])])


def shared_external_data(folder):
    (folder / "data").write_bytes(bytes(1 << 20))
    tensors = [onnx.TensorProto(name=f"w{n}", data_type=1, dims=[1 << 18]) for n in range(2000)]
    for tensor in tensors:
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value="data")
    return summed(folder, [node("Sum", [tensor.name for tensor in tensors], ["w"])], tensors)


BOMBS = {
    make.__name__: make
    for make in (
        *(many_calls, many_copies_of_a_weight, nested_loops, doubling, wide_concat),
        *(filled, counted, outer_product, many_axes, sparse, shared_external_data),
    )
}
OPEN = """
import sys, planer
try:
    planer.read_net(sys.argv[1])
except planer.ModelError:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def main():
    failed = False
    for name, make in BOMBS.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", OPEN, make(Path(folder))]
            start = time.perf_counter()
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60)
            seconds = time.perf_counter() - start
        megabytes = int(done.stdout or 0) / 1024
        failed |= seconds > SECONDS or not 0 < megabytes <= MEGABYTES
        outcome = f"{megabytes:.0f} MB" if megabytes else "not refused"
        print(f"{name:26}{seconds:5.2f} s  {outcome}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
