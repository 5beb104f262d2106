"""Compiles the kernels for a wheel: one library for each instruction set of one system.

PLANER_NATIVE_SYSTEM names the system: a key of `SYSTEMS`, or by default "here".
"""

import os
import platform
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent / "csrc"
RECORDS = runpy.run_path(str(SOURCES.with_name("shared_records.py")))["Records"](SOURCES)
ZIG = sys.executable, "-m", "ziglang"

# The kernels use nothing of the system, not even its C library.
FLAGS = [
    *("-std=c11", "-O2", "-Wall", "-Wextra", "-ffp-contract=fast", "-fno-math-errno"),
    *("-fPIC", "-fvisibility=hidden", "-ffreestanding", "-fno-stack-protector", "-nostdlib", "-s"),
    *RECORDS.flags,
]
X86 = {
    "sse2": ["-mcpu=baseline"],
    "avx2": ["-mcpu=x86_64_v3"],
    "avx512": ["-mcpu=x86_64_v4", "-mprefer-vector-width=512"],
    "avx512vnni": ["-mcpu=x86_64_v4+avx512vnni", "-mprefer-vector-width=512"],
}
ARM = {
    "neon": ["-mcpu=baseline", "-mno-outline-atomics"],
    "neondot": ["-mcpu=baseline+dotprod", "-mno-outline-atomics"],
}
# The default processor has features that Node 20 and older browsers lack.
WASM = {"wasm": ["-mcpu=mvp+simd128+mutable_globals+sign_ext"]}


class System(NamedTuple):
    target: str
    instruction_sets: dict[str, list[str]]
    suffix: str
    wheel_tag: str


def linux(machine: str, instruction_sets: dict[str, list[str]]) -> System:
    tag = f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"
    return System(f"{machine}-linux-gnu.2.17", instruction_sets, ".so", tag)


SYSTEMS = {
    "linux-x86_64": linux("x86_64", X86),
    "linux-arm64": linux("aarch64", ARM),
    "windows-x86_64": System("x86_64-windows-gnu", X86, ".dll", "win_amd64"),
    "windows-arm64": System("aarch64-windows-gnu", ARM, ".dll", "win_arm64"),
    "darwin-x86_64": System("x86_64-macos.11.0", X86, ".dylib", "macosx_11_0_x86_64"),
    "darwin-arm64": System("aarch64-macos.11.0", ARM, ".dylib", "macosx_11_0_arm64"),
    "pyodide": System("wasm32-freestanding", WASM, ".so", "pyemscripten_2026_0_wasm32"),
}


def this_system() -> str:
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "aarch64": "arm64"}.get(machine, machine)
    return f"{platform.system().lower()}-{machine}" if sys.maxsize > 2**32 else "32-bit"


def compile_library(system: System, flags: Sequence[str], library: Path) -> None:
    """Compile every source into `library`."""
    sources = sorted(map(str, SOURCES.glob("*/*.c")))
    command = [*ZIG, "cc", *FLAGS, "-target", system.target, *flags, f"-I{SOURCES}", *sources]
    if not system.target.startswith("wasm"):
        complete = ["-Wl,-z,defs"] if "linux" in system.target else []  # the others always are
        subprocess.run([*command, "-shared", *complete, "-o", library], check=True)
        return
    objects = [library.with_name(f"{number}.o") for number in range(len(sources))]
    for source, made in zip(sources, objects, strict=True):
        subprocess.run([*command[: -len(sources)], "-c", source, "-o", made], check=True)
    link = [*ZIG, "wasm-ld", "-shared", "--experimental-pic", "-Bsymbolic", "--strip-all"]
    subprocess.run([*link, *objects, "-o", library], check=True)


def compile_system(system: System, folder: Path) -> list[Path]:
    """Put the system's libraries into `folder`. PLANER_NATIVE_CFLAGS adds flags."""
    extra = os.environ.get("PLANER_NATIVE_CFLAGS", "").split()

    def build(name: str) -> Path:
        # Moved into place, since a running process may have the old library open.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            library = Path(scratch, name + system.suffix)
            compile_library(system, [*system.instruction_sets[name], *extra], library)
            return library.replace(folder / library.name)

    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(build, system.instruction_sets))


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        asked = os.environ.get("PLANER_NATIVE_SYSTEM", "here")
        system = SYSTEMS.get(this_system()) if asked == "here" else SYSTEMS[asked]
        is_editable, package = version == "editable", Path(self.root, "src", "planer_native")
        folder = package / "_libraries" if is_editable else Path(self.scratch.name)
        # Without a library, the plugin steps aside when it is loaded.
        libraries = compile_system(system, folder) if system else []
        records = (package / "_runtime" if is_editable else folder) / "records.py"
        records.write_text(RECORDS.python, "utf-8")
        if is_editable:
            return
        build_data["force_include"][str(records)] = "planer_native/_runtime/records.py"
        for library in libraries:
            build_data["force_include"][str(library)] = f"planer_native/_libraries/{library.name}"
        if system:
            build_data.update(pure_python=False, tag=f"py3-none-{system.wheel_tag}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
