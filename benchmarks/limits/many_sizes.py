"""Show that memory stays flat while one net meets 2,000 sizes, with and without planer-native.

    python benchmarks/limits/many_sizes.py

The net has convolutions, a gate and a resize. Its largest input comes first, so that any growth is
what the net keeps for each size. It fails if the resident memory, which Linux reports, grows by
more than 2 MB over the last 1,500 sizes.
"""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np

import planer

SIZES, SETTLED, MOST_GROWTH = 2000, 500, 2.0
LAYERS = [
    ("stem", "conv", (3, 16, 3, 2)),
    ("relu", "relu", None),
    ("body", "conv", (16, 16, 3, 1)),
    ("mean", "globalpool", None),
    ("sigmoid", "sigmoid", None),
    ("gate", "mul", None),
    ("grow", "upsample", (2,)),
]
FLOW = [
    ("x", ["stem", "relu", "body"], "y"),
    ("y", ["mean", "sigmoid"], "g"),
    (["y", "g"], ["gate", "grow"], "z"),
]


def resident_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def measure(engine: str) -> None:
    rng = np.random.default_rng(0)
    planer.optimizers_off(*["native"] * (engine == "numpy"))
    net = planer.Net().load_json(LAYERS, FLOW)
    net.load_weights(rng.standard_normal(16 * (3 * 9 + 1) + 16 * (16 * 9 + 1)) / 10)
    image = rng.standard_normal((1, 3, 64, 64), np.float32)
    net(image)
    sizes = rng.permutation(list(itertools.product(range(16, 64), repeat=2)))[:SIZES]
    memory = {}
    for count, (height, width) in enumerate(sizes, 1):
        net(image[..., :height, :width].copy())
        if count % SETTLED == 0:
            memory[count] = resident_megabytes()
    print(f"{engine}:", ", ".join(f"{mb:.1f} MB after {n}" for n, mb in memory.items()))
    if (growth := memory[SIZES] - memory[SETTLED]) > MOST_GROWTH:
        sys.exit(f"{engine}: memory grew by {growth:.1f} MB")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    elif sys.platform == "linux":
        runs = [subprocess.run([sys.executable, __file__, name]) for name in ("native", "numpy")]
        sys.exit(max(run.returncode for run in runs))
