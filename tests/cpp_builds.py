"""Building our C++ against files of other makers, which may be absent."""

import os
import platform
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def named_folder(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"not installed: {what}, which {variable} names")
    return Path(os.environ[variable]).resolve()


def package_folder(package):
    """Found without importing it, which would need its dependencies or load its libraries."""
    spec = find_spec(package)
    if spec is None:
        pytest.skip(f"not installed: {package}")
    return Path(spec.origin).parent


def tensorrt_headers():
    system = Path(f"/usr/include/{platform.machine()}-linux-gnu")
    if (system / "NvInferRuntime.h").exists() and "TENSORRT_INCLUDE_DIR" not in os.environ:
        return system
    return named_folder("TENSORRT_INCLUDE_DIR", "TensorRT's headers")


def cmake_build(source, folder, flags="", **settings):
    """Configures and builds a project of ours. A warning is an error."""
    if not shutil.which("cmake"):
        pytest.skip("not installed: cmake")
    settings["CMAKE_CXX_FLAGS"] = f"-Wall -Wextra -Werror {flags}"
    options = [f"-D{setting}={value}" for setting, value in settings.items()]
    subprocess.run(["cmake", "-S", ROOT / source, "-B", folder, *options], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
