"""The backend suite and the GPU benchmark, from a bare copy of the tree and with no network.

    python benchmarks/check_gpu.py [arguments for gpu.py]

It needs Python 3.11 or later with CuPy, PyTorch, pytest, Hypothesis, threadpoolctl and tqdm, and
installs nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = "planer_core", "planer_layers_basic", "planer_layers_detection", "planer_torch"


def announce(package: str, folder: Path) -> None:
    """Write the metadata that an install would, so that the package's plugins are found."""
    project = tomllib.loads((ROOT / package / "pyproject.toml").read_text("utf-8"))["project"]
    name, version = project["name"], project["version"]
    record = folder / f"{package}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    with (record / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="cupy")
    backend = parser.parse_known_args()[0].backend
    with tempfile.TemporaryDirectory() as folder:
        for package in PACKAGES:
            announce(package, Path(folder))
        paths = [folder, ROOT / "tests", *(ROOT / package / "src" for package in PACKAGES)]
        variables = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONUNBUFFERED": "1",
            "PLANER_TEST_BACKENDS": backend,
        }
        # The benchmark runs even after a failed test, since time on a GPU is scarce.
        commands = ["-m", "pytest", "-q", "tests/backends"], ["benchmarks/gpu.py", *sys.argv[1:]]
        ends = [subprocess.call([sys.executable, *c], cwd=ROOT, env=variables) for c in commands]
    return int(any(ends))


if __name__ == "__main__":
    sys.exit(main())
