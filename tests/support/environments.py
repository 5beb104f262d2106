"""Scratch virtual environments, filled by the real pip from real wheels."""

import os
import subprocess
import sys
import sysconfig
import textwrap
import venv
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]
RUNNING = ("numpy", "pluggy", "threadpoolctl", "tqdm")
EVERYTHING = None


def run(*command, cwd, env=None):
    """The command's output. Its failure fails the test, with all that it printed."""
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


class Environment:
    """Knows nothing of the checkout and of no index. `borrow` saves installing large packages."""

    def __init__(self, folder, wheels, borrow=()):
        self.folder, self.wheels = folder, wheels
        venv.create(folder / "venv", symlinks=True)
        self.bin = folder / "venv" / "bin"
        self.site = next(folder.glob("venv/lib/*/site-packages"))
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PIP_", "PYTHON", "PYTEST", "VIRTUAL_ENV"))
        } | {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1"}
        self._borrow(borrow)

    def _borrow(self, distributions):
        """Reach packages of the tests' own environment, but never Planer's, through a .pth file."""
        theirs, links = Path(sysconfig.get_path("purelib")), self.folder / "borrowed"
        if distributions is EVERYTHING:
            names = {path.name for path in theirs.iterdir() if "planer" not in path.name}
        else:
            names = {file.parts[0] for name in distributions for file in metadata.files(name)}
        links.mkdir()
        for name in names - {"..", "__pycache__"}:
            (links / name).symlink_to(theirs / name)
        (self.site / "borrowed.pth").write_text(f"{links}\n")

    def run(self, program, *arguments, cwd=None):
        return run(self.bin / program, *arguments, cwd=cwd or self.folder, env=self.variables)

    def python(self, code, *arguments):
        return self.run("python", "-c", textwrap.dedent(code), *arguments)

    def pip(self, *arguments, cwd=None):
        pip = sys.executable, "-m", "pip", "--python", self.bin / "python", "-q"
        return run(*pip, *arguments, cwd=cwd or self.folder, env=self.variables)

    def install(self, *arguments, cwd=None):
        self.pip("install", "--no-compile", "--find-links", self.wheels, *arguments, cwd=cwd)
        return self

    def refusal(self, statement):
        """The message of the PlanerError that a statement raises."""
        message = self.python(
            f"import planer\ntry:\n {statement}\nexcept planer.PlanerError as e:\n print(e)"
        )
        assert message, f"{statement} did not fail"
        return message


def plugin_wheel(folder, distribution, code, entries):
    """Write the wheel of a one-module plugin. `entries` maps groups to `name[:attribute]`."""
    module = distribution.replace("-", "_")
    details = f"{module}-1.0.dist-info"
    files = {
        f"{module}.py": textwrap.dedent(code),
        f"{details}/METADATA": f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n",
        f"{details}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{details}/entry_points.txt": "".join(
            f"[planer.{group}]\n{name} = {module}{colon}{attribute}\n"
            for group, entry in entries.items()
            for name, colon, attribute in [entry.partition(":")]
        ),
    }
    files[f"{details}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{details}/RECORD"])
    path = folder / f"{module}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path
