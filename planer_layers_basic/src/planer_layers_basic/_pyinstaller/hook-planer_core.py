"""Bundles the installed layers, readers and backends, and the metadata that announces them."""

from PyInstaller.utils.hooks import collect_data_files

from planer_layers_basic._pyinstaller import collect

hiddenimports, datas = collect(for_torch=False)
hiddenimports += ["planer", "planer_layers_basic.graphs"]  # the core finds these by name
datas += collect_data_files("planer_core", includes=["*.json"])
