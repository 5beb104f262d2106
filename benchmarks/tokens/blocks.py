"""Each form of MatMulNBits and MatMulBnb4 against ONNX Runtime, on a chain of large products."""

import statistics
import time

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import planer.onnxruntime

WIDTH, LAYERS, ROWS = 2048, 12, (1, 4, 64)
PAUSE = 0.1  # seconds in which the other engine's threads stop spinning
FORMS = {  # bits, block, whether it has zero points, and accuracy_level, or None for MatMulBnb4
    "4 bits, blocks of 32, in integers": (4, 32, False, 4),
    "4 bits, blocks of 128, zero points, in integers": (4, 128, True, 4),
    "4 bits, blocks of 32": (4, 32, False, 0),
    "4 bits, blocks of 16, zero points": (4, 16, True, 0),
    "8 bits, blocks of 32, in integers": (8, 32, False, 4),
    "8 bits, blocks of 128, zero points": (8, 128, True, 0),
    "NF4, blocks of 64": (4, 64, False, None),
}


def model(bits: int, block: int, has_zeros: bool, level: int | None) -> bytes:
    random, nodes, constants, blocks = np.random.default_rng(0), [], [], WIDTH // block
    for layer in range(LAYERS):
        levels = random.integers(0, 256, (WIDTH, blocks, block * bits // 8), np.uint8)
        scales = random.choice(np.float32([-1, 1]), WIDTH * blocks) * np.float32(2 / WIDTH**0.5)
        if level is None:
            op, arrays, own = "MatMulBnb4", [levels.ravel(), scales], {"quant_type": 1}
        else:
            op, own = "MatMulNBits", {"bits": bits, "accuracy_level": level}
            arrays = [levels, scales / np.float32(2 ** (bits - 1))]
            arrays += [random.integers(0, 256, WIDTH * blocks * bits // 8, np.uint8)] * has_zeros
        names = [f"w{layer}.{n}" for n in range(len(arrays))]
        constants += map(numpy_helper.from_array, arrays, names)
        own |= {"K": WIDTH, "N": WIDTH, "block_size": block, "domain": "com.microsoft"}
        nodes.append(helper.make_node(op, [f"x{layer}", *names], [f"x{layer + 1}"], **own))
    x, y = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, "rows", WIDTH])
        for n in (0, LAYERS)
    )
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "blocks", [x], [y], constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def measured(session, x: np.ndarray) -> tuple[float, np.ndarray]:
    """The median of the calls in a tenth of a second, and the result."""
    time.sleep(PAUSE)
    (y,), seconds = session.run(None, {"x0": x}), []
    while sum(seconds) < 0.1:
        start = time.perf_counter()
        session.run(None, {"x0": x})
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), y


def main() -> None:
    print(f"\n### {LAYERS} products of width {WIDTH}: Planer / ONNX Runtime\n")
    print(f"| Weights | {' | '.join(f'Rows: {rows}' for rows in ROWS)} | Difference |")
    print("|---" * (len(ROWS) + 2) + "|")
    for name, form in FORMS.items():
        file, cells, errors = model(*form), [], []
        sessions = [engine.InferenceSession(file) for engine in (planer.onnxruntime, onnxruntime)]
        for rows in ROWS:
            x = np.random.default_rng(1).standard_normal((1, rows, WIDTH), np.float32)
            (a, found), (b, expected) = (measured(session, x) for session in sessions)
            cells.append(f"{1e3 * a:.1f} / {1e3 * b:.1f} ms = {a / b:.2f}")
            errors.append(abs(found - expected).max() / abs(expected).max())
        print(f"| {name} | {' | '.join(cells)} | {max(errors):.0e} |", flush=True)


if __name__ == "__main__":
    main()
