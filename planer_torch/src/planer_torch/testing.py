"""Checks converters against PyTorch. For the tests of plugins, ours included."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import Any

from planer_core import Net, PlanerError
from planer_torch._accuracy import LAYER
from planer_torch._convert import convert
from planer_torch._frontends.capture import FRONTENDS
from planer_torch._report import ConversionWarning, conversion_report
from planer_torch._verify.verifier import CONSTANT_REFERENCE

__all__ = ["check_converter"]


def check_converter(
    module: Any,
    example: Any,
    *,
    rule: str | None = None,
    frontends: Sequence[str] = FRONTENDS,
    disable: Collection[str] = (),
    limit: float = LAYER,
) -> Net:
    """Assert that a module converts and matches PyTorch, by each front end; return the last net.

    The net is saved and read back, and compared on the example, on other values and at other
    sizes. `rule` names a converter that must have been used, with or without its namespace.
    """
    net = None
    for frontend in [frontends] if isinstance(frontends, str) else frontends:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConversionWarning)
            try:
                net = convert(module, example, frontend, True, disable, storage={}, limit=limit)
            except PlanerError as error:
                raise AssertionError(f"with frontend={frontend!r}, {error}") from error
        report = conversion_report(net)
        if CONSTANT_REFERENCE in report.warnings:
            raise AssertionError(CONSTANT_REFERENCE)
        used = sorted({name for name, _, _ in report.rules})
        if rule is not None and not any(rule in (name, name.partition(".")[2]) for name in used):
            raise AssertionError(f"with frontend={frontend!r}, {rule!r} was not used; {used} were")
    if net is None:
        raise AssertionError("no front end was given, so nothing was checked")
    return net
