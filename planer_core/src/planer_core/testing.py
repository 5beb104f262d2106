"""The test kit for plugin authors. Its checks come with the tools."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from planer_core._plugins.extras import lazy_names
from planer_core._plugins.registry import registry, replaced_registry

__getattr__ = lazy_names(__name__)


@contextmanager
def isolated_registry(installed: bool | Collection[str] = True) -> Iterator[None]:
    """A registry for one block: what `register_plugin` adds in it is gone afterwards.

    It starts with all the installed plugins, with none (False), or with those of the given names.
    """
    registry().refresh()
    plugins = [plugin for plugin in registry().plugins if plugin.installed]
    if installed is not True:
        names = [installed] if isinstance(installed, str) else installed or ()
        plugins = [plugin for plugin in plugins if plugin.name in names]
    with replaced_registry(plugins):
        yield
