import sys

import pytest

from support.environments import EVERYTHING, ROOT, Environment, run


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    options = f"DIST={folder}", f"PYTHON={sys.executable}", "NATIVE_SYSTEMS=here"
    run("make", "dist", *options, cwd=ROOT)
    return folder


@pytest.fixture(scope="session")
def new_environment(wheels, tmp_path_factory):
    return lambda borrow=(): Environment(tmp_path_factory.mktemp("environment"), wheels, borrow)


@pytest.fixture(scope="session")
def runtime(new_environment):
    """What a user who only runs models installs, and nothing else."""
    return new_environment().install("planer-core", "planer-layers-basic")


@pytest.fixture(scope="session")
def workshop(new_environment):
    """Where models are converted and plugins are written: with PyTorch, pytest and hatchling."""
    return new_environment(EVERYTHING).install("planer-torch", "planer-tools")


@pytest.fixture(scope="session")
def scaffold(workshop):
    """The folder that `planer new-plugin acme` writes, unchanged, with its wheel in `dist`."""
    workshop.run("planer", "new-plugin", "acme")
    folder = workshop.folder / "acme"
    workshop.pip("wheel", "--no-deps", "--no-build-isolation", "-w", "dist", ".", cwd=folder)
    return folder
