"""What this machine has: its processors, driver and libraries."""

import platform
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from platform import python_version

from sprmamba_plugins.driver import gpu
from sprmamba_plugins.host import usable_instruction_sets
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.nvrtc import nvrtc_version
from sprmamba_runtime import __version__
from sprmamba_runtime._util.cores import processor_name, usable_cores
from sprmamba_runtime.backends.cpu.session import import_onnxruntime
from sprmamba_runtime.backends.trt.builder import import_tensorrt
from sprmamba_runtime.errors import BackendUnavailableError

_FACTS: dict[str, Callable[[], str]] = {
    "sprmamba": lambda: __version__,
    "System": lambda: f"{platform.system()} {platform.machine()}, Python {python_version()}",
    "CPU": lambda: f"{processor_name()}, {usable_cores()} cores",
    "CPU kernel": lambda: usable_instruction_sets()[-1],
    "Driver": lambda: f"for CUDA {gpu().cuda_version}",
    "GPU": lambda: f"{gpu().name} ({gpu().arch})",
    "cuda-bindings": lambda: version("cuda-bindings"),
    "NVRTC": nvrtc_version,
    "TensorRT": lambda: import_tensorrt().__version__,
    "ONNX Runtime": lambda: (
        f"{import_onnxruntime().__version__} ({import_onnxruntime().get_device()})"
    ),
    "PyAV": lambda: version("av"),
}


def facts() -> dict[str, str | None]:
    found: dict[str, str | None] = dict.fromkeys(_FACTS)
    for title, fact in _FACTS.items():
        with suppress(BackendUnavailableError, KernelUnavailableError, PackageNotFoundError):
            found[title] = fact()
    return found
