"""A program written against a release keeps working: nothing that it could use has gone."""

import json
import pkgutil
from pathlib import Path

import pytest

from support import public_api

RELEASES = sorted(Path(__file__).parent.glob("fixtures/*.json"))
# "auto" gives what "trace" gave, or a net that takes more sizes.
NEW_DEFAULTS = {"*frontend='trace'": "*frontend='auto'"}


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def keeps_calls_working(old, new):
    """Old parameters keep their places and defaults, and new ones are optional."""
    old = [NEW_DEFAULTS.get(text, text) if text not in new else text for text in old]
    by_position = [text for text in old if not text.startswith("*")]
    added = [text for text in new if text not in old]
    return (
        new[: len(by_position)] == by_position
        and set(old) <= set(new)
        and all("=" in text or text.startswith(("**", "...")) for text in added)
    )


def test_the_comparison_notices_breaks():
    assert keeps_calls_working(["a", "*b=1"], ["a", "c=2", "*b=1", "**more"])
    for new in ["a"], ["c=2", "a", "*b=1"], ["a", "*b=2"], ["a", "c", "*b=1"]:
        assert not keeps_calls_working(["a", "*b=1"], new)


def test_names_and_signatures(released):
    pytest.importorskip("torch")
    broken = {}
    for path, old in released["names"].items():
        owner, _, name = path.replace(":", ".").rpartition(".")
        holder = pkgutil.resolve_name(owner)
        if name not in getattr(holder, "__dataclass_fields__", ()) and not hasattr(holder, name):
            broken[path] = "gone"
        elif old and not keeps_calls_working(
            old, new := public_api.parameters(getattr(holder, name))
        ):
            broken[path] = old, new
    assert broken == {}


def test_flags(released):
    now = public_api.flags()
    for flag, (count, choices) in released["flags"].items():
        assert now[flag][0] == count, flag
        assert not now[flag][1] or set(choices) <= set(now[flag][1]), flag


@pytest.mark.parametrize("part", ["hooks", "rules"])
def test_hook_arguments_and_rule_names(released, part):
    pytest.importorskip("torch")
    now = getattr(public_api, part)()
    assert {key: set(old) - set(now[key]) for key, old in released[part].items()} == {
        key: set() for key in released[part]
    }
