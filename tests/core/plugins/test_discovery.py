"""Entry points are read as `importlib.metadata` reads them."""

import sys
import zipfile
from importlib import metadata

import pytest

from planer_core._plugins.discovery import entry_points

ENTRIES = """\
[console_scripts]
acme = acme:main

[planer.layers]
# old = acme.old
plain=acme
  spaced   =   acme.hooks : Hooks.inner  [extra]

[planer.readers]
.acme = acme.reading:hooks
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("place", ["dist-info", "egg-info", "zip"])
def test_they_are_those_of_the_standard_library(place, ending, tmp_path, monkeypatch):
    folder, details = ("egg-info", "PKG-INFO") if place == "egg-info" else ("dist-info", "METADATA")
    texts = {
        details: "Metadata-Version: 2.1\nName: Acme.Layers\nVersion: 1.2\n\nName: a heading, é\n",
        "entry_points.txt": ENTRIES,
    }
    with zipfile.ZipFile(tmp_path / "site.zip", "w") as archive:
        for name, text in texts.items():
            archive.writestr(f"acme_layers-1.2.{folder}/{name}", text.replace("\n", ending))
        archive.extractall(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / ("site.zip" if place == "zip" else "site"))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "absent")])
    expected = {
        (e.group, e.name, e.value.partition("[")[0].replace(" ", ""), (d.name, d.version))
        for d in metadata.distributions()
        for e in d.entry_points
        if e.group.startswith("planer.")
    }
    assert ("planer.layers", "spaced", "acme.hooks:Hooks.inner", ("Acme.Layers", "1.2")) in expected
    assert set(entry_points()) == expected
