"""A small model to save, and ways to damage its files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from planer import Net

FIXTURES = Path(__file__).parents[1] / "core" / "files" / "fixtures"
IMAGE = np.random.default_rng(0).normal(size=(1, 3, 6, 8)).astype(np.float32)
COUNT = 4 * 27 + 4 + 2 * 4 + 2


def small_net(seed=0, slope=0.1):
    layers = [
        ("first", "conv", (3, 4, 3, 1)),
        ("激活", "leakyrelu", (slope,)),
        ("last", "conv", (4, 2, 1, 1)),
    ]
    net = Net().load_json(layers, [("x", ["first", "激活"], "h"), ("h", ["last"], "y")])
    net.load_weights(np.random.default_rng(seed).normal(size=COUNT))
    return net


def saved(folder, name="model", **options):
    """The paths of a freshly saved pair."""
    small_net(**options).save(folder / name)
    return folder / f"{name}.json", folder / f"{name}.npy"


def edit(path, keys, value):
    """Set one entry of a JSON file."""
    document = holder = json.loads(path.read_bytes())
    for key in keys[:-1]:
        holder = holder[key]
    holder[keys[-1]] = value
    path.write_text(json.dumps(document))


def run_script(name, *arguments):
    """What a script in tests/core/files prints, in a process of its own with one thread."""
    settings = {"PYTHONPATH": str(FIXTURES.parents[2]), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, FIXTURES.parent / name, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
