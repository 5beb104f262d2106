"""Every documented way to install gives a working Planer outside the checkout."""

import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager

from planer import Net, __version__
from support.accuracy import NETWORK, assert_matches
from support.environments import EVERYTHING, ROOT, RUNNING, run

FOLDERS = ["planer_core", "planer_layers_basic", "planer_layers_detection", "planer_tools"]
EXTRA_FOLDERS = ["planer_bioimageio", "planer_native", "planer_onnx", "planer_text", "planer_torch"]
BUILDING = ("hatchling", "packaging", "pathspec", "trove-classifiers", "tomlkit", "ziglang")

CONVERT_RESNETS = """
    import numpy as np, planer, skimage.data, timm, torch, torchvision

    trained = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    twin = torchvision.models.resnet18().eval()
    twin.load_state_dict(trained.state_dict())
    mean, std = (np.float32(trained.pretrained_cfg[key]) for key in ("mean", "std"))
    cat = torch.from_numpy((skimage.data.chelsea() / np.float32(255) - mean) / std)
    cat = cat.permute(2, 0, 1)[None]
    resized = lambda *size: torch.nn.functional.interpolate(cat, size, mode="bilinear")
    x = resized(236, 355)[..., 6:230, 66:290]
    inputs = {"cat": x, "batch": torch.cat([x, x.flip(2), -x]), "wide": resized(160, 288)}
    np.savez("inputs.npz", **{key: x.numpy() for key, x in inputs.items()})
    for name, model in ("resnet18.a1_in1k", trained), ("torchvision", twin):
        planer.torch2planer(model, name, x)
        with torch.no_grad():
            np.savez(f"{name}.npz", **{key: model(x).numpy() for key, x in inputs.items()})
"""
RUN_MODEL = """
    import importlib.util, sys, numpy as np, planer

    assert importlib.util.find_spec("torch") is None
    net = planer.read_net(sys.argv[1])
    np.savez(sys.argv[3], **{key: net(x) for key, x in np.load(sys.argv[2]).items()})
"""
WORKS = """
    import sys, numpy as np, planer
    from planer import *

    assert planer.__file__.startswith(sys.prefix)
    net = Net().load_json([("d", "dense", (2, 1))], [("x", ["d"], "y")])
    net.load_weights([3, 4, 5])
    net.save("model")
    assert read_net("model")([[1, 2]]).tolist() == [[16]]
"""
IS_COMPILED = """
    import sys, numpy as np, planer

    assert "native" in planer.read_net(sys.argv[1]).profile(np.zeros((1, 1, 64, 64), "f")).engines
"""


@pytest.fixture(scope="module")
def resnets(workshop):
    workshop.python(CONVERT_RESNETS)
    return workshop.folder


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "torchvision"])
def test_resnet18_runs_without_torch_at_any_batch_and_size(name, resnets, runtime, tmp_path):
    runtime.python(RUN_MODEL, resnets / name, resnets / "inputs.npz", tmp_path / "ours.npz")
    ours = dict(np.load(tmp_path / "ours.npz"))
    assert_matches(ours, dict(np.load(resnets / f"{name}.npz")), NETWORK)
    assert ours["cat"].argmax() == 285


def test_the_core_alone_says_what_to_install(new_environment, tmp_path):
    Net().load_json([("r", "relu", None)], [("x", ["r"], "y")]).save(tmp_path / "model")
    alone = new_environment(RUNNING).install("planer-core")
    for statement, needed in [
        (f"planer.read_net({str(tmp_path / 'model')!r})", "planer-layers-basic"),
        ("from planer import Conv2d", "planer-layers-basic"),
        ("from planer import torch2planer", "planer-torch"),
    ]:
        assert f"install {needed}" in alone.refusal(statement)
    alone.python("from planer import *; import inspect, planer; inspect.getmembers(planer); Net")


def test_without_the_tools_each_name_says_what_to_install(runtime):
    runtime.python(WORKS + "    net.save('half', float16=True); print(net.plan((1, 2)))")
    net = "planer.read_net('model')"
    for statement in [
        "planer.predict",
        "from planer import run_tiled",
        "import planer.onnxruntime",
        "from planer.onnxruntime.capi import _pybind_state",
        "from planer_core.testing import check_layer",
        f"{net}.show()",
        f"{net}.summary()",
    ]:
        assert "install planer-tools" in runtime.refusal(statement)
    for command in ["planer"], ["python", "-m", "planer"]:
        with pytest.raises(AssertionError, match=r"planer: error: .* install planer-tools"):
            runtime.run(*command)


def test_the_core_stays_small_and_light(wheels):
    with zipfile.ZipFile(next(wheels.glob("planer_core-*.whl"))) as wheel:
        texts = {name: wheel.read(name).decode() for name in wheel.namelist()}
    assert 0 < sum(text.count("\n") for name, text in texts.items() if name.endswith(".py")) <= 7000
    [details] = [text for name, text in texts.items() if name.endswith("/METADATA")]
    assert re.findall(r"(?m)^Requires-Dist: (\w+)[^;\n]*$", details) == ["numpy", "pluggy"]
    assert {path.name.split("-")[1] for path in wheels.glob("planer_*.whl")} == {__version__}


