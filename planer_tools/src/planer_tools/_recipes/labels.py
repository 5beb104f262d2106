"""Class names: reading them from a file, and matching them with a net's classes."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path

from planer_core import InputError, MissingFileError, ModelError
from planer_core.tools import parse_json


def read_labels(path: Path) -> list[str]:
    """One name a line. A `.json` file holds a list of names, or names by their class numbers."""
    if not path.is_file():
        raise MissingFileError(f"{path}: no such file")
    data = path.read_bytes()
    if path.suffix.lower() != ".json":
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 or UTF-16: save it as UTF-8 ({error})") from None
        lines = [line.strip() for line in re.split(r"\r*\n|\r", text.rstrip())]
        return _column(path, lines) if path.suffix.lower() == ".csv" else [*map(_unquoted, lines)]
    try:
        names = parse_json(data)
    except ModelError as error:
        raise InputError(f"{path} is not a list of labels: {error}") from None
    if isinstance(names, dict):
        names = names.get("id2label", names)  # the config.json of a Hugging Face model
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(n, (str, int, float)) for n in names):
        raise InputError(f"{path} must hold a JSON list of labels, or labels by class number")
    return [str(name).strip() for name in names]


def _column(path: Path, lines: list[str]) -> list[str]:
    rows = [[cell.strip() for cell in row] or [""] for row in csv.reader(f"{n} " for n in lines)]
    for number, row in enumerate(rows, 1):
        if any(row[1:]):
            raise InputError(
                f"{path} has several columns in row {number}: keep only that of the labels, or "
                "name the file .txt if the commas belong to them"
            )
    return [row[0] for row in rows]


def _unquoted(line: str) -> str:
    """A spreadsheet puts quotes around a name that holds a comma or a quote."""
    is_quoted = re.fullmatch(r'"([^"]|"")*"', line) and {",", ";", '"'} & set(line[1:-1])
    return line[1:-1].replace('""', '"') if is_quoted else line


def names_of_classes(labels: Sequence[str] | None, count: int) -> Sequence[str]:
    """One name for each class. An empty line stands for a class only if the count needs it."""
    if labels is None:
        return [""] * count
    named = [label for label in labels if label]
    if count not in (len(labels), len(named)):
        raise InputError(f"there are {len(named)} labels for {count} classes: give one a line")
    return labels if len(labels) == count else named
