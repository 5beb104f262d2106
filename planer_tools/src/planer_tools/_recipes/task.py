"""What a plugin of `planer.tasks` subclasses, and how the installed ones are found."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from planer_core import InputError, Net, PluginError, hookimpl
from planer_core.tools import registry
from planer_tools._errors import option
from planer_tools._images import Image, write_image

TASKS, AUTO = "planer.tasks", "auto"
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
}


class Option(NamedTuple):
    """A task's own setting: a bool, int, float, str or list. Without `help`, it has no flag."""

    kind: type
    help: str = ""
    default: Any = None
    limits: tuple[float, float] = (-math.inf, math.inf)

    def checked(self, name: str, value: Any) -> Any:
        value = [value] if self.kind is list and isinstance(value, (str, int, float)) else value
        low, high = self.limits
        if type(value) is not self.kind and (self.kind, type(value)) != (float, int):
            raise InputError(f"{option(name)} must be {_KINDS[self.kind]}, and is {value!r:.60}")
        if self.kind in (int, float) and not low <= value <= high:
            raise InputError(f"{option(name)} must be from {low:g} to {high:g}, and is {value}")
        return value


@dataclass
class Task:
    """One use of a net. A subclass needs only `predict`.

    Attributes:
        options: The task's own options, by name.
        takes: What one call gets from `planer run`: a "file", all "files", all words as "text",
            or "pictures", which is a file for each of the net's inputs.
        joins: Whether one call also takes many files, to give one array of all their rows.
        suffixes: Those of the files that it takes from a folder, if they are not pictures.
        columns: The header that a table has even without rows.
        net: The net, up to what the recipe selects. `whole` is all of it.
        recipe: The recipe in force, and `given` the options of this call that changed it.
        settings: The value of each of `options`.
        result: What is wanted: a "table", a file of this suffix, or None for `predict`'s value.
        progress: Hears how many steps are done, and of how many.
    """

    options: ClassVar[Mapping[str, Option]] = {}
    takes: ClassVar[str] = "file"
    joins: ClassVar[bool] = False
    suffixes: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[str, ...]] = ()

    net: Net
    whole: Net
    recipe: dict[str, Any]
    given: Mapping[str, Any]
    settings: dict[str, Any]
    result: str | None
    progress: Callable[[int, int], object] = lambda *_: None

    @classmethod
    @hookimpl
    def planer_task(cls) -> type:
        return cls

    def __post_init__(self) -> None:
        """For a subclass to prepare itself."""

    def fits(self) -> bool:
        """Whether it takes on a net whose recipe names no task. Entries named `auto` are asked."""
        return False

    def check(self) -> None:
        """Raise now what every input would raise later, so that the model's author hears of it."""

    def predict(self, *inputs: Any) -> Any:
        """The result in Python. Text may be yielded in pieces, which `planer run` streams."""
        raise NotImplementedError(f"{type(self).__name__} has no predict method")

    def rows(self, *inputs: Any) -> Iterable[Any]:
        """A dict for each row of the table, or the pieces of a text."""
        found = self.predict(*inputs)
        if not isinstance(found, np.ndarray):
            return found if isinstance(found, (list, Iterator)) else [found]
        if sum(size != 1 for size in found.shape[1:]) > 1:
            raise InputError(f"a result of shape {found.shape} is no table: write it to .npy")
        vectors = enumerate(found.reshape(len(found), -1).tolist())
        return [{"item": n, **{str(k): x for k, x in enumerate(row)}} for n, row in vectors]

    def write(self, path: Path, *inputs: Any) -> None:
        """Write the result as a picture or an array."""
        found = self.predict(*inputs)
        if not isinstance(found, (Image, np.ndarray)):
            raise InputError(f"the result is no array: write it to .csv, .json or .txt, not {path}")
        write_image(path, found if isinstance(found, Image) else Image(found))

    def files(self, path: Path) -> list[Path]:
        """What `write` makes for this path."""
        return [path]


def task_names() -> list[str]:
    """It imports no plugin."""
    return list(dict.fromkeys(p.name for p in registry().group(TASKS) if p.name != AUTO))


def missing_text_plugin() -> str:
    """Advice for a message, if the only tasks of ours that need their own package are absent."""
    advice = '. Text and speech need planer-text: pip install ".[text]" in a clone of Planer'
    return "" if "text" in task_names() else advice


def task_of(plugin: Any) -> type[Task]:
    found = plugin.call("planer_task")
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise PluginError(f"{plugin.label} gives {found!r}, which is no planer_tools.Task")
    return found


def task_named(name: str) -> type[Task] | None:
    plugin = None if name == AUTO else registry().only(TASKS, name)
    return task_of(plugin) if plugin else None


def options_of(names: Iterable[str]) -> dict[str, Mapping[str, Option]]:
    """The options of these tasks. One that fails to load is an error only where it is named."""
    found = {}
    for name in names:
        with suppress(PluginError):
            found[name] = (task_named(name) or Task).options
    return found
