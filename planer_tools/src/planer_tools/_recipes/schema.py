"""What a recipe may hold. It comes from model files, so nothing about it is taken on trust."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from planer_core import InputError
from planer_tools._images import FORMATS, Port
from planer_tools._images.zooming import MOST_ZOOM
from planer_tools._recipes.task import missing_text_plugin, task_named
from planer_tools._tiling import Sizing

Recipe = dict[str, Any]
# What a value must be, in words and as a test.
_Rule = tuple[str, Callable[[Any], object]]
_ANY: _Rule = "", lambda _: True


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_list(value: Any, test: Callable[[Any], object], length: int | None = None) -> bool:
    return isinstance(value, list) and length in (None, len(value)) and all(map(test, value))


def _is_range(value: Any) -> bool:
    return value == "auto" or (_is_list(value, _is_number, 2) and value[0] != value[1])


def _within(low: float, high: float) -> Callable[[Any], bool]:
    """One number, or one for each axis."""

    def holds(value: Any) -> bool:
        return _is_number(value) and low <= value <= high

    return lambda value: holds(value) or (_is_list(value, holds) and len(value) > 0)


def _is_axes(value: Any) -> bool:
    return isinstance(value, str) and value.isalpha() and len(set(value)) == len(value) > 1


def _builds(record: Any) -> Callable[[Any], object]:
    """Its keys are the fields of a dataclass, which checks their values."""
    rules = {field.name: _ANY for field in fields(record)}
    return lambda value: _fits(value, rules) and record(**value)


def _fits(value: Any, rules: Mapping[str, _Rule]) -> bool:
    if not isinstance(value, dict):
        return False
    for key, item in value.items():
        if key not in rules:
            raise InputError(f"{key!r:.40} is not one of a recipe's keys here: {', '.join(rules)}")
        wanted, test = rules[key]
        if not test(item):
            raise InputError(f"{key} must be {wanted}, and is {item!r:.60}")
    return True


_TEXT: _Rule = "text", lambda value: isinstance(value, str)
_COUNT: _Rule = "a whole number of at least 1", _is_count
_PORTS: _Rule = "a list of dicts", lambda value: _is_list(value, _builds(Port))
_RULES: dict[str, _Rule] = {
    "description": _TEXT,
    "license": _TEXT,
    "file_axes": ("different letters, as in TZCYX", _is_axes),
    "inputs": _PORTS,
    "pixel_size": ("micrometres above 0", _within(1e-12, math.inf)),
    "zoom": (f"from 1/{MOST_ZOOM} to {MOST_ZOOM}", _within(1 / MOST_ZOOM, MOST_ZOOM)),
    "sizing": ("a dict", _builds(Sizing)),
    "select": _TEXT,
    "outputs": _PORTS,
    "labels": ("a list of names", lambda value: _is_list(value, _TEXT[1])),
    "logits": ("true or false", lambda value: isinstance(value, bool)),
    "top": _COUNT,
    "range": ("two different numbers, as in 0,255, or the word auto", _is_range),
    "format": ("the suffix of a format, such as tif", lambda value: value in FORMATS),
}


def plain(value: Any) -> Any:
    """A copy as JSON would give it back: lists for tuples and arrays, and Python's own numbers."""
    try:
        return json.loads(json.dumps(value, default=lambda x: x.tolist(), allow_nan=False))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"a recipe holds only text, finite numbers, lists and dicts: {error}"
        ) from None


def checked(recipe: Any) -> Recipe:
    """A plain copy with its keys in the order of use, or an InputError that names the fault."""
    recipe = plain(recipe)
    if not isinstance(recipe, dict):
        raise InputError(f"a recipe is a dict, and not {recipe!r:.60}")
    own = {}
    if name := task_in(recipe):
        if (task := task_named(name)) is None:
            raise InputError(
                f"{name!r:.40} is not an installed task, or one of a recipe's keys: "
                f"{', '.join(_RULES)}{missing_text_plugin()}"
            )
        if not _fits(given := recipe.pop(name), dict.fromkeys(task.options, _ANY)):
            raise InputError(f"{name} must be a dict, and is {given!r:.60}")
        own[name] = {key: task.options[key].checked(key, given[key]) for key in given}
    _fits(recipe, _RULES)
    return {key: recipe[key] for key in _RULES if key in recipe} | own


def task_in(recipe: Recipe) -> str | None:
    """A key of no other meaning names the task, and holds its options."""
    return next((key for key in recipe if key not in _RULES), None)
