"""Finds plugins by their entry points, and imports each one only when it is needed."""

from __future__ import annotations

import importlib
import importlib.util
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import pluggy

from planer_core._contract import hooks
from planer_core._contract.converter import Converter
from planer_core._contract.errors import InputError, PluginError, closest, describe
from planer_core._contract.graph import Names
from planer_core._contract.layer import Layer
from planer_core._plugins.discovery import entry_points

LAYERS, CONVERTERS = "planer.layers", "planer.converters"
READERS, BACKENDS = "planer.readers", "planer.backends"
OPTIMIZERS = "planer.optimizers"
BASIC, BASIC_DISTRIBUTION = "basic", "planer-layers-basic"
_NEEDED_HOOKS = {
    READERS: ("planer_read", "planer_convert"),
    BACKENDS: ("planer_backend",),
    OPTIMIZERS: ("planer_optimize",),
    "planer.sources": ("planer_source",),
    "planer.formats": ("planer_format",),
    "planer.tasks": ("planer_task",),
}


@dataclass(eq=False)
class Plugin:
    """One entry point. It loads whole or not at all, and remembers which."""

    group: str
    name: str
    target: str
    fetch: Callable[[], Any] = field(repr=False)
    release: tuple[str | None, str | None] = None, None
    """Distribution and version; None for a plugin registered without packaging."""
    layers: dict[str, type[Layer]] = field(default_factory=dict, repr=False)
    converters: dict[str, Converter] = field(default_factory=dict, repr=False)
    warned: bool = field(default=False, repr=False)
    symbolic_sizes: bool = field(default=False, repr=False)
    """Whether its passes take graphs whose sizes are symbolic. It is known once it has loaded."""
    _manager: pluggy.PluginManager | None = field(default=None, repr=False)
    _failure: BaseException | None = field(default=None, repr=False)

    @property
    def installed(self) -> bool:
        return self.release[0] is not None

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
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # sys.exit() included
                self._failure = error
        # A plugin that needs itself while it is imported fails there, and then succeeds.
        if self._manager is None and (cause := self._failure) is not None:
            raise PluginError(f"{self.label} failed to load: {describe(cause)}") from cause
        return self

    def offers(self, hook: str) -> bool:
        manager = self.load()._manager
        return manager is not None and bool(getattr(manager.hook, hook).get_hookimpls())

    def call(self, hook: str, **arguments: Any) -> Any:
        """The plugin's answer; None if it does not implement the hook."""
        manager = self.load()._manager
        assert manager is not None
        try:
            return next(iter(getattr(manager.hook, hook)(**arguments)), None)
        except SystemExit as error:
            raise PluginError(f"{self.label} tried to exit in {hook}: {error.code!r}") from error

    def _register(self, module: Any) -> None:
        level = getattr(module, "planer_api", 1)
        if type(level) is not int:
            raise PluginError(f"its planer_api is {level!r}, not a whole number")
        if level > hooks.PLUGIN_API:
            raise PluginError(
                f"it needs plugin API {level!r}, and this planer-core offers "
                f"{hooks.PLUGIN_API}: upgrade planer-core"
            )
        # A manager of its own, so that nothing of a half-registered plugin is left anywhere.
        manager = pluggy.PluginManager("planer")
        manager.add_hookspecs(hooks)
        manager.register(module, self.name)
        manager.check_pending()
        if not manager.get_hookcallers(module):
            raise PluginError("it implements no hook: mark its functions with @hookimpl")
        needed = _NEEDED_HOOKS.get(self.group, ())
        if needed and not any(getattr(manager.hook, hook).get_hookimpls() for hook in needed):
            raise PluginError(f"it is in {self.group}, and lacks {' or '.join(needed)}")
        if self.group == LAYERS:
            self.layers = _checked_layers(_listed(manager, "planer_layers"))
        elif not needed:
            self.converters = _checked_converters(_listed(manager, "planer_converters"))
        self.symbolic_sizes = getattr(module, "symbolic_sizes", False) is True
        self._manager = manager


def _listed(manager: pluggy.PluginManager, hook: str) -> list[Any]:
    items: list[Any] = []
    for answer in getattr(manager.hook, hook)():
        if isinstance(answer, str) or not isinstance(answer, Iterable):
            raise PluginError(f"{hook} returned {answer!r}, not a list")
        items += answer
    return items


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


def _checked_converters(converters: list[Any]) -> dict[str, Converter]:
    for item in converters:
        if not isinstance(item, Converter):
            raise PluginError(f"planer_converters returned {item!r}, which lacks @converter")
    names = Names()
    return {names.claim(item.name): item for item in dict.fromkeys(converters)}


def _discover() -> Iterator[Plugin]:
    for group, name, target, release in dict.fromkeys(entry_points()):
        yield Plugin(group, name, target, partial(_imported, target), release)


def _imported(target: str) -> Any:
    module, _, path = target.partition(":")
    return reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))


