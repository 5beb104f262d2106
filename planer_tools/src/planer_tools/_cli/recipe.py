"""The flags of a recipe, which `run` applies and `convert` stores, and a recipe as text."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from planer_core.tools import printable
from planer_tools._cli.options import count, numbers, sizes, widths
from planer_tools._images import FORMATS
from planer_tools._recipes.options import OPTIONS
from planer_tools._recipes.schema import Recipe
from planer_tools._recipes.task import missing_text_plugin, options_of, task_names
from planer_tools._tiling.sizing import BLENDS

_LABELS_SHOWN = 5
_OWN = "task:"  # keeps a task's options apart from the command's


def add_flags(parser: argparse.ArgumentParser) -> None:
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--raw", action="store_true", help="ignore the model's own recipe")

    add = parser.add_argument_group("reading the input").add_argument
    add("--axes", type=str.upper, metavar="TZCYX", help="the file's axes, where it does not say")
    add("--channels", type=_names, metavar="A[,B...]", help="pick by name, or by number from 0")
    add("--model-axes", metavar="NYXC", help="the axes that the model takes")

    add = parser.add_argument_group("preparing the input, in this order").add_argument
    add("--pixel-size", type=numbers, metavar="UM", help="the model's: rescale calibrated files")
    add("--zoom", type=numbers, metavar="F", help="rescale by this instead, and the result back")
    add("--bgr", action=switch, help="reverse the colour channels")
    add("--scale", type=numbers, metavar="F", help="multiply (default: pictures become 0 to 1)")
    add("--resize", type=sizes, metavar="N|HxW", help="resize the shorter side, or to this size")
    add("--interpolation", metavar="METHOD", help="bilinear (default), bicubic, nearest or lanczos")
    add("--crop", type=sizes, metavar="N|HxW", help="keep this much of the centre")
    add(
        "--normalize",
        choices=("imagenet", "minmax", "percentile", "standard"),
        help="by ImageNet's mean and deviation, or by each channel's own statistics",
    )
    add("--normalize-over", metavar="stack|AXES", help="what those statistics span, such as CYX")
    add("--percentiles", type=numbers, metavar="LOW,HIGH", help="become 0 and 1 (default: 1,99.8)")
    add("--mean", type=numbers, metavar="M[,M...]", help="subtract: one value, or one a channel")
    add("--std", type=numbers, metavar="S[,S...]", help="divide: one value, or one a channel")
    add("--clip", type=numbers, metavar="LOW,HIGH", help="limit the values")

    add = parser.add_argument_group("inputs of any size").add_argument
    add("--tile", type=sizes, metavar="N|HxW", help="run on tiles of this size")
    add("--margin", type=widths, metavar="N|HxW", help="blend this, where tiling cannot be exact")
    add("--window", type=sizes, metavar="N|HxW", help="give the model exactly this size each time")
    add("--overlap", type=widths, metavar="N|HxW", help="of the windows (default: a quarter)")
    add("--blend", choices=BLENDS, help="the windows' weights; the last two are MONAI's")
    add("--step", type=sizes, metavar="N|HxW", help="pad to multiples of this, and crop the result")
    add("--pad", choices=("reflect", "symmetric", "edge", "constant"), help="default: reflect")

    add = parser.add_argument_group("writing the result").add_argument
    add("--format", choices=FORMATS, metavar="SUFFIX", help="of a folder's results (default: npy)")
    add("--select", metavar="NAME", help="only this output (its key or position), or this layer")
    add("--apply", choices=("sigmoid", "softmax", "argmax"), help="along the channel axis")
    add("--threshold", type=numbers, metavar="T[,T...]", help="a mask, or boxes, of what is above")
    add(
        "--range",
        type=lambda text: text if text == "auto" else numbers(text),
        metavar="LOW,HIGH|auto",
        help="the values that become black and white in PNG and JPEG (default: 0,1)",
    )
    add("--top", type=count, metavar="K", help="list the K best classes or boxes of each input")
    add("--logits", action=switch, help="whether class scores are logits (default: by the graph)")
    add("--labels", type=Path, metavar="FILE", help="class names, one a line or as a JSON list")
    parser.set_defaults(parse=_parse_with_tasks)


def _parse_with_tasks(
    parser: argparse.ArgumentParser, parse: Callable[[], Any], helps: bool
) -> Any:
    """A task's name is a flag. Its own flags need its import, so the named tasks come first."""
    group, switch = parser.add_argument_group("tasks"), argparse.BooleanOptionalAction
    for name in task_names():
        _add(group, name, action=switch, help=f"use the task {name}")
    found, rest = (None, ["--help"]) if helps else parse()
    for is_any in False, True:
        if not rest:
            break
        names = [name for name in task_names() if is_any or getattr(found, _OWN + name, None)]
        for name, options in options_of(names).items():
            group = parser.add_argument_group(name)
            for key, (kind, about, *_) in options.items():
                how: dict[str, Any] = {"type": _names if kind is list else kind, "metavar": "VALUE"}
                if about:
                    how = {"action": switch} if kind is bool else how
                    _add(group, key, help=about.replace("%", "%%"), **how)
        found, rest = (found, rest) if helps and not is_any else parse()
    if rest and not helps and (advice := missing_text_plugin()):
        parser.error(f"unrecognized arguments: {' '.join(rest)}{advice}")
    return found, rest


def _add(group: Any, name: str, **how: Any) -> None:
    with suppress(argparse.ArgumentError):  # tasks may share a flag
        group.add_argument(f"--{name.replace('_', '-')}", dest=_OWN + name, **how)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    return {k.removeprefix(_OWN): given[k] for k in given if k in OPTIONS or k.startswith(_OWN)}


def recipe_text(recipe: Recipe) -> str:
    lines = ["Recipe"]
    for key, value in recipe.items():
        if key == "labels":
            more = f" and {len(value) - _LABELS_SHOWN} more" * (len(value) > _LABELS_SHOWN)
            lines.append(f"  labels: {'; '.join(value[:_LABELS_SHOWN])}{more}")
        elif key in ("inputs", "outputs"):
            for position, port in enumerate(value):
                name = key[:-1] + f" {position}" * (len(value) > 1)
                lines += [f"  {name}: {text}" for text in _port_lines(port)]
        else:
            lines.append(f"  {key}: {_text(value)}".rstrip(": "))
    return "\n".join(map(printable, lines))


def _port_lines(port: Mapping[str, Any]) -> Iterator[str]:
    if layout := {key: value for key, value in port.items() if key != "stages"}:
        yield _text(layout)
    for stage in port.get("stages", ()):
        more = {key: value for key, value in stage.items() if key not in ("kind", "value")}
        yield _text({stage["kind"]: stage["value"]}) + f" ({_text(more)})" * bool(more)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(k if v is True else f"{k} {_text(v)}" for k, v in value.items())
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
