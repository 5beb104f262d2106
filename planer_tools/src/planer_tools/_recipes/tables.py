"""A task's rows as text, CSV or JSON."""

import csv
import itertools
import json
import math
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from planer_core.tools import printable
from planer_tools._files import make_parent, replacing
from planer_tools._images import name_and_suffix

Row = dict[str, Any]

TABLE_SUFFIXES = (".csv", ".json", ".txt")
CLASS_COLUMNS = ("item", "rank", "class", "label", "score")
# A spreadsheet computes a cell that starts so, also with a blank in front or in full width.
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def table_text(rows: list[Row]) -> str:
    """Each file's name above its rows. A text stands as it is, and classes as percentages."""
    lines = []
    for file, group in itertools.groupby(rows, lambda row: row["file"]):
        own = [{key: cell for key, cell in row.items() if key != "file"} for row in group]
        if all(row.keys() == {"text"} for row in own):
            lines += [line for row in own for line in str(row["text"]).split("\n")]
        elif all(row.keys() >= set(CLASS_COLUMNS) for row in own):
            is_batch = any(row["item"] for row in own)
            for row in own:
                lines += [file + f"[{row['item']}]" * is_batch] * (row["rank"] == 1)
                more = [key for key in row if key not in CLASS_COLUMNS]  # a box comes first
                box = "".join(_cell(row[key], "6.0f") for key in more[:4])
                name = f"{row['class']:>4}  {row['label']}"
                lines.append(f"{row['score']:8.1%}{box}  {name}{_named(row, more[4:])}")
        else:
            lines.append(file)
            lines += [_named(row, row) for row in own]
    return "".join(f"{printable(line.rstrip())}\n" for line in lines)


def _named(row: Row, keys: Iterable[str]) -> str:
    return "".join(f"  {key}{_cell(row[key], 'g')}" for key in keys)


def _cell(cell: Any, style: str) -> str:
    text = format(cell, style) if isinstance(cell, (float, np.floating)) else str(cell)
    return text if text.startswith(" ") else f" {text}"


class Table:
    """Rows wait in a temporary file until all columns are known, so any number of them fits."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._parts, self._columns = spool, 0, dict[str, None]()

    def add(self, rows: list[Row]) -> None:
        if rows:
            self._columns |= dict.fromkeys(itertools.chain(*dict.fromkeys(map(tuple, rows))))
            pickle.dump(rows, self._spool)
            self._parts += 1

    def write(self, path: Path, columns: Sequence[str]) -> None:
        """Write by the suffix. A CSV file has these columns first, even if nothing was found."""
        header = dict.fromkeys(["file", *columns]) | self._columns
        self._spool.seek(0)
        parts = (pickle.load(self._spool) for _ in range(self._parts))
        rows = itertools.chain.from_iterable(parts)
        make_parent(path)
        with (
            replacing(path) as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            if path.suffix.lower() == ".csv":
                cells = (map(row.get, header) for row in rows)
                lines = itertools.chain([header], cells)
                csv.writer(file).writerows(map(_inert, line) for line in lines)
            elif path.suffix.lower() == ".json":
                file.writelines(_json_list(rows))
            else:
                file.writelines(map(table_text, parts))


@contextmanager
def new_table() -> Iterator[Table]:
    with tempfile.SpooledTemporaryFile(1 << 20) as spool:
        yield Table(spool)


def is_table(path: Any) -> bool:
    """The longest suffix decides, and a plugin's may end like a table's, as `grid.json` does."""
    return f".{name_and_suffix(Path(path or ''))[1]}" in TABLE_SUFFIXES


def _json_list(rows: Iterable[Row]) -> Iterator[str]:
    before = "["
    for row in rows:
        cells = {key: _for_json(cell) for key, cell in row.items()}
        yield before + json.dumps([cells], indent=2, ensure_ascii=False, default=_plain)[1:-2]
        before = ","
    yield "[]\n" if before == "[" else "\n]\n"


def _for_json(cell: Any) -> Any:
    """JSON has no NaN and no infinity."""
    return None if isinstance(cell, (float, np.floating)) and not math.isfinite(cell) else cell


def _plain(cell: Any) -> Any:
    return cell.tolist() if isinstance(cell, (np.ndarray, np.generic)) else str(cell)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
