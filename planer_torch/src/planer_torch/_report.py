"""What a conversion did, and what it checked."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from planer_core import InputError, Net


class ConversionWarning(UserWarning):
    """The net is right, but only under a condition; or it could not be fully verified."""


@dataclass(frozen=True)
class Report:
    """`print` it for a table.

    `rules` holds `(rule, ops, module path)` in the order in which the model runs. `conditions`
    are checked by the net at run time. `checks` holds `(input, error)` for each comparison with
    PyTorch. `warnings` are those that the conversion gave. `frontend` is "trace" or "export".
    """

    rules: tuple[tuple[str, tuple[str, ...], str], ...]
    conditions: tuple[str, ...]
    checks: tuple[tuple[str, float], ...]
    warnings: tuple[str, ...]
    frontend: str = "trace"

    def __str__(self) -> str:
        rows = [(where or "(top)", rule, " ".join(ops)) for rule, ops, where in self.rules]
        widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
        sections = {
            "Front end": [self.frontend],
            "Rules": [f"{a:{widths[0]}}  {b:{widths[1]}}  {c}" for a, b, c in rows],
            "Conditions": list(self.conditions),
            "Compared with PyTorch": [f"{what}: error {error:.1e}" for what, error in self.checks],
            "Warnings": list(self.warnings),
        }
        return "\n".join(
            "\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
        )


REPORTS: WeakKeyDictionary[Net, Report] = WeakKeyDictionary()


def conversion_report(net: Net) -> Report:
    """The report on a net that `torch2planer` returned."""
    if net not in REPORTS:
        raise InputError("only a net that torch2planer returned has a report")
    return REPORTS[net]
