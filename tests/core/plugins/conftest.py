import sys
import textwrap

import pytest

from planer_core._plugins import registry as _registry


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    """Lays out plugins as pip would, for a registry of this test's own. Real pip: tests/install."""
    monkeypatch.setattr(_registry, "_current", None)
    modules = []

    def put(distribution, code, entries, version="1.0"):
        folder, module = tmp_path / f"site{len(modules)}", distribution.replace("-", "_")
        details = folder / f"{module}-{version}.dist-info"
        details.mkdir(parents=True)
        (details / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
        (details / "entry_points.txt").write_text(
            "".join(f"[planer.{group}]\n{name} = {module}\n" for group, name in entries.items())
        )
        preamble = "import sys\nfrom planer_core import *\nfrom support.toys import *\n"
        (folder / f"{module}.py").write_text(preamble + textwrap.dedent(code))
        monkeypatch.syspath_prepend(folder)
        modules.append(module)
        return details

    yield put
    for module in modules:
        sys.modules.pop(module, None)
