"""Keeps pickles independent of where a package puts its code.

A pickle names a class by its public name, such as `planer_core:Net`, and finds it again through
`pkgutil.resolve_name`. Pickles from before that name modules, which `keep_pickles` stands in for.
"""

import pkgutil
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

_packages: set[str] = set()


def keep_pickles(package: str, former_modules: Iterable[str] = ()) -> None:
    """Let a package's pickled layers outlast changes to its modules and private attributes.

    Call it last in the package's `__init__.py`. `former_modules` are the submodules that held its
    classes in earlier releases.
    """

    def find(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(sys.modules[package]).get(_exported_as(package, name), RemovedHelper)

    _packages.add(package)
    for name in former_modules:
        alias = ModuleType(f"{package}.{name}")
        vars(alias)["__getattr__"] = find
        sys.modules.setdefault(alias.__name__, alias)


class RemovedHelper:
    """Stands for a private class that an old pickle names. Its layer is rebuilt without it."""

    def __init__(self, *arguments: Any) -> None:
        pass


def public_package(item: Any) -> str | None:
    """The package that defines this class, function or object, if it called `keep_pickles`."""
    package = str(getattr(item, "__module__", "")).partition(".")[0]
    return package if package in _packages else None


def _exported_as(package: str, name: str) -> str:
    """A class that only pickles need is exported with an underscore."""
    return name if name in vars(sys.modules[package]) else f"_{name}"


class _Reference(str):
    """A name like `planer_core:Net`. Unpickled or copied, it is the object that it names."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (str(self),)

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self)(*arguments)


def by_public_name(cls: type) -> Any:
    """What to pickle in place of a class: a reference to its public name, if it has one."""
    if package := public_package(cls):
        name = _exported_as(package, cls.__name__)
        if vars(sys.modules[package]).get(name) is cls:
            return _Reference(f"{package}:{name}")
    return cls


class PickledByPublicName:
    @classmethod
    def _blank(cls) -> Any:
        """Pickles call this, so it must keep its name."""
        return object.__new__(cls)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if (name := by_public_name(type(self))) is type(self):
            return super().__reduce_ex__(protocol)
        return _Reference(f"{name}._blank"), (), super().__reduce_ex__(2)[2]
