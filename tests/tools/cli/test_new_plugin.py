"""The names that `planer new-plugin` derives and refuses. tests/install runs what it writes."""

import pytest

from planer_tools._cli import main


@pytest.mark.parametrize(
    ("name", "package", "namespace"),
    [
        ("acme", "planer_acme", "acme"),
        ("planer-acme", "planer_acme", "acme"),
        ("deep/My-Ops", "planer_my_ops", "my_ops"),
        ("planer_layers_3d", None, None),
        ("planer_layers_audio", "planer_layers_audio", "audio"),
        ("basic", None, None),
        ("planer-torch", None, None),
        ("two words", None, None),
        ("插件", None, None),
    ],
)
def test_names(name, package, namespace, tmp_path, capsys):
    status = main(["new-plugin", str(tmp_path / name)])
    if package is None:
        assert (status, list(tmp_path.iterdir())) == (1, [])
        assert capsys.readouterr().err.startswith("planer: error:")
        return
    project = (tmp_path / name / "pyproject.toml").read_text()
    assert f'name = "{package.replace("_", "-")}"' in project
    assert project.count(f'\n{namespace} = "{package}"\n') == 2
    layer = (tmp_path / name / "src" / package / "layer.py").read_text()
    assert f'@converter("{namespace}::wave")' in layer
    assert len(layer.splitlines()) <= 25


def test_nothing_is_overwritten(tmp_path, capsys):
    (tmp_path / "README.md").write_text("mine")
    assert main(["new-plugin", str(tmp_path)]) == 1
    assert "already exists" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
