"""Docstrings and the manual, held to the layers that the packages export."""

import inspect
import re
from pathlib import Path

import pytest

import planer_layers_basic as basic
import planer_layers_detection as detection
from planer_core import Layer

DOCS = Path(__file__).parents[3] / "docs"
PAGES = {
    cls: page
    for package, page in [(basic, "layers.md"), (detection, "detection.md")]
    for cls in (getattr(package, name) for name in package.__all__)
    if isinstance(cls, type) and issubclass(cls, Layer)
}


def arguments(cls):
    """The constructor's arguments, with those that it hands to its base as `**options`."""
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    named = {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}
    return named if len(named) == len(parameters) else named | arguments(cls.__base__)


def listed_under_args(cls):
    section = inspect.cleandoc(cls.__doc__).partition("\nArgs:\n")[2]
    heads = re.findall(r"^ {4}(\w[\w, ]*):", section, re.MULTILINE)
    return {name for head in heads for name in head.split(", ")}


@pytest.mark.parametrize("cls", PAGES)
def test_the_docstring_names_every_argument_and_no_other(cls):
    quoted = re.findall(r"\w+", " ".join(re.findall(r"`([^`]*)`", cls.__doc__)))
    assert arguments(cls) - listed_under_args(cls) - set(quoted) == set()
    assert listed_under_args(cls) - arguments(cls) == set()


@pytest.mark.parametrize(("cls", "page"), PAGES.items())
def test_the_manual_has_the_layer_with_its_true_defaults(cls, page):
    manual = (DOCS / page).read_text("utf-8")
    assert re.search(rf"`{cls.__name__}[`(]", manual)
    parameters = inspect.signature(cls.__init__).parameters
    for signature in re.findall(rf"^\|.*?`{cls.__name__}\((.*?)\)`.* \| ", manual, re.MULTILINE):
        for name, _, default in (item.partition("=") for item in signature.split(", ")):
            assert name in ("", "*", "...", *parameters)
            assert not default or eval(default) == parameters[name].default
