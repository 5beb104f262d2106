"""Makes a plain PyInstaller build work: it cannot see what is found through entry points."""

import os

from planer_core._plugins.registry import CONVERTERS, Plugin, registry


def hook_folders() -> list[str]:
    """The `pyinstaller40` entry point."""
    return [os.path.dirname(__file__)]


def collect(for_torch: bool) -> tuple[list[str], list[tuple[str, str]]]:
    """Modules and metadata of the installed plugins: those for converting, or all the others."""
    from PyInstaller.utils.hooks import copy_metadata

    plugins = [p for p in registry().plugins if p.installed and _serves_torch(p) == for_torch]
    modules = {plugin.target.partition(":")[0].strip() for plugin in plugins}
    distributions = {str(plugin.release[0]) for plugin in plugins}
    return sorted(modules), [pair for name in sorted(distributions) for pair in copy_metadata(name)]


def _serves_torch(plugin: Plugin) -> bool:
    return plugin.group == CONVERTERS or plugin.release[0] == "planer-torch"
