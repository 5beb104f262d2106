"""The awkward shapes on the other builds: older processors, other tiles, and sanitizers."""

import os
import pickle
import platform
import runpy
import shutil
import sys

import pytest

from planer_native._runtime.library import library, usable_builds
from support.environments import ROOT, run
from support.models import many_sizes

SOURCES = ROOT / "planer_native" / "csrc"
THOROUGH = bool(os.environ.get("PLANER_TEST_THOROUGH"))  # as in `make check-native`
SEEDS = "100" if THOROUGH else "4"
on_linux_x86 = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="compiles for x86-64 Linux"
)
pytestmark = pytest.mark.slow


def check_cases(build, *options, **variables):
    variables = os.environ | variables | {"PLANER_NATIVE_BUILD": str(build)}
    command = sys.executable, "-m", "support.native.cases", SEEDS, *options
    assert "cases passed" in run(*command, cwd=ROOT / "tests", env=variables)


@pytest.mark.parametrize("name", [b.stem for b in usable_builds() if b.stem != library().name])
def test_the_builds_for_older_processors(name):
    check_cases(name)


@on_linux_x86
def test_the_vectors_and_tiles_of_avx512_on_this_processor(tmp_path):
    pytest.importorskip("ziglang")
    build = runpy.run_path(str(SOURCES.parent / "hatch_build.py"))
    flags = *build["X86"][library().name], "-DSHAPES_OF=AVX512", "-Wno-psabi", "-Werror"
    build["compile_library"](build["SYSTEMS"]["linux-x86_64"], flags, tmp_path / "wide.so")
    check_cases(tmp_path / "wide.so")


@on_linux_x86
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("shapes", ["AVX2", "AVX512", "NEON"] if THOROUGH else ["AVX2"])
def test_under_sanitizers(shapes, tmp_path):
    run(
        *("gcc", "-std=c11", "-g", "-Wall", "-Wextra", "-Wno-psabi", "-Werror", "-shared", "-fPIC"),
        *("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-math-errno"),
        *(f"-DSHAPES_OF={shapes}", f"-I{SOURCES}", *SOURCES.glob("*/*.c"), "-o", "checked.so"),
        cwd=tmp_path,
    )
    runtime = run("gcc", "-print-file-name=libasan.so", cwd=tmp_path).strip()
    variables = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    check_cases(tmp_path / "checked.so", "--apart", **variables)
    # A wrong guard would show as a write out of bounds.
    cases = [many_sizes.case(seed, count=4) for seed in range(2 * int(SEEDS))]
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    variables |= os.environ | {"PLANER_NATIVE_BUILD": str(tmp_path / "checked.so")}
    command = sys.executable, "-m", "support.models.many_sizes", tmp_path / "cases"
    assert "cases passed" in run(*command, cwd=ROOT / "tests", env=variables)
