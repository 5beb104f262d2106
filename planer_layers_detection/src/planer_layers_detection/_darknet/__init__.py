"""Entry point `planer.readers` for `.cfg`: a Darknet model as a graph of layers."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planer_core import Graph, InputError, ModelError, hookimpl
from planer_layers_basic.arguments import choice
from planer_layers_detection._darknet.cfg import Section, parse_sections, significant_lines
from planer_layers_detection._darknet.layers import SECTIONS, Assembly
from planer_layers_detection._darknet.weights import load_weights

_FIRST = ("net", "network")
_LARGEST_CFG = 1 << 19
# Settings of the fork's training and testing. Its layers prove less, as other programs train them.
_FORK_KEYS = ("iou_loss", "iou_normalizer", "letter_box", "mosaic", "nms_kind")
_USUAL_BETA = 0.6


@hookimpl
def planer_read(path: Path, options: Mapping[str, Any]) -> Graph | None:
    with path.open("rb") as file:
        data = file.read(_LARGEST_CFG + 1)
    lines = significant_lines(data)
    headers = {f"[{kind}]" for kind in (*_FIRST, *SECTIONS)}
    if not lines:
        raise ModelError("it is empty")
    if not any(line.lower() in headers for _, line in lines):
        return None  # many programs call their settings .cfg
    if len(data) > _LARGEST_CFG:
        raise ModelError(f"it is larger than the limit of {_LARGEST_CFG:,} bytes")
    if unknown := sorted(options.keys() - {"weights", "fork"}):
        raise InputError(f"a Darknet model takes no option {unknown[0]!r}")
    fork = choice("fork", options.get("fork"), (None, "alexeyab", "pjreddie"))
    net, *sections = parse_sections(lines)
    if net.kind not in _FIRST:
        raise ModelError(f"line {net.line}: the first section must be [net], not [{net.kind}]")
    if not sections:
        raise ModelError("it has no layers")
    keys = {option.key for section in (net, *sections) for option in section.options}
    is_fork = fork == "alexeyab" if fork else not keys.isdisjoint(_FORK_KEYS)
    assembly = Assembly(net, is_fork)
    for section in sections:
        assembly.append(section)
    graph = assembly.graph()
    if is_fork and assembly.heads:
        last = [section for section in sections if section.kind == "yolo"][-1]
        boxes = {"stretch": not net.flag("letter_box"), **_suppression(last)}
        graph.meta["recipe"] = {"boxes": boxes}
    weights = options.get("weights")
    load_weights(path.with_suffix(".weights") if weights is None else weights, assembly.slots)
    return graph


def _suppression(head: Section) -> dict[str, float]:
    """The fork's "greedynms" is DIoU too, with an exponent that `beta_nms` does not change."""
    kind = head.text("nms_kind", "default")
    if kind == "diounms":
        return {"diou": head.number("beta_nms", _USUAL_BETA)}
    return {"diou": _USUAL_BETA} if kind == "greedynms" else {}
