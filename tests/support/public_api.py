"""Describes every public name, signature and flag as plain data."""

import argparse
import importlib
import inspect
import sys

import pluggy

import planer_core

MODULES = (
    "planer",
    "planer_core",
    "planer_core.testing",
    "planer_layers_basic",
    "planer_layers_detection",
    "planer_onnx",
    "planer_torch",
    "planer_torch.testing",
)
SPECIAL_METHODS = ("__init__", "__call__", "__getitem__", "__len__", "__iter__")


def is_ours(item):
    return (getattr(item, "__module__", None) or "").startswith("planer")


def parameters(function):
    """Each as text, such as `stride=1`. A star in front marks one that must be given by name."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(p.kind.name, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """What a class adds to the public classes that it derives from."""
    inherited = {b for base in public_bases(cls) if is_ours(base) for b in base.__mro__}
    for owner in (each for each in cls.__mro__ if is_ours(each) and each not in inherited):
        for name in *vars(owner), *getattr(owner, "__dataclass_fields__", ()):
            if not name.startswith("_") or name in SPECIAL_METHODS:
                yield name


def public_bases(cls):
    exported = [getattr(planer_core, name) for name in planer_core.__all__]
    return [b for b in cls.__mro__[1:-1] if b in exported or b.__module__ == "builtins"]


def describe(item):
    return (
        parameters(item) if inspect.isroutine(item) and callable(item) and is_ours(item) else None
    )


def names():
    """Dotted names, each with its parameters, or with None if it is no function."""
    found, seen = {}, []
    for module in map(importlib.import_module, reversed(MODULES)):
        for name in {*module.__all__, *(dir(module) if module.__name__ == "planer" else ())}:
            item, path = getattr(module, name), f"{module.__name__}:{name}"
            found[path] = describe(item)
            if inspect.isclass(item) and is_ours(item) and item not in seen:
                seen.append(item)
                found |= {f"{path}.{m}": describe(getattr(item, m, None)) for m in members(item)}
    return dict(sorted(found.items()))


def flags():
    """Each command's arguments, with how many values they take and their choices."""
    parser = importlib.import_module("planer_tools._cli")._parser()
    [commands] = [a.choices for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    return {
        f"{command} {spelling}": [action.nargs, sorted(action.choices or ())]
        for command, each in {"planer": parser, **commands}.items()
        for action in each._actions
        for spelling in action.option_strings or [action.dest]
    }


def hooks():
    """Each hook with the arguments that a plugin may ask for."""
    specifications = next(m for m in list(sys.modules.values()) if is_hook_module(m))
    manager = pluggy.PluginManager("planer")
    manager.add_hookspecs(specifications)
    return {name: list(caller.spec.argnames) for name, caller in vars(manager.hook).items()}


def is_hook_module(module):
    return module.__name__.startswith("planer_core") and "hookspec" in vars(module)


def rules():
    """The names that `disable=` takes."""
    groups = "planer.converters", "planer.onnx"
    return {group: sorted(planer_core.find_converters(group)[0]) for group in groups}
