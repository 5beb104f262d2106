"""Show that saving, loading and running a graph take time linear in its length.

    python benchmarks/limits/long_graph.py

The graph is a chain of residual blocks, each a 1x1 convolution, BatchNorm, ReLU and an addition.
It fails if any stage costs twice as much CPU time a layer at 20,000 layers as at 2,500,
or if planning does so for 1,600 skip connections, each within the last, and for 200.
"""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import planer

LENGTHS = 2_500, 5_000, 10_000, 20_000
SKIPS = 200, 1_600
BLOCK = [("conv", (2, 2, 1, 1)), ("batchnorm", (2,)), ("relu", None), ("add", None)]
WEIGHTS_IN_BLOCK = 6 + 8


def residual_chain(length: int) -> planer.Net:
    layers, flow = [], []
    for block in range(length // len(BLOCK)):
        layers += [(f"{kind}{block}", kind, arguments) for kind, arguments in BLOCK]
        *branch, add = (name for name, _, _ in layers[-len(BLOCK) :])
        flow += [("x", branch, "y"), (["x", "y"], [add], "x")]
    net = planer.Net().load_json(layers, flow)
    net.load_weights(np.full(length // len(BLOCK) * WEIGHTS_IN_BLOCK, 1e-3))
    return net


def first_call_with_nested_skips(count: int) -> float:
    """Every value stays alive until the end, which is the hardest case for placing buffers."""
    flow = [(f"v{n}", ["conv"], f"v{n + 1}") for n in range(count)]
    flow += [([f"v{count}", f"v{n}"], ["add"], f"v{count}") for n in reversed(range(1, count))]
    net = planer.Net().load_json([("conv", "conv", (3, 3, 1, 1)), ("add", "add", None)], flow)
    start = time.process_time()
    net(np.ones((1, 3, 8, 8), np.float32))
    return time.process_time() - start


def measure(length: int, path: Path) -> dict[str, float]:
    seconds = {}

    def timed(stage, work, *arguments):
        start = time.process_time()
        result = work(*arguments)
        seconds[stage] = time.process_time() - start
        return result

    timed("save", residual_chain(length).save, path)
    net = timed("load", planer.read_net, path)
    for stage in "first call", "next call":
        assert np.isfinite(timed(stage, net, np.ones((1, 2, 4, 4)))).all()
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        measure(8, Path(folder, "warm"))
        results = {length: measure(length, Path(folder, "long")) for length in LENGTHS}
    short, long = results[LENGTHS[0]], results[LENGTHS[-1]]
    print(f"{'layers':>8}" + "".join(f"{stage:>12}" for stage in short))
    for length, seconds in results.items():
        print(f"{length:>8}" + "".join(f"{each:>11.2f}s" for each in seconds.values()))
    growth = max(long[stage] / short[stage] for stage in short) * LENGTHS[0] / LENGTHS[-1]
    few, many = map(first_call_with_nested_skips, SKIPS)
    print(f"first call with {SKIPS[0]} and {SKIPS[1]} nested skips: {few:.2f}s and {many:.2f}s")
    growth = max(growth, many / few * SKIPS[0] / SKIPS[1])
    print(f"the time a layer grows by a factor of at most {growth:.2f}")
    sys.exit(0 if growth < 2 else "the time is not linear")


if __name__ == "__main__":
    main()
