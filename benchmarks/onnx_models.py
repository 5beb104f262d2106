"""Checks whole networks against ONNX Runtime: both PyTorch exporters, and files of Planer 0.35.

python benchmarks/onnx_models.py [--dynamic] [NAME ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import planer
import reference_models
import zoo_models

LIMIT = 3e-4
EXPORTERS = {"torchscript": False, "dynamo": True}
FAMILIES = (
    *("convnext_tiny", "densenet121", "efficientnet_b0", "googlenet", "mobilenet_v3_small"),
    *("regnet_y_400mf", "shufflenet_v2_x0_5", "squeezenet1_1", "swin_t", "vit_b_32"),
    *("lraspp_mobilenet_v3_large", "r2plus1d_18"),
)
SAVED_BY_035 = ("resnet18", "hed", "yolov3")
# These transformers are built for one image size.
ONE_SIZE = ("swin_t", "vit_b_32")


def build(name):
    if name in reference_models.MODELS:
        return reference_models.build(name)
    entry = next(entry for entry in zoo_models.MODELS if entry.key == f"torchvision/{name}")
    return zoo_models.build(entry), zoo_models.images(2, entry.size, seed=1)


def export(name, exporter, folder, dynamic=False, built=None):
    """The path of the model as this exporter writes it."""
    path = folder / f"{name}_{exporter}{'_dynamic' * dynamic}.onnx"
    if path.exists():
        return path
    model, x = built or build(name)
    free = [0] if name in ONE_SIZE else [0, x.ndim - 2, x.ndim - 1]
    options = {}
    if dynamic and EXPORTERS[exporter]:
        x = torch.cat([x, x])  # torch.export takes a size of 1 to be fixed
        options["dynamic_shapes"] = (dict.fromkeys(free, torch.export.Dim.AUTO),)
    elif dynamic:
        options["dynamic_axes"] = {"x": free}
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (x,),
            path,
            input_names=["x"],
            dynamo=EXPORTERS[exporter],
            verbose=False,
            **options,
        )
    return path


def saved_by_035(source):
    """The `.pla` that the original's `onnx2pla` makes. It runs apart, as it is also `planer`."""
    home = source.parent / "original"
    if not (home / "planer").exists():
        install = ["pip", "install", "-q", "--no-deps", "--target", str(home), "planer==0.35"]
        subprocess.run([sys.executable, "-m", *install], check=True)
    subprocess.run(
        [sys.executable, "-c", "import planer, sys; planer.onnx2pla(sys.argv[1])", source.name],
        cwd=source.parent,  # it replaces "onnx" anywhere in a path
        env={**os.environ, "PYTHONPATH": str(home), "HOME": str(home)},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return source.with_suffix(".pla")


def error(path, source, x):
    """The worst max|ours - reference| / max|reference| over the outputs."""
    ours = planer.InferenceSession(path).run(None, {"x": x})
    worst = 0.0
    references = onnxruntime.InferenceSession(source).run(None, {"x": x})
    for mine, reference in zip(ours, references, strict=True):
        if (mine.shape, mine.dtype) != (reference.shape, reference.dtype) or not np.ptp(reference):
            return np.inf
        worst = np.maximum(worst, np.abs(mine - reference).max() / np.abs(reference).max())
    return worst


def check(name, folder, dynamic):
    """Prints a line for each file of this model, and returns how many failed."""
    built = build(name)
    x = built[1].numpy()
    if dynamic:
        image = x.shape[-2:] if name in ONE_SIZE else (96, 128)
        x = np.random.default_rng(0).standard_normal((3, *x.shape[1:-2], *image), np.float32)
    sources = {exporter: export(name, exporter, folder, dynamic, built) for exporter in EXPORTERS}
    files = {exporter: (path, path) for exporter, path in sources.items()}
    if name in SAVED_BY_035:
        files["planer 0.35"] = saved_by_035(sources["torchscript"]), sources["torchscript"]
    failures = 0
    for label, (path, source) in files.items():
        try:
            found = error(path, source, x)
            result = f"{found:.1e}{'' if found <= LIMIT else '  FAILED'}"
        except planer.PlanerError as refusal:
            result = f"FAILED: {refusal}"
        failures += "FAILED" in result
        print(f"{name:28}{label:14}{result}", flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[*reference_models.MODELS, *FAMILIES])
    parser.add_argument("--dynamic", action="store_true", help="free sizes, run at another one")
    parser.add_argument("--folder", type=Path, help="keep the exports here, and reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        failures = sum(check(name, folder, options.dynamic) for name in options.names)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
