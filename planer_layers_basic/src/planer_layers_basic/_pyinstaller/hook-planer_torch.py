"""Bundles the converters, for a program that imports planer_torch itself."""

from planer_layers_basic._pyinstaller import collect

hiddenimports, datas = collect(for_torch=True)
