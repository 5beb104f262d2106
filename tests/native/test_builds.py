"""The awkward shapes on the other builds: older processors, other tiles, and sanitizers."""

import os
import pickle
import platform
import runpy
import shutil
import subprocess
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
needs_runtimes = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc's runtimes")
UNDEFINED = (
    "alignment,array-bounds,bool,builtin,float-cast-overflow,integer-divide-by-zero,null,"
    "pointer-overflow,shift-base,shift-exponent,signed-integer-overflow,unreachable,vla-bound"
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


def sanitized(folder, checks, runtimes, name, *flags):
    """The variables for a build that the wheels' compiler instruments, with gcc's runtimes."""
    pytest.importorskip("ziglang")
    build = runpy.run_path(str(SOURCES.parent / "hatch_build.py"))
    run(
        *(*build["ZIG"], "cc", "-target", build["SYSTEMS"]["linux-x86_64"].target, "-shared"),
        *(flag for flag in build["FLAGS"] if flag not in ("-s", "-O2", "-ffreestanding")),
        *(*build["X86"][name], *flags, "-O0", "-g", "-Wno-psabi", "-Werror", f"-I{SOURCES}"),
        # Asked directly, Zig would link its own runtimes, and it has none for addresses.
        *("-fno-sanitize=undefined", "-Xclang", f"-fsanitize={checks}"),
        *(*SOURCES.glob("*/*.c"), ROOT / "tests/support/native/canaries.c", "-o", "checked.so"),
        cwd=folder,
    )
    paths = [run("gcc", f"-print-file-name=lib{each}.so", cwd=folder).strip() for each in runtimes]
    return os.environ | {
        "PLANER_NATIVE_BUILD": str(folder / "checked.so"),
        "LD_PRELOAD": " ".join(paths),
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "halt_on_error=1",
        "OPENBLAS_NUM_THREADS": "1",  # whose threads meet in ways that no sanitizer sees
    }


def report_on(fault, variables):
    script = (
        "import ctypes, os, threading, numpy as np\n"
        "c = ctypes.CDLL(os.environ['PLANER_NATIVE_BUILD'])\n"
    )
    command = sys.executable, "-c", script + fault
    return subprocess.run(command, env=variables, capture_output=True, text=True).stderr


def check_module(name, argument, variables):
    command = sys.executable, "-m", f"support.{name}", argument
    assert "cases passed" in run(*command, cwd=ROOT / "tests", env=variables)


def sanitized_builds():
    if not THOROUGH:
        return [pytest.param(library().name, [], id=library().name)]
    own = [pytest.param(build.stem, [], id=build.stem) for build in usable_builds()]
    return [*own, *(pytest.param("sse2", [f"-DSHAPES_OF={s}"], id=s) for s in ("AVX512", "NEON"))]


@on_linux_x86
@needs_runtimes
@pytest.mark.parametrize(("name", "flags"), sanitized_builds())
def test_addresses_and_undefined_behaviour(name, flags, tmp_path):
    variables = sanitized(tmp_path, f"address,{UNDEFINED}", ["asan", "ubsan"], name, *flags)
    fault = "x = np.ones(3, 'f'); c.read_a_masked_lane(x.ctypes)"
    assert "heap-buffer-overflow" in report_on(fault, variables)
    check_cases(variables["PLANER_NATIVE_BUILD"], "--apart", **variables)
    # A wrong guard would show as a write out of bounds.
    cases = [many_sizes.case(seed, count=4) for seed in range(2 * int(SEEDS))]
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    check_module("models.many_sizes", tmp_path / "cases", variables)


@on_linux_x86
@needs_runtimes
def test_the_team_has_no_races(tmp_path):
    # ThreadSanitizer does not watch vectors of more than 16 bytes.
    variables = sanitized(tmp_path, "thread", ["tsan"], "sse2")
    fault = (
        "x = np.ones(4, 'f').ctypes\n"
        "def write(): [c.write_a_vector(x) for _ in range(100_000)]\n"
        "threading.Thread(target=write).start(); write()"
    )
    assert "data race" in report_on(fault, variables)
    check_cases(variables["PLANER_NATIVE_BUILD"], **variables)
    check_module("native.races", SEEDS, variables)
