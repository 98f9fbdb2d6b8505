"""The native library, built as docs/plugins.md says, in TensorRT's own registry."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from sprmamba_plugins.operations import FusedStep, SelectiveScan
from tests.cpp_builds import cmake_build, tensorrt_headers

# A registry lasts as long as its process, so each use has a process of its own.
PROGRAM = """
import importlib, json, sys
from sprmamba_plugins.layout import PAPER_SIZES
from sprmamba_plugins.operations import fused_step_fields
from sprmamba_plugins.tensorrt import create_plugin, creators, register

trt = importlib.import_module(sys.argv[1])
registry = trt.get_plugin_registry()
assert registry.load_library(sys.argv[2])
register(trt)
report = {}
step_fields = fused_step_fields(PAPER_SIZES, 16)
for name, given in (("SelectiveScan", {"stateless": 1}), ("FusedStep", step_fields)):
    native = registry.get_creator(name, "1", "sprmamba")
    assert native is not creators(trt)[name]
    # As when an engine that the Python plugin built is loaded.
    fields = create_plugin(trt, name, given).get_fields_to_serialize()
    plugin = native.create_plugin(name, fields, trt.TensorRTPhase.RUNTIME)
    assert plugin.get_capability_interface(trt.PluginCapabilityType.CORE).plugin_name == name
    report[name] = [field.name for field in native.field_names]
print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    cmake_build("plugins/native", folder, TENSORRT_INCLUDE_DIR=tensorrt_headers())
    return folder / "libsprmamba_plugins.so"


@pytest.mark.parametrize("package", ["tensorrt", "tensorrt_lean", "tensorrt_rtx"])
def test_it_loads_and_the_python_plugins_work_beside_it(library, package):
    if not find_spec(package):
        pytest.skip(f"not installed: {package}")
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, package, library], text=True)
    names = json.loads(printed)
    for operation in (SelectiveScan, FusedStep):
        assert sorted(names[operation.name]) == sorted(operation.field_names)


def test_it_needs_no_library_of_nvidias_and_looks_for_none_in_the_current_folder(library):
    lines = subprocess.check_output(["readelf", "--dynamic", library], text=True).splitlines()
    needed = [line for line in lines if "(NEEDED)" in line]
    assert needed
    assert not [line for line in needed if "libcu" in line or "libnv" in line]
    for line in lines:
        if "PATH)" in line:
            folders = line.partition("[")[2].rstrip("]").split(":")
            assert all(folder.startswith("/") for folder in folders)
