"""The scaffold's life: written, installed, tested, used, frozen and uninstalled."""

import sys

import numpy as np
import pytest

from support.accuracy import assert_matches
from support.environments import RUNNING, plugin_wheel, run

CONVERT = """
    import logging, sys, numpy as np, planer, torch

    logging.basicConfig(stream=sys.stdout)

    @torch.library.custom_op("acme::wave", mutates_args=())
    def wave(x: torch.Tensor, amplitude: torch.Tensor) -> torch.Tensor:
        return amplitude * x.sin()

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU())
            self.amplitude = torch.nn.Parameter(torch.randn(4, 1, 1))

        def forward(self, x):
            return wave(self.conv(x), self.amplitude)

    torch.manual_seed(0)
    model, x = Model().eval(), torch.randn(2, 3, 8, 8)
    np.savez("reference.npz", x=x.numpy(), y=model(x).detach().numpy())
    planer.torch2planer(model.conv, "plain", x)
    try:
        planer.torch2planer(model, "waves", x)
    except planer.UnsupportedError as error:
        print(error)
"""
RUN = """
import importlib.util, sys
import numpy as np
from planer import read_net

assert not any(map(importlib.util.find_spec, ["torch", "planer_torch"]))
np.save(sys.argv[2], read_net(sys.argv[1] + "/waves")(np.load(sys.argv[1] + "/reference.npz")["x"]))
"""
RAISING_PREDICATE = """
    from planer_core import Capture, Op, converter, hookimpl

    @hookimpl
    def planer_converters():
        pattern = Op("aten::relu", Capture("x", lambda value: 1 / 0))
        return [converter(pattern)(lambda builder, x: x)]
"""
FREEZING = ("pyinstaller", "pyinstaller-hooks-contrib", "altgraph", "packaging", "setuptools")


@pytest.fixture(scope="module")
def acme(scaffold):
    return next(scaffold.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def outputs(workshop, acme, tmp_path_factory):
    """What one script prints before and after the install, with bad converter plugins present."""
    folder = tmp_path_factory.mktemp("bad")
    bad = {"quitter": "raise SystemExit('no licence')", "careless": RAISING_PREDICATE}
    workshop.install(*(plugin_wheel(folder, n, code, {"converters": n}) for n, code in bad.items()))
    before = workshop.python(CONVERT), (workshop.folder / "waves.json").exists()
    return before, workshop.install(acme).python(CONVERT)


def test_an_unsupported_op_converts_once_its_plugin_is_installed(outputs):
    (complaint, written), afterwards = outputs
    assert not written
    for part in "unsupported op", "acme::wave", "planer new-plugin", "quitter 1.0", "no licence":
        assert part in complaint
    assert "unsupported" not in afterwards
    assert "careless.<lambda> was skipped: ZeroDivisionError" in afterwards


def assert_ran(folder, result):
    assert_matches(np.load(result), np.load(folder / "reference.npz")["y"])


@pytest.mark.usefixtures("outputs")
def test_the_model_runs_without_torch_until_the_plugin_is_uninstalled(runtime, workshop, acme):
    runtime.install(acme).python(RUN, workshop.folder, "y.npy")
    assert_ran(workshop.folder, runtime.folder / "y.npy")
    runtime.pip("uninstall", "-y", "planer-acme")
    message = runtime.refusal(f"planer.read_net({str(workshop.folder / 'waves')!r})")
    assert "'acme.wave'" in message
    assert "install planer-acme" in message


@pytest.mark.usefixtures("outputs")
def test_the_scaffold_passes_its_own_tests_unchanged(workshop, scaffold):
    summary = workshop.run("python", "-m", "pytest", "-q", cwd=scaffold).splitlines()[-1]
    assert summary.startswith("5 passed")
    assert "skipped" not in summary
    for check in ("check",), ("format", "--check"):
        run(sys.executable, "-m", "ruff", *check, "src", "tests", cwd=scaffold)


@pytest.mark.usefixtures("outputs")
def test_a_plain_pyinstaller_build_runs_the_model(new_environment, workshop, acme):
    builder = new_environment(RUNNING + FREEZING)
    builder.install("--no-deps", "planer-core", "planer-layers-basic", "planer-torch", acme)
    (builder.folder / "app.py").write_text(RUN)
    builder.run("python", "-m", "PyInstaller", "app.py")
    run(builder.folder / "dist/app/app", workshop.folder, "y.npy", cwd=builder.folder, env={})
    assert_ran(workshop.folder, builder.folder / "y.npy")
