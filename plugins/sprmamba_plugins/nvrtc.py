"""Compiles the kernel source for a GPU. It needs NVRTC, but no GPU and no CUDA toolkit."""

import json
import re
from collections.abc import Mapping
from typing import Any

from sprmamba_plugins.cache import CacheEntry
from sprmamba_plugins.driver import cuda_binding
from sprmamba_plugins.host_build import KERNELS, KernelUnavailableError, source_digest
from sprmamba_plugins.layout import PAPER_SIZES, StepSizes

Tuning = Mapping[str, int]  # the switches that kernels/tuning.h describes

# Each source file's own. The native plugin's build reads the same file.
TUNINGS: dict[str, Tuning] = json.loads((KERNELS / "tunings.json").read_text())


def compile_kernels(arch: str, sizes: StepSizes = PAPER_SIZES) -> dict[str, bytes]:
    """The cubins for an architecture such as "sm_87", by name. The fused step is for `sizes`."""
    return {name: cubin(name, arch, sizes if name == "fused_step" else None) for name in TUNINGS}


def cubin(name: str, arch: str, sizes: StepSizes | None, tuning: Tuning | None = None) -> bytes:
    """Machine code, since PTX from a newer NVRTC does not load on an older driver."""
    options = _options(name, arch, sizes, tuning)
    entry = CacheEntry("cubin", name, options, source_digest(), nvrtc_version())
    return entry.get(lambda: compile_source(name, arch, sizes, tuning=tuning)[0])


def nvrtc_version() -> str:
    return "{}.{}".format(*_call("nvrtcVersion"))


def compile_source(
    name: str, arch: str, sizes: StepSizes | None, *extra: str, tuning: Tuning | None = None
) -> tuple[bytes, str]:
    """A fresh cubin and the compiler's log."""
    headers = sorted(KERNELS.glob("*.h"))
    (program,) = _call(
        "nvrtcCreateProgram",
        (KERNELS / f"{name}.cu").read_bytes(),
        f"{name}.cu".encode(),
        len(headers),
        [header.read_bytes() for header in headers],
        [header.name.encode() for header in headers],
    )
    try:
        options = [option.encode() for option in (*_options(name, arch, sizes, tuning), *extra)]
        (status,) = cuda_binding("nvrtc").nvrtcCompileProgram(program, len(options), options)
        log = _fetch("ProgramLog", program).decode().strip("\0\n")
        if status:
            raise KernelUnavailableError(
                f"NVRTC {nvrtc_version()} cannot compile for {arch}: {log}"
            )
        return _fetch("CUBIN", program), log
    finally:
        _call("nvrtcDestroyProgram", program)


def _options(
    name: str, arch: str, sizes: StepSizes | None, tuning: Tuning | None = None
) -> list[str]:
    if not re.fullmatch(r"sm_\d+[a-z]?", arch):
        raise ValueError(f"the architecture is {arch!r}; it must be like 'sm_87'")
    options = [f"--gpu-architecture={arch}", "--std=c++17", "--device-as-default-execution-space"]
    options += [f"-D{switch}={value}" for switch, value in (tuning or TUNINGS[name]).items()]
    if sizes:
        options.append("-DSIZES=" + ",".join(map(str, sizes.as_array())))
    return options


def _fetch(what: str, program: Any) -> bytes:
    buffer = bytes(*_call(f"nvrtcGet{what}Size", program))  # the binding fills it in place
    _call(f"nvrtcGet{what}", program, buffer)
    return buffer


def _call(name: str, *arguments: Any) -> list[Any]:
    function = getattr(cuda_binding("nvrtc"), name)
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:
        raise KernelUnavailableError(
            "the NVRTC library does not load; `pip install 'cuda-bindings[all]'`, or on Jetson "
            "install the cuda-bindings release of JetPack's CUDA version"
        ) from error
    if status:
        raise KernelUnavailableError(f"{name} failed with {status.name}")
    return list(results)
