"""Which files `planer run` and `predict` read, and where each result goes."""

import glob
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from planer_core import InputError, MissingFileError
from planer_core.tools import Names
from planer_tools._images import FORMATS, is_image, name_and_suffix
from planer_tools._recipes.tables import TABLE_SUFFIXES, Row
from planer_tools._recipes.task import Task

# As in a.h5 and a.7z. A number or a version, as in results.2 and results.v2, names a folder.
_FILE_SUFFIX = re.compile(r"\.(?!v\d+$)\d?[^\W\d_][^\W_]*", re.IGNORECASE)


class Input(NamedTuple):
    """A file or text to read, its name below an output folder, and whether a folder held it."""

    path: Any
    name: Path
    is_listed: bool


class Job(NamedTuple):
    """One call of a task: its inputs, and the path of its result."""

    sources: list[Any]
    result: Path | None
    is_joined: bool = False

    @property
    def label(self) -> str:
        if self.is_joined:
            return f"{len(self.sources)} inputs"
        return ", ".join(str(each) for each in self.sources if isinstance(each, (str, Path)))

    def rows(self, task: Task, hear: Callable[[str], object] = len) -> list[Row]:
        """A text makes one row, and `hear` gets its pieces as they come."""
        rows, pieces, named = [], [], {"file": self.label}
        for item in task.rows(*self.sources):
            if isinstance(item, str):
                hear(item)
                pieces.append(item)
            else:
                rows.append(named | item)
        return rows + [named | {"text": "".join(pieces)}] * bool(pieces)


def find_inputs(
    given: list[Path], recursive: bool, destination: str | None, suffixes: Sequence[str] = ()
) -> tuple[list[Input], list[Path]]:
    """The files to read, and what the folders hold besides. See `Task.suffixes`."""

    def is_taken(path: Path) -> bool:
        return path.suffix.lower()[1:] in suffixes if suffixes else is_image(path)

    paths = [path for pattern in given for path in _matches(pattern)]
    if len(paths) == 1 and not paths[0].exists():
        raise MissingFileError(f"{paths[0]}: no such file or folder")
    found, skipped = [], []
    for path in paths:
        if is_image(path) or not path.is_dir():
            found.append(Input(path, Path(path.name), False))
            continue
        contents = list(_contents(path, recursive, destination and Path(destination).resolve()))
        images = [item for item in contents if is_taken(item)]
        if not images:
            hint = "" if recursive else " (--recursive looks in its subfolders)"
            kinds = ", ".join(f".{suffix}" for suffix in suffixes) or "pictures or .npy"
            raise InputError(f"{path} holds no {kinds} files{hint}")
        found += [Input(item, item.relative_to(path), True) for item in images]
        skipped += sorted(set(contents).difference(images))
    return found, skipped


def _matches(pattern: Path) -> list[Path]:
    """Windows' shells leave wildcards to the program. There, brackets are ordinary letters."""
    if not pattern.exists():
        for text in str(pattern).replace("[", "[[]"), str(pattern):
            if names := glob.glob(text, recursive=True):
                return sorted(map(Path, names))
    return [pattern]


def _contents(folder: Path, recursive: bool, results: object) -> Iterator[Path]:
    """All but hidden files and the results of an earlier run."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or (path.is_dir() and path.resolve() == results):
            continue
        if recursive and path.is_dir() and not path.is_symlink() and not is_image(path):
            yield from _contents(path, recursive, results)
        else:
            yield path


def _is_folder(destination: str) -> bool:
    return Path(destination).is_dir() or destination.endswith(("/", "\\"))


def _own_format(destination: str) -> str | None:
    """The format that the name of a result gives. None for a folder of results."""
    suffix = name_and_suffix(Path(destination))[1]
    is_one_result = suffix.endswith("zarr") or not _is_folder(destination)
    return suffix if suffix in FORMATS and is_one_result else None


def output_format(destination: str, asked: str | None, usual: str | None) -> str | None:
    """The format that -o names, or else the recipe's. `asked` is that of --format."""
    own = _own_format(destination)
    alike = {"zarr": "ome.zarr"}  # a .zarr folder is OME by any name, and a .tif file is not
    if own and asked not in (None, own, own.removeprefix("ome."), alike.get(own)):
        raise InputError(f"-o ends in .{own}, but --format is {asked}")
    return own or usual


def plan_jobs(
    found: list[Input], task: Task, destination: str | None, file_format: str | None
) -> list[Job]:
    """The calls for these files. Without a destination, no job writes a file."""
    input_count = {"file": 1, "pictures": len(task.net.graph.inputs)}.get(task.takes, len(found))
    if input_count > 1 and len(found) != input_count:
        raise InputError(f"the model has {input_count} inputs: give one file for each, in order")
    groups = [found] if input_count > 1 else [[item] for item in found]
    if task.joins and groups[1:] and (_own_format(destination) if destination else not task.result):
        return [
            Job([item.path for item in found], Path(destination) if destination else None, True)
        ]
    if not destination:
        return [Job([item.path for item in group], None) for group in groups]

    output = Path(destination)
    if _own_format(destination):
        if len(groups) > 1:
            raise InputError(
                f"{len(groups)} inputs need a folder as -o, with --format {file_format}"
            )
        paths = [output]
    else:
        if output.is_file():
            raise InputError(f"{output} is a file, and not of a type that can be written")
        if _FILE_SUFFIX.fullmatch(output.suffix) and not _is_folder(destination):
            known = ", ".join([*FORMATS, *(each[1:] for each in TABLE_SUFFIXES)])
            raise InputError(f"cannot write {output.suffix}: use {known}, or end a folder with /")
        file_format = file_format or "npy"
        stems = _distinct_stems([group[0].name for group in groups], file_format)
        paths = [output / f"{stem}.{file_format}" for stem in stems]
    return [
        Job([item.path for item in group], path) for group, path in zip(groups, paths, strict=True)
    ]


def _distinct_stems(names: list[Path], file_format: str) -> list[str]:
    """`a.png` gives `a`, unless there is an `a.jpg` too. Many file systems ignore case.

    `a.ome.tif` gives `a.ome`, unless the format has that part too.
    """
    stems = []
    for name in names:
        stem, suffix = name_and_suffix(name)
        keeps_ome = suffix.startswith("ome.") and not file_format.startswith("ome.")
        stems.append(str(name.with_name(name.stem if keeps_ome else stem)))
    uses, taken = Counter(stem.lower() for stem in stems), Names()
    chosen = [s if uses[s.lower()] == 1 else str(n) for s, n in zip(stems, names, strict=True)]
    return [stem + taken.claim(stem.lower())[len(stem.lower()) :] for stem in chosen]
