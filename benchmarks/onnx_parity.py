"""Times the seven reference networks from ONNX against their conversions from PyTorch.

python benchmarks/onnx_parity.py [--steps-only] [NAME ...]

It fails if an ONNX model takes over 10% longer. It also says where the planned steps differ.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import onnx_models
import planer
import reference_models
from planer_core._run.executor import Executor

ALLOWED, SECONDS, FEWEST_ROUNDS = 1.1, 5.0, 4


def steps(net, x):
    """The planned steps, each as its layer's class and the shapes of its results."""
    nodes = Executor(net.graph).plan((x.shape,), None, profiling=True).graph.nodes
    return Counter((type(node.layer).__name__, *(v.shape for v in node.outputs)) for node in nodes)


def best_times(nets, x):
    """The nets take turns, so that a slow moment of the machine falls on all of them."""
    times = {label: [] for label in nets}
    for net in nets.values():
        net(x)
    deadline = time.perf_counter() + SECONDS
    while time.perf_counter() < deadline or len(times["pytorch"]) < FEWEST_ROUNDS:
        for label, net in nets.items():
            start = time.perf_counter()
            net(x)
            times[label].append(time.perf_counter() - start)
    return {label: min(taken) for label, taken in times.items()}


def compare(name, folder, timed):
    """Prints a line for each exporter, and returns the largest ratio of times."""
    model, example = built = reference_models.build(name)
    planer.torch2planer(model, folder / name, example, verify=False)
    nets, x = {"pytorch": planer.read_net(folder / name)}, example.numpy()
    for exporter in onnx_models.EXPORTERS:
        nets[exporter] = planer.read_net(onnx_models.export(name, exporter, folder, built=built))
    times = best_times(nets, x) if timed else None
    expected = steps(nets["pytorch"], x)
    for exporter in onnx_models.EXPORTERS:
        found = steps(nets[exporter], x)
        note = f"the same {found.total()} steps"
        if found != expected:
            note = f"has {list(found - expected)} for {list(expected - found)}"
        if times:
            ratio = times[exporter] / times["pytorch"]
            note = f"{times[exporter] * 1e3:8.1f} ms  x{ratio:.2f}  {note}"
        print(f"{name:14}{exporter:13}{note}", flush=True)
    return max(times.values()) / times["pytorch"] if times else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(reference_models.MODELS))
    parser.add_argument("--steps-only", action="store_true", help="compare plans, without timing")
    parser.add_argument("--folder", type=Path, help="keep the exports here, and reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        worst = max([compare(name, folder, not options.steps_only) for name in options.names])
    if not options.steps_only:
        print(f"worst ratio to the conversion from PyTorch: {worst:.2f}")
    return 1 if worst > ALLOWED else 0


if __name__ == "__main__":
    sys.exit(main())
