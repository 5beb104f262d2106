"""Bundles the converters, for a program that imports planer_torch itself."""

from planer._pyinstaller import collect

hiddenimports, datas = collect(for_torch=True)
