"""Writes a complete plugin package to start from."""

import os
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template

from planer_core import FileError, InputError

# Where each file of the folder `template` goes.
_FILES = {"gitignore": ".gitignore", "pyproject.toml": "pyproject.toml"}
_LAYER_FILES = {
    "README.md": "README.md",
    "init.py": "src/$package/__init__.py",
    "patterns.py": "src/$package/patterns.py",
    "layer.py": "src/$package/layer.py",
    "test_converters.py": "tests/test_converters.py",
    "test_layers.py": "tests/test_layers.py",
}
# The entry points of each kind of plugin: their groups, and what they name in the package.
KINDS = {
    "layer": {"layers": "", "converters": ""},
    "source": {"sources": ".source"},
    "format": {"formats": ".format:FORMAT"},
    "task": {"tasks": ".task:Share"},
}
# Planer's own namespaces and packages, and PyTorch's own op namespaces.
_TAKEN = ("basic", "detection", "core", "torch", "onnx", "suite", "planer", "aten", "prim", "prims")


def write_plugin(folder: Path, kinds: Sequence[str] = ("layer",)) -> dict[str, str]:
    """Fill a new folder. Return the plugin's namespace, package and distribution by those keys."""
    names = _names(Path(os.path.abspath(folder)).name)
    files = _FILES | (_LAYER_FILES if "layer" in kinds else {"uses.md": "README.md"})
    for kind in set(kinds) - {"layer"}:
        files[f"{kind}.py"] = f"src/$package/{kind}.py"
        files[f"test_{kind}.py"] = f"tests/test_{kind}.py"
    names["tools"] = ', "planer-tools"' * (set(kinds) != {"layer"})
    names["entries"] = "".join(
        f'[project.entry-points."planer.{group}"]\n'
        f'{names["namespace"]} = "{names["package"]}{target}"\n\n'
        for kind in dict.fromkeys(kinds)
        for group, target in KINDS[kind].items()
    )
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists: choose another name, or an empty folder")
        for source, target in files.items():
            template = resources.files("planer_tools._tasks") / "template" / f"{source}.txt"
            path = folder / Template(target).substitute(names)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(template.read_text("utf-8")).substitute(names), "utf-8")
        (folder / "src" / names["package"] / "__init__.py").touch()
    except OSError as error:
        raise FileError(f"cannot write {folder}: {error}") from error
    return names


def _names(name: str) -> dict[str, str]:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_.][A-Za-z0-9]+)*", name):
        raise InputError(
            f"{name!r} cannot name a package: start with a letter, and use ASCII letters and "
            "digits joined by - or _"
        )
    stem = re.sub(r"[-_.]", "_", name.lower()).removeprefix("planer_")
    namespace = stem.removeprefix("layers_")
    if namespace in _TAKEN or not namespace[0].isalpha():
        raise InputError(f"a plugin cannot use the namespace {namespace!r}: choose another name")
    package = f"planer_{stem}"
    return {"namespace": namespace, "package": package, "distribution": package.replace("_", "-")}