class Registry:
    """The plugins of this process. `discover=False` starts without the installed ones."""

    def __init__(self, discover: bool = True) -> None:
        self._discovers = discover
        # Replaced whole and never edited, so that readers need no lock.
        self.plugins: list[Plugin] = list(_discover()) if discover else []

    def refresh(self) -> None:
        """Look again, as a notebook needs after `%pip install`. It takes a few milliseconds."""
        if not self._discovers:
            return
        importlib.invalidate_caches()
        found = list(_discover())
        with _lock:
            # What is imported stays imported; a plugin that failed gets another chance, unless it
            # has warned of that, which it should do only once.
            kept = [p for p in self.plugins if p._manager is not None or p.warned]
            keys = {(plugin.group, plugin.name, plugin.target) for plugin in kept}
            self.plugins = kept + [p for p in found if (p.group, p.name, p.target) not in keys]

    def group(self, group: str) -> list[Plugin]:
        """A group's plugins by name, with `basic` last so that others may come before it."""
        found = [plugin for plugin in self.plugins if plugin.group == group]
        return sorted(found, key=lambda plugin: (plugin.name == BASIC, plugin.name, plugin.target))

    def named(self, group: str, name: str) -> list[Plugin]:
        return [plugin for plugin in self.group(group) if plugin.name == name]

    def only(self, group: str, name: str) -> Plugin | None:
        """The loaded plugin that owns a name, if any does."""
        claims = self.named(group, name)
        if len(claims) != 1 or claims[0]._failure is not None:
            self.refresh()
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
            near = closest(name.lower(), plugin.layers, 0.5)
            advice = f"did you mean {join_kind(space, near)!r}?" if near else "is it too old?"
            raise PluginError(f"unknown layer kind {kind!r} in {plugin.label}: {advice}")
        return plugin.layers[name]

    def provider(self, cls: type[Layer], thorough: bool = False) -> Plugin | None:
        """The plugin that offers a class. Only `thorough` imports other packages to find out."""
        module = cls.__module__.split(".")

        def closeness(plugin: Plugin) -> int:
            parts = plugin.target.partition(":")[0].split(".")
            return sum(module[:n] == parts[:n] for n in range(1, len(parts) + 1))

        # The class's own package comes first, so that no plugin can take over another's layers.
        failure = None
        for plugin in sorted(
            self.group(LAYERS), key=lambda p: (not closeness(p), not p.layers, -closeness(p))
        ):
            own = closeness(plugin) > 0
            if own or plugin.layers or (thorough and failure is None):
                try:
                    if plugin.load().layers.get(cls.name) is cls:
                        return plugin
                except PluginError as error:
                    failure = failure or (error if own else None)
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
    if _current is None:
        found = Registry()
        with _lock:
            _current = _current or found
    return _current


@contextmanager
def replaced_registry(plugins: Iterable[Plugin]) -> Iterator[None]:
    """For one block, and in every thread, these are the only plugins."""
    global _current
    outer, _current = registry(), Registry(discover=False)
    _current.plugins = list(plugins)
    try:
        yield
    finally:
        _current = outer


def register_plugin(name: str, plugin: Any, *, group: str | None = None) -> None:
    """Register without packaging, as if by an entry point called `name`.

    `plugin` is a list of layer classes and converters, a module or object with hooks, or a package
    with its hooks in `_plugin`. It joins `planer.layers` and `planer.converters` unless `group`
    names another. Registering a name again replaces it, as re-running a notebook cell should.
    """
    if not isinstance(name, str) or not name:
        raise InputError(f"register_plugin takes the plugin's name first, and got {name!r}")
    if isinstance(plugin, Converter) or (isinstance(plugin, type) and issubclass(plugin, Layer)):
        plugin = [plugin]
    target = getattr(plugin, "__name__", "registered by hand")
    module = _hooks_for(plugin) if isinstance(plugin, (list, tuple)) else plugin
    if hasattr(plugin, "__path__") and importlib.util.find_spec(f"{target}._plugin"):
        module = importlib.import_module(f"{target}._plugin")
    groups = (LAYERS, CONVERTERS) if group is None else (group,)
    added = [Plugin(each, name, target, lambda: module).load() for each in groups]
    if group is None and not any(map(added[0].offers, ("planer_layers", "planer_converters"))):
        raise InputError(
            f"plugin {name!r} has neither layers nor converters: pass its group, "
            f"such as group={READERS!r}"
        )
    plugins = registry()
    with _lock:
        for new in added:
            rivals = plugins.named(new.group, name)
            # A program that registers its plugin in case it is frozen also runs where it is not.
            if not any(old.installed and _within(old.target, target) for old in rivals):
                stale = [old for old in rivals if not old.installed]
                plugins.plugins = [*(old for old in plugins.plugins if old not in stale), new]


def _within(target: str, package: str) -> bool:
    return target == package or target.startswith((f"{package}.", f"{package}:"))


def _hooks_for(items: Sequence[Any]) -> Any:
    converters = [item for item in items if isinstance(item, Converter)]
    layers = [item for item in items if not isinstance(item, Converter)]

    class Hooks:
        @hooks.hookimpl
        def planer_layers(self) -> list[Any]:
            return layers

        @hooks.hookimpl
        def planer_converters(self) -> list[Any]:
            return converters

    return Hooks()
