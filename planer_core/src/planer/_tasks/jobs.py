"""Which files `planer run` reads, and where each result goes."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from planer._images.reading import SUFFIXES
from planer._images.writing import FORMATS
from planer_core import InputError, MissingFileError
from planer_core.tools import Names

_READABLE = (".npy", *SUFFIXES)


class Job(NamedTuple):
    """One call of the net: a file for each input, and the outputs that each result file holds."""

    sources: list[Path]
    targets: dict[Path, list[str]]

    @property
    def label(self) -> str:
        return ", ".join(map(str, self.sources))


def plan_jobs(
    inputs: list[Path],
    recursive: bool,
    input_count: int,
    outputs: list[str],
    destination: str | None,
    file_format: str | None,
) -> list[Job]:
    """The calls for these files and folders. Without a destination, no job writes a file."""
    if len(inputs) == 1 and not inputs[0].exists():
        raise MissingFileError(f"{inputs[0]}: no such file or folder")
    found = [item for given in inputs for item in _expand(given, recursive, destination)]
    if input_count > 1:
        if len(found) != input_count:
            raise InputError(
                f"the model has {input_count} inputs: give one file for each, in order"
            )
        groups, names = [[source for source, _ in found]], [found[0][1]]
    else:
        groups, names = [[source] for source, _ in found], [name for _, name in found]
    if not destination:
        return [Job(group, {}) for group in groups]

    output, suffix = Path(destination), Path(destination).suffix.lower()[1:]
    is_folder = output.is_dir() or destination.endswith(("/", "\\"))
    is_single = len(groups) == 1 and not inputs[0].is_dir()
    if suffix in FORMATS and not is_folder:
        if len(groups) > 1:
            raise InputError(f"{len(groups)} inputs need a folder as -o, with --format {suffix}")
        if file_format not in (None, suffix):
            raise InputError(f"-o ends in .{suffix}, but --format is {file_format}")
        return [Job(groups[0], _targets(output, outputs))]
    if output.is_file():
        raise InputError(f"{output} is a file, and not of a type that can be written")
    if is_single and suffix.isalpha() and not is_folder and not file_format:
        raise InputError(f"cannot write .{suffix}: use {', '.join(FORMATS)}, or a folder")
    return [
        Job(group, _targets(output / f"{stem}.{file_format or 'npy'}", outputs))
        for group, stem in zip(groups, _distinct_stems(names), strict=True)
    ]


def _expand(given: Path, recursive: bool, destination: str | None) -> list[tuple[Path, Path]]:
    """Each file with its name below the output folder."""
    if not given.is_dir():
        return [(given, Path(given.name))]
    results = Path(destination or given).resolve()
    earlier_results = results if given.resolve() in results.parents else None
    found = [
        (path, path.relative_to(given))
        for path in sorted(given.rglob("*") if recursive else given.iterdir())
        if path.suffix.lower() in _READABLE
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(given).parts)
        and earlier_results not in path.resolve().parents
    ]
    if not found:
        hint = "" if recursive else " (--recursive looks in its subfolders)"
        raise InputError(f"{given} holds no pictures or .npy files{hint}")
    return found


def _distinct_stems(names: list[Path]) -> list[str]:
    """`a.png` gives `a`, unless there is an `a.jpg` too. Many file systems ignore case."""
    stems = [str(name.with_suffix("")) for name in names]
    uses, taken = Counter(stem.lower() for stem in stems), Names()
    chosen = [s if uses[s.lower()] == 1 else str(n) for s, n in zip(stems, names, strict=True)]
    return [stem + taken.claim(stem.lower())[len(stem.lower()) :] for stem in chosen]


def _targets(path: Path, outputs: list[str]) -> dict[Path, list[str]]:
    if len(outputs) == 1 or path.suffix.lower() == ".npz":
        return {path: outputs}
    taken = Names()
    # Keys come from the model file, so they must not be able to name another folder.
    tags = [taken.claim(re.sub(r"[^\w-]", "_", name)) for name in outputs]
    return {
        path.with_name(f"{path.stem}.{tag}{path.suffix}"): [name]
        for tag, name in zip(tags, outputs, strict=True)
    }
