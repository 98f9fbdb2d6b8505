"""The native plugins, driven from C++ by plugin_host.cpp.

With a GPU, they run on it. Without one, they run on the simulated driver, under AddressSanitizer.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from cuda.pathfinder import load_nvidia_dynamic_lib

from sprmamba.model import selective_scan
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_export.standalone import write_standalone
from sprmamba_plugins import nvrtc
from sprmamba_plugins.driver import gpu, has_gpu
from sprmamba_plugins.launch import MOST_SCAN_STATES, state_handle
from sprmamba_plugins.operations import FusedStep, SelectiveScan, fused_step_fields
from sprmamba_runtime.bundle import Bundle
from tests.cpp_builds import ROOT, cmake_build, tensorrt_headers
from tests.models import SCAN_SHAPES, kernel_inputs, random_model, scan_case
from tests.simulated_gpu.compiler import build_driver

DATA_TYPES = {"float32": 0, "float16": 1, "int64": 8}  # TensorRT's numbers
STEPS = 120  # past the wrap of every ring of the small model


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    settings = {"TENSORRT_INCLUDE_DIR": tensorrt_headers(), "CMAKE_BUILD_TYPE": "Debug"}
    if has_gpu():
        driver = re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]
        cmake_build("tests/native", folder, CUDA_DRIVER=driver, **settings)
    else:
        driver = build_driver(folder, sanitize=True)
        cmake_build("tests/native", folder, "-fsanitize=address", CUDA_DRIVER=driver, **settings)
    return folder


class Host:
    """One layer of an engine, whose files are in `folder`."""

    def __init__(self, built, folder, plugin, fields, inputs):
        self.built = built
        self.folder = folder
        self.plugin = plugin
        (folder / "fields").mkdir()
        for name, value in fields.items():
            np.int32(value).tofile(folder / "fields" / name)
        self.describe("inputs.txt", inputs)
        for index, array in enumerate(inputs):
            array.tofile(folder / f"input{index}")

    def describe(self, file, arrays):
        lines = [[DATA_TYPES[array.dtype.name], array.ndim, *array.shape] for array in arrays]
        (self.folder / file).write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))

    def __call__(self, *arguments, compiler="usual"):
        """`compiler` is "usual", "real" or "broken". The usual one suits the driver."""
        libraries = self.built / "simulated_nvrtc"
        if compiler == "real" or (compiler == "usual" and has_gpu()):
            libraries = Path(load_nvidia_dynamic_lib("nvrtc").abs_path).parent
        command = shlex.join([sys.executable, "-m", "tests.native.simulated_nvrtc"])
        environment = {
            "LD_LIBRARY_PATH": f"{libraries}:{os.environ.get('LD_LIBRARY_PATH', libraries)}",
            "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
            "SIMULATED_NVRTC": "false" if compiler == "broken" else command,
        }
        library = self.built / "library/libsprmamba_plugins.so"
        done = subprocess.run(
            [self.built / "plugin_host", library, self.plugin, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stderr

    def outputs(self):
        """Their types and shapes, as the plugin gave them."""
        names = {number: name for name, number in DATA_TYPES.items()}
        lines = (self.folder / "outputs.txt").read_text().splitlines()
        numbers = [[int(word) for word in line.split()] for line in lines]
        return [(names[line[0]], tuple(line[2:])) for line in numbers]

    def output(self, index):
        dtype, shape = self.outputs()[index]
        return np.fromfile(self.folder / f"output{index}", dtype).reshape(-1, *shape)

    def integer_fields(self):
        files = [file for file in (self.folder / "fields").iterdir() if file.name != "machine_code"]
        return {file.name: int(np.fromfile(file, np.int32)[0]) for file in files}


@pytest.mark.parametrize("state", ["in_place", "copied"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", SCAN_SHAPES)
def test_the_scan_matches_pytorch(built, tmp_path, shape, dtype, state):
    inputs, y, h = scan_case(*shape, dtype)
    inputs = [tensor.numpy() for tensor in inputs]
    host = Host(built, tmp_path, "SelectiveScan", {}, inputs)
    host("build")
    assert host.outputs() == [(inputs[0].dtype.name, y.shape), ("float32", h.shape)]
    assert host.integer_fields() == SelectiveScan({}).field_values
    host("run", 1, 6, state)
    np.testing.assert_allclose(host.output(0)[0], y, atol=1e-4, rtol=torch.finfo(dtype).eps)
    np.testing.assert_allclose(host.output(1)[0], h, atol=1e-4, rtol=0)


def test_the_stateless_scan_matches_pytorch(built, tmp_path):
    inputs = scan_case(*SCAN_SHAPES[1])[0][:6]
    host = Host(built, tmp_path, "SelectiveScan", {"stateless": 1}, [t.numpy() for t in inputs])
    host("build")
    host("run", 1, 0, "copied")
    assert len(host.outputs()) == 1
    np.testing.assert_allclose(host.output(0)[0], selective_scan(*inputs)[0], atol=1e-4, rtol=0)


class Step:
    """Two cases of a small model, as the inputs of a FusedStep and PyTorch's answers."""

    def __init__(self, state_tensor=True):
        model = random_model()
        cases = [synthetic_features(model, STEPS, seed) for seed in range(2)]
        self.features = np.stack(cases, 1)
        self.expected = np.stack([reference_probabilities(model, case) for case in cases], 1)
        self.sizes, weights = kernel_inputs(model)
        self.fields = fused_step_fields(self.sizes, len(weights), state_tensor)
        states = np.zeros((2, self.sizes.state_floats), np.float32)
        handles = np.array([[states[0].nbytes, state_handle(0)[1]]] * 2)
        self.inputs = [self.features[0], states if state_tensor else handles, weights]

    def host(self, built, folder):
        host = Host(built, folder, "FusedStep", self.fields, self.inputs)
        self.features.tofile(folder / "input0")
        return host


