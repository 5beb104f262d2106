"""Bundles the library of each instruction set."""

from PyInstaller.utils.hooks import collect_dynamic_libs

binaries = collect_dynamic_libs("planer_native", search_patterns=["*.so", "*.dll", "*.dylib"])
