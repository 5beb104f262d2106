"""Planer on CuPy against PyTorch on the same GPU, in float32 with TF32 off.

    python benchmarks/gpu.py [hed unet ...]

Exits with 1 if HED or U-Net takes more than twice PyTorch's time. Inputs and results stay on the
device. `--backend dpnp --device cpu` makes the same comparison without an NVIDIA GPU.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import planer
import reference_models

TARGETS = {"hed": 2.0, "unet": 2.0}
ERROR_LIMIT = 3e-4
WARM_UPS = 3


def results(given: Any) -> list[Any]:
    return list(given) if isinstance(given, (tuple, list)) else [given]


def milliseconds(call: Callable[[], Any], repeat: int) -> float:
    """The median time of a call. Reading a value of each result waits for the device."""
    times = []
    for _ in range(WARM_UPS + repeat):
        start = time.perf_counter()
        for y in results(call()):
            float(y[(-1,) * y.ndim])
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[WARM_UPS:])


def compare(name: str, xp: Any, device: str, repeat: int) -> tuple[float, float, float]:
    """Planer's time, PyTorch's time, and the error between their results."""
    model, example = reference_models.build(name)
    with planer.use_backend(np):
        net = planer.torch2planer(model, None, example, verify=False)
    x, model, example = xp.asarray(example.numpy()), model.to(device), example.to(device)
    with torch.inference_mode():
        error = max(
            np.abs(xp.asnumpy(ours) - theirs.cpu().numpy()).max() / theirs.abs().max().item()
            for ours, theirs in zip(results(net(x)), results(model(example)), strict=True)
        )
        theirs = milliseconds(lambda: model(example), repeat)
    return milliseconds(lambda: net(x), repeat), theirs, float(error)


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(reference_models.MODELS)}")
    parser.add_argument("--backend", default="cupy", help="Planer's array library")
    parser.add_argument("--device", default="cuda", help="PyTorch's device")
    parser.add_argument("--repeat", type=int, default=20)
    options = parser.parse_args()
    if unknown := set(options.models) - set(reference_models.MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    os.environ["CUPY_TF32"] = "0"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    try:
        xp = planer.core(options.backend)
    except planer.BackendError as error:
        parser.exit(2, f"{error}\n")
    on_gpu = options.device.startswith("cuda")
    if on_gpu and not torch.cuda.is_available():
        parser.exit(2, "this PyTorch cannot use the GPU: install a CUDA build\n")
    hardware = torch.cuda.get_device_name(options.device) if on_gpu else options.device
    print(f"{options.backend} {xp.__version__} against PyTorch {torch.__version__} on {hardware}")
    print(f"{'model':<14}{'Planer ms':>11}{'PyTorch ms':>12}{'ratio':>8}{'error':>10}")
    failed = False
    for name in options.models or reference_models.MODELS:
        ours, theirs, error = compare(name, xp, options.device, options.repeat)
        slow = on_gpu and ours / theirs > TARGETS.get(name, float("inf"))
        note = (
            "  wrong result" if not error <= ERROR_LIMIT else "  misses its target" if slow else ""
        )
        print(f"{name:<14}{ours:>11.2f}{theirs:>12.2f}{ours / theirs:>8.2f}{error:>10.1e}{note}")
        failed |= bool(note)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
