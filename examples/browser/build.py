"""Build the page that outlines nuclei in a browser, as a folder of static files, and serve it.

    python examples/browser/build.py [--port 8000] [--no-serve]

It needs pip and npm. The folder, build/browser, works on any web server.
"""

import argparse
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SITE = ROOT / "build" / "browser"
PROJECTS = "planer_core", "planer_layers_basic", "planer_native", "planer_tools"
LIBRARIES = "numpy==2.6.0rc1", "pluggy", "threadpoolctl", "tifffile", "imagecodecs"
FOR_PYODIDE = "--platform=pyemscripten_2026_0_wasm32", "--python-version=3.14"
RUNTIME = "pyodide.mjs", "pyodide.asm.*", "pyodide-lock.json", "python_stdlib.zip"


def pip(*arguments: str | Path) -> None:
    variables = os.environ | {"PLANER_NATIVE_SYSTEM": "pyodide"}
    command = [sys.executable, "-m", "pip", "-q", *arguments, "--no-deps"]
    subprocess.run(command, env=variables, check=True)


def add_pyodide(scratch: Path) -> None:
    npm = shutil.which("npm") or sys.exit("npm is needed to download Pyodide: install Node.js")
    shutil.copy(HERE / "package.json", scratch)
    subprocess.run([npm, "install", "--silent"], cwd=scratch, check=True)
    for pattern in RUNTIME:
        for file in (scratch / "node_modules" / "pyodide").glob(pattern):
            shutil.copy(file, SITE)


def add_python_files(scratch: Path) -> None:
    """One archive with the packages, the model and the page's own Python."""
    wheels, files = scratch / "wheels", scratch / "files"
    pip("wheel", "-w", wheels, *(ROOT / project for project in PROJECTS))
    foreign = *FOR_PYODIDE, "--ignore-requires-python", "--only-binary=:all:", "--no-compile"
    pip("install", "--target", files, *foreign, *LIBRARIES, *wheels.iterdir())
    for tests in list(files.glob("numpy/**/tests")):
        shutil.rmtree(tests, ignore_errors=True)
    for file in HERE / "outline.py", HERE.parent / "cells.json", HERE.parent / "cells.npy":
        shutil.copy(file, files)
    shutil.make_archive(str(SITE / "python"), "zip", files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--no-serve", action="store_true", help="only build")
    options = parser.parse_args()
    shutil.copytree(HERE / "page", SITE, dirs_exist_ok=True)
    shutil.copy(HERE.parent / "nuclei.png", SITE)
    with tempfile.TemporaryDirectory() as scratch:
        add_pyodide(Path(scratch))
        add_python_files(Path(scratch))
    if not options.no_serve:
        handler = functools.partial(SimpleHTTPRequestHandler, directory=SITE)
        server = ThreadingHTTPServer(("127.0.0.1", options.port), handler)
        print(f"Open http://127.0.0.1:{server.server_port}/ and press Ctrl-C here to stop.")
        with server, contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
