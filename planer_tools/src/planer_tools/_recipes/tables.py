"""Classes and boxes as rows, and rows as text, CSV or JSON."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_core.tools import printable
from planer_tools._files import make_parent, replacing
from planer_tools._recipes.labels import names_of_classes

Row = dict[str, Any]

TABLE_SUFFIXES = (".csv", ".json", ".txt")
_COLUMNS = ("item", "rank", "class", "label", "score")
CORNERS = ("x1", "y1", "x2", "y2")
# A spreadsheet computes a cell that starts so, also with a blank in front or in full width.
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def best_classes(y: Array, top: int, labels: Sequence[str] | None, are_logits: bool) -> list[Row]:
    """The best classes of each item in the batch. Logits are turned into probabilities."""
    scores: Array = np.atleast_2d(y)
    if sum(size != 1 for size in scores.shape[1:]) > 1 or scores.dtype.kind != "f":
        raise InputError(
            f"a {y.dtype} result of shape {y.shape} is not class scores: write it to .npy or .tif"
        )
    scores = scores.reshape(len(scores), -1)
    names = names_of_classes(labels, scores.shape[1])
    if np.isnan(scores).any():
        raise InputError("the result holds NaN, so no class is best")
    order = np.argsort(-scores, kind="stable")[:, :top]  # before small probabilities become 0
    if are_logits:
        scores = scores.astype(float).clip(-1e300, 1e300)
        # A lone logit competes with 0, which makes this its sigmoid.
        rivals = scores if scores.shape[1] > 1 else np.insert(scores, 0, 0, axis=1)
        best = rivals.max(1, keepdims=True)
        scores = np.exp(scores - best) / np.exp(rivals - best).sum(1, keepdims=True)
    return [
        class_row(item, rank, index, names[index], scores[item, index])
        for item, indices in enumerate(order)
        for rank, index in enumerate(indices, 1)
    ]


def class_row(item: int, rank: int, index: Any, label: str, score: Any) -> Row:
    cells = item, rank, int(index), label, round(float(score), 6)
    return dict(zip(_COLUMNS, cells, strict=True))


def table_text(rows: list[Row]) -> str:
    batched = {row["file"] for row in rows if row["item"]}
    lines = []
    for row in rows:
        if row["rank"] == 1:
            lines.append(row["file"] + f"[{row['item']}]" * (row["file"] in batched))
        box = "".join(f"{row[corner]:6.0f}" for corner in CORNERS if corner in row)
        lines.append(f"{row['score']:8.1%}{box}  {row['class']:>4}  {row['label']}".rstrip())
    return "".join(f"{printable(line)}\n" for line in lines)


def write_table(path: Path, rows: list[Row], boxes: bool) -> None:
    """Write by the suffix. A CSV file has its header even if no box was found."""
    columns = ["file", *_COLUMNS, *(CORNERS if boxes else ())]
    make_parent(path)
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".csv":
            cells = ([_inert(row[column]) for column in columns] for row in rows)
            csv.writer(file).writerows([columns, *cells])
        elif path.suffix.lower() == ".json":
            file.write(json.dumps(rows, indent=2, ensure_ascii=False) + "\n")
        else:
            file.write(table_text(rows))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
