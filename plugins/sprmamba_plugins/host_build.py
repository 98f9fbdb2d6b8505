"""Compiles the kernel source for the CPU. The package build runs this: import only stdlib."""

import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

KERNELS = Path(__file__).with_name("kernels")

# Narrowest first. Other processors get the first alone, which is NEON on aarch64.
INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mfma"],
}
FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fno-exceptions", "-fno-math-errno", "-ffp-contract=fast"]


class KernelUnavailableError(RuntimeError):
    """The kernel could not be built or loaded."""


def source_digest() -> str:
    digest = hashlib.sha256()
    for source in sorted(KERNELS.iterdir()):
        if source.suffix in (".h", ".cpp", ".cu"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


def library_name() -> str:
    """Named after its source, so that a library left from other source is never loaded."""
    return f"libfused_step_{source_digest()}.so"


def build_library(folder: Path) -> Path:
    """Compile with $CXX (else c++) into `folder`, and return the library's path."""
    x86 = _compiler("-dumpmachine").startswith("x86_64")
    library = folder / library_name()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        objects = []
        for name in INSTRUCTION_SETS if x86 else ["baseline"]:
            objects.append(Path(scratch, f"{name}.o"))
            flags = [
                *FLAGS,
                *INSTRUCTION_SETS[name],
                f"-DSTEP=fused_step_{name}",
                f"-DSCAN=scan_{name}",
                f"-DTRAIN=train_{name}",
            ]
            _compiler(*flags, "-c", KERNELS / "host_step.cpp", "-o", objects[-1])
        linked = Path(scratch, library.name)
        shared = [KERNELS / "host_support.cpp", KERNELS / "host_scan_operator.cpp"]
        _compiler(*FLAGS, "-shared", *shared, *objects, "-o", linked)
        linked.replace(library)  # a running program keeps the file that it has mapped
    return library


def _compiler(*arguments: str | Path) -> str:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    try:
        done = subprocess.run([*compiler, *arguments], capture_output=True, text=True, check=False)
    except OSError as error:
        raise KernelUnavailableError(f"cannot run {compiler[0]}: {error.strerror}") from error
    if done.returncode:
        raise KernelUnavailableError(f"{compiler[0]} failed: {done.stderr.strip()}")
    return done.stdout
