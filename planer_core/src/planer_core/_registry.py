"""Finds plugins by their entry points, and imports each one only when it is needed."""

from __future__ import annotations

import difflib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import Any

import pluggy

from planer_core import _hooks
from planer_core._converter import Converter
from planer_core._errors import PluginError, describe
from planer_core._layer import Layer

LAYERS, CONVERTERS = "planer.layers", "planer.converters"
READERS, BACKENDS = "planer.readers", "planer.backends"
BASIC, BASIC_DISTRIBUTION = "basic", "planer-layers-basic"


@dataclass(eq=False)
class Plugin:
    """One entry point. It loads whole or not at all, and remembers which."""

    group: str
    name: str
    target: str
    fetch: Callable[[], Any] = field(repr=False)
    source: metadata.Distribution | None = field(default=None, repr=False)
    layers: dict[str, type[Layer]] = field(default_factory=dict, repr=False)
    converters: list[Converter] = field(default_factory=list, repr=False)
    _manager: pluggy.PluginManager | None = field(default=None, repr=False)
    _failure: BaseException | None = field(default=None, repr=False)

    @cached_property
    def release(self) -> tuple[str | None, str | None]:
        """Distribution and version; None for a plugin registered without packaging."""
        if self.source is None:
            return None, None
        details = self.source.metadata
        return details["Name"], details["Version"]

    @property
    def label(self) -> str:
        distribution, version = self.release
        origin = f"{distribution} {version}" if distribution else self.target
        return f"plugin {self.name!r} ({origin})"

    def load(self) -> Plugin:
        # No lock: importing under one can deadlock with the import lock, and a race only repeats
        # the same work.
        if self._manager is None and self._failure is None:
            try:
                self._register(self.fetch())
            except (Exception, SystemExit) as error:
                self._failure = error
        if self._failure is not None:
            cause = self._failure
            raise PluginError(f"{self.label} failed to load: {describe(cause)}") from cause
        return self

    def offers(self, hook: str) -> bool:
        manager = self.load()._manager
        return manager is not None and bool(getattr(manager.hook, hook).get_hookimpls())

    def call(self, hook: str, **arguments: Any) -> Any:
        """The plugin's answer; None if it does not implement the hook."""
        manager = self.load()._manager
        assert manager is not None
        return next(iter(getattr(manager.hook, hook)(**arguments)), None)

    def _register(self, module: Any) -> None:
        level = getattr(module, "planer_api", 1)
        if not isinstance(level, int) or level > _hooks.PLUGIN_API:
            raise PluginError(
                f"it needs plugin API {level!r}, and this planer-core offers "
                f"{_hooks.PLUGIN_API}: upgrade planer-core"
            )
        # A manager of its own, so that nothing of a half-registered plugin is left anywhere.
        manager = pluggy.PluginManager("planer")
        manager.add_hookspecs(_hooks)
        manager.register(module, self.name)
        manager.check_pending()
        if not manager.get_hookcallers(module):
            raise PluginError("it implements no hook: mark its functions with @hookimpl")
        if self.group == LAYERS:
            self.layers = _checked_layers(_listed(manager.hook.planer_layers()))
        elif self.group not in (READERS, BACKENDS):
            self.converters = _checked_converters(_listed(manager.hook.planer_converters()))
        self._manager = manager


def _listed(answers: list[Any]) -> list[Any]:
    return [item for answer in answers for item in answer]


def _checked_layers(classes: list[Any]) -> dict[str, type[Layer]]:
    layers: dict[str, type[Layer]] = {}
    for cls in classes:
        if not (isinstance(cls, type) and issubclass(cls, Layer)):
            raise PluginError(f"planer_layers returned {cls!r}, which is not a Layer class")
        if cls.__abstractmethods__:
            raise PluginError(f"its layer {cls.__name__} has no forward method")
        if not isinstance(cls.name, str) or not cls.name or "." in cls.name:
            raise PluginError(f"{cls.__name__}.name is {cls.name!r}, not a word without dots")
        if layers.setdefault(cls.name, cls) is not cls:
            raise PluginError(f"two of its layers are named {cls.name!r}")
    return layers


def _checked_converters(converters: list[Any]) -> list[Converter]:
    for item in converters:
        if not isinstance(item, Converter):
            raise PluginError(f"planer_converters returned {item!r}, which lacks @converter")
    return converters


def _discover() -> Iterator[Plugin]:
    seen: set[tuple[str, str, str]] = set()
    for distribution in metadata.distributions():
        try:
            entries = [e for e in distribution.entry_points if e.group.startswith("planer.")]
            project = _project(distribution) if entries else ""
        except Exception:  # one package's damaged metadata must not hide the others
            continue
        for entry in entries:
            # The same distribution can be on the path twice; the first one is the one imported.
            key = entry.group, entry.name, project
            if key not in seen:
                seen.add(key)
                yield Plugin(entry.group, entry.name, entry.value, entry.load, distribution)


