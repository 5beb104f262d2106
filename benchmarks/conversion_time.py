"""Converts the reference networks by each front end, times that, and checks the saved files.

    python benchmarks/conversion_time.py [NAME ...] [--frontend trace|export] [--scaling]

A time includes verification and saving, but not importing PyTorch. Each file is then read and
compared with PyTorch on the example, and at batch 2 and another size. `--scaling` instead times
chains of blocks of growing length. The exit status is 1 if anything misses its limit.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import reference_models
from planer import read_net, torch2planer

ERROR_LIMIT = 3e-4
SECONDS_ALLOWED = {"resnet18": 10, "esrgan": 60}
OTHER_SIZES = {"yolov3": (96, 160), "esrgan": (21, 35)}  # YOLOv3 needs multiples of 32


def error(net, model, x) -> float:
    with torch.no_grad():
        pairs = zip(tree_leaves(net(x.numpy())), tree_leaves(model(x)), strict=True)
    found = []
    for ours, theirs in pairs:
        assert ours.shape == theirs.shape
        found.append((torch.from_numpy(ours) - theirs).abs().max() / theirs.abs().max())
    return float(torch.stack(found).max())


def timed(model, path, example, frontend) -> tuple[float, float]:
    """Seconds on the clock, and on the CPU."""
    start, cpu = time.perf_counter(), time.process_time()
    torch2planer(model, path, example, frontend=frontend)
    return time.perf_counter() - start, time.process_time() - cpu


def networks(names, frontends, path) -> bool:
    print("| Network | Front end | Seconds | CPU seconds | Error | At batch 2 and another size |")
    print("|---|---|---|---|---|---|")
    good = True
    for name in names:
        model, example = reference_models.build(name)
        other = torch.randn(2, example.shape[1], *OTHER_SIZES.get(name, (97, 131)))
        for frontend in frontends:
            seconds, cpu = timed(model, path, example, frontend)
            net = read_net(path)
            errors = [error(net, model, x) for x in (example, other)]
            shown = " | ".join(f"{found:.1e}" for found in errors)
            print(f"| {name} | {frontend} | {seconds:.1f} | {cpu:.1f} | {shown} |", flush=True)
            good &= all(found <= ERROR_LIMIT for found in errors)
            good &= seconds < SECONDS_ALLOWED.get(name, float("inf"))
    return good


class Block(nn.Module):
    """Three ops."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, x):
        return torch.add(x, self.conv(x).tanh(), alpha=0.01)


def scaling(frontends, path) -> bool:
    print("| Ops | Front end | Seconds | CPU ms per op |\n|---|---|---|---|")
    good, example = True, torch.randn(1, 4, 8, 8)
    for frontend in frontends:
        timed(Block(), path, example, frontend)  # imports what this front end needs
        rates = []
        for blocks in 100, 400, 1600:
            model = nn.Sequential(*[Block() for _ in range(blocks)])
            seconds, cpu = timed(model, path, example, frontend)
            rates.append(1000 * cpu / (3 * blocks))
            print(f"| {3 * blocks} | {frontend} | {seconds:.1f} | {rates[-1]:.2f} |", flush=True)
        good &= rates[-1] < 2 * rates[0]
    return good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(reference_models.MODELS))
    parser.add_argument("--frontend", choices=["trace", "export"])
    parser.add_argument("--scaling", action="store_true")
    options = parser.parse_args()
    frontends = [options.frontend] if options.frontend else ["trace", "export"]
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "net"
        good = (
            scaling(frontends, path)
            if options.scaling
            else networks(options.names, frontends, path)
        )
    return 0 if good else 1


if __name__ == "__main__":
    raise SystemExit(main())