@pytest.mark.parametrize("state", ["in_place", "copied", "handles"])
def test_the_step_matches_pytorch_from_an_engine_that_needs_no_compiler(built, tmp_path, state):
    step = Step(state_tensor=state != "handles")
    host = step.host(built, tmp_path)
    host("build")
    operation = FusedStep(host.integer_fields())  # as the Python plugin would load this engine
    assert operation.field_values == step.fields
    shapes = operation.output_shapes([array.shape for array in step.inputs], int)
    assert host.outputs() == [("float32", tuple(shape)) for shape in shapes]
    host("run", STEPS, 1, state, compiler="broken")
    assert step.expected.std(0).mean() > 0.05
    np.testing.assert_allclose(host.output(0), step.expected, atol=1e-4, rtol=0)


def test_the_standalone_fused_graph_gives_its_test_vectors(built, tmp_path):
    """Its node's attributes become the fields, as they do in TensorRT's parser."""
    folder = tmp_path / "standalone"
    write_standalone(Bundle.open(ROOT / "tests/stored/v1_frames"), folder, None)
    graph = onnx.load(folder / "parts/temporal_fused.onnx").graph
    (node,) = graph.node
    fields = {a.name: a.i for a in node.attribute if a.type == onnx.AttributeProto.INT}
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for value in graph.input:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        tensors[value.name] = np.zeros(shape, np.float32)
    host = Host(built, tmp_path, node.op_type, fields, [tensors[name] for name in node.input])
    shutil.copy(folder / "test/temporal_features.bin", tmp_path / "input0")
    expected = np.fromfile(folder / "test/temporal_probabilities.bin", "<f4")
    host("build")
    host("run", len(expected) // fields["phases"], 1, "in_place")
    np.testing.assert_allclose(host.output(0).ravel(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("machine_code", [None, b"for another GPU\njunk"])
def test_an_engine_without_the_right_machine_code_is_compiled(built, tmp_path, machine_code):
    """An engine that the Python plugin built has none."""
    step = Step()
    host = step.host(built, tmp_path)
    host.describe("outputs.txt", [step.expected[0], step.inputs[1]])
    if machine_code:
        (tmp_path / "fields/machine_code").write_bytes(machine_code)
    with pytest.raises(RuntimeError, match="logged: FusedStep: NVRTC cannot compile"):
        host("run", 3, 1, "in_place", compiler="broken")
    host("run", 3, 1, "in_place")
    np.testing.assert_allclose(host.output(0), step.expected[:3], atol=1e-4, rtol=0)


def test_building_without_a_compiler_warns_and_keeps_no_machine_code(built, tmp_path):
    said = Step().host(built, tmp_path)("build", compiler="broken")
    assert "FusedStep will be compiled on loading, since NVRTC cannot compile" in said
    assert not (tmp_path / "fields/machine_code").exists()


def test_nvrtc_gives_the_library_the_machine_code_that_it_gives_python(built, tmp_path):
    step = Step()
    step.host(built, tmp_path)("build", compiler="real")
    _, _, cubin = (tmp_path / "fields/machine_code").read_bytes().partition(b"\n")
    assert cubin == nvrtc.cubin("fused_step", gpu().arch if has_gpu() else "sm_87", step.sizes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layout_version": 2}, "its layout_version is 2, not 1"),
        ({"width": None}, "it lacks the int32 field width"),
        ({"window": -1}, "its field window is negative"),
        ({"weight_count": 16}, "it needs inputs of shapes"),
    ],
)
def test_fields_that_do_not_fit_are_refused(built, tmp_path, changes, message):
    step = Step()
    fields = step.fields | changes
    step.fields = {name: value for name, value in fields.items() if value is not None}
    host = step.host(built, tmp_path)
    with pytest.raises(RuntimeError, match=f"logged: FusedStep: {message}"):
        host("build")
        host("run", 1, 1, "in_place")


@pytest.mark.parametrize(
    ("states", "change", "message"),
    [
        (4, lambda inputs: inputs[:6], "it has 6 inputs, not 7"),
        (4, lambda inputs: [inputs[0][0], *inputs[1:]], "input 0 has 2 dimensions, not 3"),
        (4, lambda inputs: [*inputs[:6], inputs[6][:1]], "it needs inputs of shapes"),
        (MOST_SCAN_STATES + 1, list, f"the state size is .* the limit is {MOST_SCAN_STATES}"),
    ],
)
def test_inputs_that_would_overrun_a_buffer_are_refused(built, tmp_path, states, change, message):
    inputs = [tensor.numpy() for tensor in scan_case(2, 9, 8, states, 8, states)[0]]
    host = Host(built, tmp_path, "SelectiveScan", {}, change(inputs))
    with pytest.raises(RuntimeError, match=f"logged: SelectiveScan: {message}"):
        host("build")
        host("run", 1, 6, "in_place")
