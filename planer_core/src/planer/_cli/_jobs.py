"""Which files `planer run` reads, and where each result goes."""

from __future__ import annotations

import argparse
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from planer._images import pictures as _pictures
from planer._images import results as _results
from planer_core import InputError, MissingFileError
from planer_core._contract.graph import Names

TABLE_SUFFIXES = (".csv", ".json", ".txt")
_READABLE = (".npy", *_pictures.SUFFIXES)


class Job(NamedTuple):
    """One call of the net: a file for each input, and the outputs that each result file holds."""

    sources: list[Path]
    targets: dict[Path, list[str]]

    @property
    def label(self) -> str:
        return ", ".join(map(str, self.sources))


def plan_jobs(options: argparse.Namespace, input_count: int, outputs: list[str]) -> list[Job]:
    found = [item for given in options.inputs for item in _expand(given, options)]
    if input_count > 1:
        if len(found) != input_count:
            raise InputError(
                f"the model has {input_count} inputs: give one file for each, in order"
            )
        groups, names = [[source for source, _ in found]], [found[0][1]]
    else:
        groups, names = [[source] for source, _ in found], [name for _, name in found]
    if options.top:
        return [Job(group, {}) for group in groups]

    output, suffix = Path(options.output), Path(options.output).suffix.lower()[1:]
    is_folder = output.is_dir() or options.output.endswith(("/", "\\"))
    is_single = len(groups) == 1 and not options.inputs[0].is_dir()
    if suffix in _results.FORMATS and not is_folder:
        if len(groups) > 1:
            raise InputError(f"{len(groups)} inputs need a folder as -o, with --format {suffix}")
        if options.format not in (None, suffix):
            raise InputError(f"-o ends in .{suffix}, but --format is {options.format}")
        return [Job(groups[0], _targets(output, outputs))]
    if output.is_file():
        raise InputError(f"{output} is a file, and not of a type that can be written")
    if is_single and suffix.isalpha() and not is_folder and not options.format:
        raise InputError(f"cannot write .{suffix}: use {', '.join(_results.FORMATS)}, or a folder")
    return [
        Job(group, _targets(output / f"{stem}.{options.format or 'npy'}", outputs))
        for group, stem in zip(groups, _distinct_stems(names), strict=True)
    ]


def _expand(given: Path, options: argparse.Namespace) -> list[tuple[Path, Path]]:
    """Each file with its name below the output folder."""
    if not given.is_dir():
        if not given.exists() and len(options.inputs) == 1:
            raise MissingFileError(f"{given}: no such file or folder")
        return [(given, Path(given.name))]
    results = Path(options.output or given).resolve()
    earlier_results = results if given.resolve() in results.parents else None
    found = [
        (path, path.relative_to(given))
        for path in sorted(given.rglob("*") if options.recursive else given.iterdir())
        if path.suffix.lower() in _READABLE
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(given).parts)
        and earlier_results not in path.resolve().parents
    ]
    if not found:
        hint = "" if options.recursive else " (--recursive looks in its subfolders)"
        raise InputError(f"{given} holds no pictures or .npy files{hint}")
    return found


def _distinct_stems(names: list[Path]) -> list[str]:
    """`a.png` gives `a`, unless there is an `a.jpg` too. Case counts for nothing on many disks."""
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