def test_type_checkers_see_the_names_of_the_installed_wheels(runtime, tmp_path):
    (tmp_path / "use.py").write_text(
        "import planer\nfrom planer import *\n"
        "layer: Layer = Conv2d(3, 8, 3, 1)\nnet: Net = read_net('model')\n"
        "reveal_type(planer.Maxpool(2))\n"
        "Conv2d(3, 8, 3, 1, 1)  # type: ignore[call-arg]\n"
        "planer.Nonsense  # type: ignore[attr-defined]\n"
    )
    mypy = pytest.importorskip("mypy.api")
    options = ["--config-file=", "--strict", f"--cache-dir={tmp_path}", str(tmp_path / "use.py")]
    report, _, status = mypy.run([f"--python-executable={runtime.bin / 'python'}", *options])
    assert status == 0, report
    assert "planer_layers_basic._layers.nn.pooling.Maxpool" in report


def installed_plugins(environment):
    """The distributions whose plugins are there, all of which must load."""
    environment.python(WORKS)
    entries = json.loads(environment.run("planer", "plugins", "--json"))
    assert [entry["error"] for entry in entries if entry["error"]] == []
    return sorted({entry["distribution"].replace("-", "_") for entry in entries})


def test_each_folders_wheel_installs_with_what_it_needs(new_environment, wheels):
    environment = new_environment(EVERYTHING)
    environment.install(*(next(wheels.glob(f"{folder}-*.whl")) for folder in EXTRA_FOLDERS))
    assert installed_plugins(environment) == sorted([*FOLDERS[:2], FOLDERS[3], *EXTRA_FOLDERS])
    environment = new_environment(RUNNING).install("planer-tools", "planer-layers-detection")
    assert installed_plugins(environment) == FOLDERS


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The packages as they are now, in a repository of their own."""
    folder = tmp_path_factory.mktemp("clone")
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, folder)
    for name in FOLDERS + EXTRA_FOLDERS:
        shutil.copytree(ROOT / name, folder / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "All"):
        run(*git, *command, cwd=folder)
    return folder


def test_pip_install_at_the_root_with_all_extras(new_environment, clone):
    environment = new_environment(EVERYTHING)
    environment.pip("install", "--no-compile", "--no-build-isolation", ".[all]", cwd=clone)
    environment.python(WORKS)
    assert all((environment.site / name).is_dir() for name in FOLDERS + EXTRA_FOLDERS)


def test_pip_install_from_a_git_url_brings_the_layers_and_the_kernels(new_environment, clone):
    environment = new_environment(RUNNING + BUILDING)
    environment.pip("install", "--no-compile", "--no-build-isolation", f"git+{clone.as_uri()}")
    assert installed_plugins(environment) == sorted([*FOLDERS, "planer_native"])
    environment.python(IS_COMPILED, ROOT / "examples" / "cells")


@pytest.mark.parametrize(
    ("system", "machine", "version", "has_kernels"),
    [
        ("linux", "x86_64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.0-1", True),
        ("linux", "aarch64", "#1 SMP", True),
        ("linux", "loongarch64", "#1 SMP", False),
        ("win32", "AMD64", "10.0.22631", True),
        ("win32", "ARM64", "10.0.22631", True),
        ("darwin", "arm64", "Darwin Kernel Version 22.1.0: Sun Oct  9 2022", True),
        ("darwin", "arm64", "Darwin Kernel Version 21.6.0: Wed Aug 10 2022", False),
        ("darwin", "x86_64", "Darwin Kernel Version 19.6.0: Thu Oct 29 2020", False),
        ("freebsd14", "amd64", "FreeBSD 14.1-RELEASE", False),
        ("emscripten", "wasm32", "#1", False),
    ],
)
def test_the_kernels_are_asked_for_where_they_can_be_built(system, machine, version, has_kernels):
    needs = ProjectMetadata(str(ROOT), PluginManager()).core.dependencies_complex.values()
    [marker] = [need.marker for need in needs if need.name == "planer-native"]
    there = {"sys_platform": system, "platform_machine": machine, "platform_version": version}
    assert marker.evaluate(there) == has_kernels


def test_the_folder_of_wheels_installs_offline_and_opens_a_picture(new_environment, wheels):
    environment = new_environment()
    environment.pip("install", "--no-compile", "-r", wheels / "requirements.txt")
    cells, picture = ROOT / "examples" / "cells", ROOT / "examples" / "nuclei.png"
    environment.run("planer", "run", cells, picture, "-o", "found.zarr")
    assert (environment.folder / "found.zarr" / "0").is_dir()
    environment.python(IS_COMPILED, cells)
