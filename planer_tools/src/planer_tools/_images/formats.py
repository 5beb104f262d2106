"""What a plugin of `planer.formats` offers, and which one a file's name calls for."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from planer_core import Array, InputError, PluginError, hookimpl
from planer_core.tools import registry, require
from planer_tools._errors import option
from planer_tools._images.image import Image
from planer_tools._tiling.storage import Where

GROUP = "planer.formats"
Writer: TypeAlias = Callable[[Where, Array], None]
"""Takes a place in the image that is being written, and the block that belongs there."""


@dataclass(frozen=True)
class Format:
    """A kind of data file. An entry point names it, once for each suffix.

    Attributes:
        read: Gives the Image at a path. It also gets `series` and `axes`, if it has such arguments.
        write: Stores an Image at a path, which gets its real name once that has succeeded.
        create: In place of `write`, for more than memory holds. It gets a path and an Image with
            blank pixels, and is a context manager that gives a Writer.
        order: The order in which to hand over the axes. Those that it does not list come first.
            None asks for the array as the net gave it, with its batch axis.
    """

    read: Callable[..., Image]
    write: Callable[[Path, Image], object] | None = None
    create: Callable[[Path, Image], AbstractContextManager[Writer]] | None = None
    order: str | None = ""

    @hookimpl
    def planer_format(self) -> "Format":
        return self


def suffixes() -> set[str]:
    """Those of all formats. This imports none of them."""
    return {plugin.name for plugin in registry().group(GROUP)}


def name_and_suffix(path: Path) -> tuple[str, str]:
    """("a", "ome.tif") for a.OME.TIF, and ("a.b", "png") for a.b.png."""
    known = [suffix for suffix in suffixes() if path.name[1:].lower().endswith(f".{suffix}")]
    suffix = max(known, key=len, default="")
    return (
        (path.name[: -len(suffix) - 1], suffix) if known else (path.stem, path.suffix.lower()[1:])
    )


def format_of(suffix: str) -> Format | None:
    if (plugin := registry().only(GROUP, suffix)) is None:
        return None
    if not isinstance(found := plugin.call("planer_format"), Format):
        raise PluginError(f"{plugin.label} gave {found!r:.60}, which is not a Format")
    return found


def reader_library(module: str, purpose: str, distribution: str | None = None) -> Any:
    """As `require`, but only this file fails: a folder of photographs may hold a video too."""
    try:
        return require(module, purpose, distribution)
    except PluginError as error:
        raise InputError(str(error)) from error


def check_single(series: int | None) -> None:
    if series:
        raise InputError(f"{option('series')} must be 0, since it holds one image")


class _Writable:
    """The suffixes of results. Asking for one imports only its own plugin."""

    def __contains__(self, suffix: object) -> bool:
        found = format_of(str(suffix))
        return suffix == "npz" or bool(found and (found.write or found.create))

    def __iter__(self) -> Iterator[str]:
        for suffix in sorted({"npz", *suffixes()}):
            with suppress(PluginError):  # `planer plugins` says why
                yield from [suffix] * (suffix in self)


FORMATS = _Writable()
