"""Compiling the simulated driver, and a stand-in for NVRTC that compiles kernels for it."""

import ctypes
import hashlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from cuda.pathfinder import find_nvidia_header_directory

HERE = Path(__file__).parent
_FLAGS = ["-std=c++17", "-fPIC", "-shared", f"-I{HERE}"]
_SANITIZE = ["-g", "-fsanitize=address"]
_KERNEL = re.compile(r"__attribute__\(\(used\)\)\s+void\s+(\w+)\s*\(")


def _compile(*arguments):
    done = subprocess.run(["c++", *_FLAGS, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def cuda_headers():
    return find_nvidia_header_directory("cudart")


def build_driver(folder, sanitize=False):
    """Makes `folder/libcuda.so.1`, and returns its path."""
    library = Path(folder, "libcuda.so.1")
    flags = [f"-I{cuda_headers()}", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    _compile(*flags, *(_SANITIZE if sanitize else []), HERE / "driver.cpp", "-o", library)
    return library


def host_module(source, headers, options, sanitize=False):
    """What `cuModuleLoadData` takes in place of a cubin. `headers` are bytes by file name."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in headers.items():
            Path(folder, name).write_bytes(text)
        shutil.copy(HERE / "target_cuda.h", folder)
        main = Path(folder, "module.cpp")
        main.write_bytes(source)
        flags = [option for option in options if option.startswith("-D")]
        kernels = _KERNEL.findall(_compile(*flags, "-E", "-P", main))
        main.write_bytes(source + "".join(f"\nSIMULATE({name})" for name in kernels).encode())
        flags += ["-O1", "-fvisibility=hidden", *(_SANITIZE if sanitize else [])]
        _compile(*flags, main, "-o", main.with_suffix(".so"))
        return main.with_suffix(".so").read_bytes()


class HostNvrtc:
    """The part of `cuda.bindings.nvrtc` that we use."""

    def __init__(self, sanitize=False):
        self._sanitize = sanitize

    def nvrtcVersion(self):  # cached modules are kept apart from real cubins by this
        stand_in = (HERE / "target_cuda.h").read_bytes() + bytes([self._sanitize])
        return 0, "simulated", hashlib.sha256(stand_in).hexdigest()[:8]

    def nvrtcCreateProgram(self, source, name, count, headers, names):
        headers = dict(zip(map(bytes.decode, names), headers, strict=True))
        return 0, SimpleNamespace(source=source, headers=headers)

    def nvrtcCompileProgram(self, program, count, options):
        options = [option.decode() for option in options]
        program.module = host_module(program.source, program.headers, options, self._sanitize)
        return (0,)

    def nvrtcGetCUBINSize(self, program):
        return 0, len(program.module)

    def nvrtcGetCUBIN(self, program, buffer):
        ctypes.memmove(buffer, program.module, len(buffer))
        return (0,)

    def nvrtcGetProgramLogSize(self, program):
        return 0, 0

    def nvrtcGetProgramLog(self, program, buffer):
        return (0,)

    def nvrtcDestroyProgram(self, program):
        return (0,)
