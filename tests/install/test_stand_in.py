"""The distribution that takes ONNX Runtime's name."""

from importlib import metadata

from support.environments import ROOT, RUNNING

IN_A_WORKER = """
import multiprocessing

def engine():
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    import onnxruntime, planer.onnxruntime
    return onnxruntime is planer.onnxruntime and Fail is planer.PlanerError

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(engine) and engine()
"""


def test_pip_and_spawned_workers_take_it_for_onnxruntime(new_environment, tmp_path):
    building = "hatchling", "packaging", "pathspec", "trove-classifiers", "tomlkit"
    environment = new_environment(RUNNING + building).install("planer-tools")
    environment.install("--no-deps", "--no-build-isolation", ROOT / "onnxruntime_stand_in")
    environment.install("--no-deps", "onnxruntime>=1.17,<2")  # satisfied, or there is no index
    [found] = metadata.distributions(name="onnxruntime", path=[str(environment.site)])
    assert found.version.endswith("+planer")
    assert "Private :: Do Not Upload" in found.metadata.get_all("Classifier")
    assert found.requires == [f"planer-suite[onnx] @ {ROOT.resolve().as_uri()}"]
    (tmp_path / "use.py").write_text(IN_A_WORKER)
    environment.run("python", "-W", "error", tmp_path / "use.py")