def _project(distribution: metadata.Distribution) -> str:
    return str(distribution.metadata["Name"]).lower().replace("_", "-").replace(".", "-")


class Registry:
    """The plugins of this process. `discover=False` starts without the installed ones."""

    def __init__(self, discover: bool = True) -> None:
        self.plugins: list[Plugin] = list(_discover()) if discover else []

    def group(self, group: str) -> list[Plugin]:
        """A group's plugins by name, with `basic` last so that others may come before it."""
        found = [plugin for plugin in self.plugins if plugin.group == group]
        return sorted(found, key=lambda plugin: (plugin.name == BASIC, plugin.name, plugin.target))

    def named(self, group: str, name: str) -> list[Plugin]:
        return [plugin for plugin in self.group(group) if plugin.name == name]

    def only(self, group: str, name: str) -> Plugin | None:
        """The loaded plugin that owns a name, if any does."""
        claims = self.named(group, name)
        if len(claims) > 1:
            both = " and ".join(plugin.label for plugin in claims)
            raise PluginError(f"{both} both claim {name!r} in {group}: uninstall one of them")
        return claims[0].load() if claims else None

    def layer_class(self, kind: str, distribution: str | None = None) -> type[Layer]:
        """The class of a kind. `distribution` is what to suggest if its plugin is absent."""
        space, name = split_kind(kind)
        plugin = self.only(LAYERS, space)
        if plugin is None:
            distribution = distribution or (BASIC_DISTRIBUTION if space == BASIC else None)
            advice = f"install {distribution}" if distribution else "install or register it"
            raise PluginError(f"layer kind {kind!r} needs the plugin {space!r}: {advice}")
        if name not in plugin.layers:
            near = difflib.get_close_matches(name.lower(), plugin.layers, 1, 0.5)
            advice = f"did you mean {join_kind(space, near[0])!r}?" if near else "is it too old?"
            raise PluginError(f"unknown layer kind {kind!r} in {plugin.label}: {advice}")
        return plugin.layers[name]

    def provider(self, cls: type[Layer], thorough: bool = False) -> Plugin | None:
        """The plugin that offers a class. Only `thorough` imports other packages to find out."""
        package = cls.__module__.partition(".")[0]
        failure = None
        for widen in (False, True) if thorough else (False,):
            for plugin in self.group(LAYERS):
                own = plugin.target.replace(":", ".").partition(".")[0] == package
                if widen or own or plugin.layers or plugin.source is None:
                    try:
                        if plugin.load().layers.get(cls.name) is cls:
                            return plugin
                    except PluginError as error:
                        failure = error if own else failure
            if thorough and failure is not None:
                raise failure
        return None


def split_kind(kind: str) -> tuple[str, str]:
    space, _, name = kind.rpartition(".")
    return space or BASIC, name


def join_kind(space: str, name: str) -> str:
    return name if space == BASIC else f"{space}.{name}"


_lock = threading.Lock()
_current: Registry | None = None


def registry() -> Registry:
    global _current
    with _lock:
        if _current is None:
            _current = Registry()
        return _current


def register_plugin(name: str, plugin: Any, *, group: str | None = None) -> None:
    """Register without packaging, as if by an entry point called `name`.

    `plugin` is a module or object with hooks, or a list of layer classes and converters. It joins
    `planer.layers` and `planer.converters` unless `group` names another. Registering a name again
    replaces the earlier one, as re-running a notebook cell should.
    """
    target = getattr(plugin, "__name__", "registered by hand")
    hooks = _hooks_for(plugin) if isinstance(plugin, (list, tuple)) else plugin
    groups = (LAYERS, CONVERTERS) if group is None else (group,)
    added = [Plugin(each, name, target, lambda: hooks).load() for each in groups]
    plugins = registry()
    for new in added:
        rivals = plugins.named(new.group, name)
        if not any(old.source is not None and old.target == target for old in rivals):
            stale = [old for old in rivals if old.source is None]
            plugins.plugins = [*(old for old in plugins.plugins if old not in stale), new]


def _hooks_for(items: Sequence[Any]) -> Any:
    converters = [item for item in items if isinstance(item, Converter)]
    layers = [item for item in items if not isinstance(item, Converter)]

    class Hooks:
        @_hooks.hookimpl
        def planer_layers(self) -> list[Any]:
            return layers

        @_hooks.hookimpl
        def planer_converters(self) -> list[Any]:
            return converters

    return Hooks()
