"""Converts torchvision and timm models, and checks each saved file against PyTorch.

    python benchmarks/zoo.py                  # every model
    python benchmarks/zoo.py resnet swin      # the models whose names contain one of these words
    python benchmarks/zoo.py --resume         # the models that have no matching result yet

Results are kept in build/zoo, one file for each model and front end, and as tables in results.md.

The weights are seeded, and one calibration pass sets each norm's statistics and each layer's
scale. A model is converted at batch 1 with `verify=False`, so that the converter's own check cannot
hide a mistake. The saved file then runs on new inputs, at batch 2 and at a second size. The command
fails if any result is wrong, or if a torchvision model or over a tenth of timm's do not match.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import tempfile
import textwrap
import time
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

import planer
from zoo_models import MODELS, Entry, build, images

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "build" / "zoo"
LIMIT = 3e-4
# Two inputs must move the output by far more than the limit, or a match would prove little.
LEAST_DEPENDENCE = 30 * LIMIT
FRONTENDS = ("trace", "export")


@dataclass
class Result:
    """`verdict` is "matches", "refused" (with a clear error), "WRONG" or "not checked"."""

    verdict: str = "not checked"
    error: float = 0.0
    sizes: list[tuple[int, ...]] = field(default_factory=list)
    dependence: float = 0.0
    held: str = ""
    detail: str = ""
    seconds: float = 0.0

    def compare(self, net: planer.Net, x: torch.Tensor, expected: Any) -> None:
        for off in (), ("native",):  # with planer-native, where it is installed, and without
            planer.optimizers_off(*off)
            self.error = max(self.error, error(net(x.numpy()), expected))
        self.sizes.append(tuple(x.shape[2:]))


def arrays(output: Any) -> list[np.ndarray]:
    if isinstance(output, dict):
        output = [output[key] for key in sorted(output)]
    if isinstance(output, (tuple, list)):
        return [array for item in output for array in arrays(item)]
    return [np.asarray(output)]


def error(ours: Any, reference: Any) -> float:
    """max|ours - reference| / max|reference| for the worst output; infinite if they cannot pair."""
    ours, reference = arrays(ours), arrays(reference)
    if [(a.shape, a.dtype) for a in ours] != [(b.shape, b.dtype) for b in reference]:
        return np.inf
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, reference, strict=True)]
    return float(np.nan_to_num(errors, nan=np.inf).max())


def first_line(problem: BaseException) -> str:
    return (str(problem).strip() or type(problem).__name__).splitlines()[0]


def reason(refusal: planer.PlanerError) -> str:
    """The refusal without the words that all broken conditions share."""
    return str(refusal).rpartition("a condition of the conversion: ")[2]


def shown(size: tuple[int, ...]) -> str:
    return "x".join(map(str, size))


def check_sizes(entry: Entry, model: torch.nn.Module, net: planer.Net, result: Result) -> None:
    """Go through the other sizes until both run one. Only PyTorch may refuse them all."""
    reasons = []
    for size in entry.other_sizes():
        x = images(1, size, seed=3)
        try:
            expected = model(x)
        except (AssertionError, RuntimeError, ValueError, IndexError) as problem:
            reasons.append(first_line(problem))
            continue
        try:
            result.compare(net, x, expected)
            return
        except planer.PlanerError as problem:
            result.detail = result.detail or f"Refuses {shown(size)}: {reason(problem)}"
    if result.detail:
        result.verdict = "refused"
    else:
        result.held = reasons[0]


@torch.no_grad()
def check(entry: Entry, frontend: str) -> Result:
    model, result = build(entry), Result()
    pair = images(2, entry.size, seed=2)
    expected = model(pair)
    result.dependence = min(error(y[0], y[1]) for y in arrays(expected))
    if not LEAST_DEPENDENCE < result.dependence < np.inf:
        result.detail = "PyTorch's output hardly depends on the input"
        return result
    try:
        with tempfile.TemporaryDirectory() as folder:
            path, example = Path(folder) / "model", images(1, entry.size, seed=1)
            # Unverified, so that the converters are judged here and not shielded by the verifier.
            planer.torch2planer(model, path, example, frontend=frontend, verify=False)
            net = planer.read_net(path)
            result.compare(net, pair, expected)
            result.verdict = "matches"
            check_sizes(entry, model, net, result)
    except planer.PlanerError as problem:
        result.verdict, result.detail = "refused", reason(problem)
    if result.error > LIMIT:
        result.verdict = "WRONG"
    return result


class OutOfTime(BaseException):
    """Not an Exception, so that no handler inside PyTorch or the converter swallows it."""


def check_in_time(entry: Entry, frontend: str, seconds: float) -> Result:
    """One broken or endless model must not cost the others their turn."""

    def give_up(*_: Any) -> None:
        raise OutOfTime(f"stopped after {seconds:g} s of CPU time")

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    start = time.process_time()
    try:
        result = check(entry, frontend)
    except (Exception, OutOfTime) as problem:
        result = Result(detail=first_line(problem))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    result.seconds = round(time.process_time() - start, 1)
    return result


def result_file(entry: Entry, frontend: str) -> Path:
    return RESULTS / f"{entry.library}.{entry.name}.{frontend}.json"


def stored(entry: Entry, frontend: str) -> Result | None:
    path = result_file(entry, frontend)
    return Result(**json.loads(path.read_text())) if path.exists() else None


def cell(result: Result | None) -> str:
    if result is None:
        return "not run"
    return f"{result.error:.0e}" if result.verdict == "matches" else result.verdict


def tables() -> str:
    """The stored results, as Markdown."""
    lines = []
    for library in dict.fromkeys(entry.library for entry in MODELS):
        entries = sorted((e for e in MODELS if e.library == library), key=lambda e: e.name)
        results = {name: [stored(entry, name) for entry in entries] for name in FRONTENDS}
        lines += [f"## {library}", ""]
        for name, column in results.items():
            verdicts = [result.verdict for result in column if result is not None]
            narrow = sum(r.verdict == "matches" and bool(r.detail) for r in column if r is not None)
            lines.append(
                f'- `frontend="{name}"`: {len(verdicts)} of {len(entries)} run, '
                f"{verdicts.count('matches')} match ({narrow} of them refuse some size), "
                f"{verdicts.count('refused')} refused, {verdicts.count('WRONG')} wrong."
            )
        lines += ["", "| Model | Sizes | Traced | Exported | Note |", "|---|---|---|---|---|"]
        for entry, *row in zip(entries, *results.values(), strict=True):
            lines.append(table_row(entry, row))
        lines.append("")
    return "\n".join(lines)


def table_row(entry: Entry, results: list[Result | None]) -> str:
    known = [result for result in results if result is not None]
    sizes = max((result.sizes for result in known), key=len, default=[]) or [entry.size]
    notes = [f"One size only. PyTorch: {result.held}" for result in known[:1] if result.held]
    for label, result in zip(("Traced", "Exported"), results, strict=True):
        if result is not None and result.detail:
            notes.append(f"{label}: {textwrap.shorten(result.detail, 200, placeholder=' ...')}")
    note = " ".join(notes).replace("|", "/")
    cells = [f"`{entry.name}`", ", ".join(map(shown, sizes)), *map(cell, results), note]
    return f"| {' | '.join(cells)} |"


def meets_targets(results: dict[str, Result]) -> bool:
    """Nothing is wrong, every torchvision model matches, and nine in ten of timm's do."""
    missed = [key for key, result in results.items() if result.verdict != "matches"]
    from_timm = {key for key in results if key.startswith("timm/")}
    return (
        all(result.verdict != "WRONG" for result in results.values())
        and from_timm.issuperset(missed)
        and len(missed) <= 0.1 * len(from_timm)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="run the models whose library/name has one")
    parser.add_argument("--frontend", choices=FRONTENDS, default=FRONTENDS[0])
    parser.add_argument("--resume", action="store_true", help="keep the results that match")
    parser.add_argument("--seconds", type=float, default=600, help="CPU time for one model")
    options = parser.parse_args()
    chosen = [e for e in MODELS if any(word in e.key for word in options.words or [""])]
    if not chosen:
        parser.error("no model has such a name")
    RESULTS.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    os.environ["PLANER_STRICT"] = "1"
    results = {}
    for entry in chosen:
        result = stored(entry, options.frontend) if options.resume else None
        if result is None or result.verdict != "matches":
            result = check_in_time(entry, options.frontend, options.seconds)
            result_file(entry, options.frontend).write_text(json.dumps(asdict(result)))
            line = f"{entry.key:44} {result.verdict:12} {result.error:.0e} {result.seconds:5} s"
            print(line, "one size" if result.held else "", result.detail, flush=True)
        results[entry.key] = result
    (RESULTS / "results.md").write_text(tables())
    return 0 if meets_targets(results) else 1


if __name__ == "__main__":
    sys.exit(main())
