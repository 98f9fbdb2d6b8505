"""The examples of docs/hosts.md. Each skips without its maker's files."""

import json
import os
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from sprmamba_export.frame_format import FrameFormat
from sprmamba_export.standalone import write_standalone
from sprmamba_runtime import sample_frames
from sprmamba_runtime.bundle import Bundle
from tests.cpp_builds import cmake_build, named_folder, package_folder, tensorrt_headers

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = Path(__file__).parents[1] / "stored/v1_frames"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts") / "model"
    write_standalone(Bundle.open(TINY), folder, FrameFormat(1280, 720))
    return folder


def test_the_onnx_runtime_example_reproduces_sprm_run_on_a_real_clip(
    written, shared_data, command, tmp_path
):
    root = named_folder("ONNXRUNTIME_ROOT", "ONNX Runtime's C++ package")
    cmake_build("examples/cpp", tmp_path / "build", ONNXRUNTIME_ROOT=root)
    program = tmp_path / "build/phases_onnxruntime"
    clip = shared_data / "videos/lap_chole_720p_circle_border.mp4"
    frames = b"".join(frame.rgb.tobytes() for frame in sample_frames(clip))
    done = subprocess.run([program, written], input=frames, capture_output=True, check=True)
    found = [line.split("\t") for line in done.stdout.decode().splitlines()]

    assert command("sprm-run", clip, "-m", TINY, "-o", "a.jsonl").returncode == 0
    rows = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text("utf-8").splitlines()]
    assert len(rows) >= 10
    assert [(int(row[0]), row[1]) for row in found] == [(r["time_s"], r["phase"]) for r in rows]
    expected = [list(row["probabilities"].values()) for row in rows]
    assert np.abs(np.array([row[2:] for row in found], float) - expected).max() < 1e-5

    cut = subprocess.run([program, written], input=frames[:1000], capture_output=True)
    assert cut.returncode == 1
    assert b"ends inside a frame" in cut.stderr


def test_the_tensorrt_example_compiles_links_and_refuses_what_is_no_engine(tmp_path):
    """TensorRT-RTX's library stands in for TensorRT's, which exports the same entry point."""
    headers = tensorrt_headers()
    library = next(package_folder("tensorrt_rtx_libs").glob("libtensorrt_rtx.so*"))
    cmake_build("examples/cpp", tmp_path, TENSORRT_INCLUDE_DIR=headers, TENSORRT_LIBRARY=library)
    program = tmp_path / "phases_tensorrt"
    done = subprocess.run([program, __file__, __file__], capture_output=True, text=True)
    assert done.returncode == 1
    assert "Error: " in done.stderr


def test_the_triton_configuration_parses_with_tritons_schema(written):
    schema = runpy.run_path(package_folder("tritonclient") / "grpc/model_config_pb2.py")
    text = (written / "triton/sprmamba/config.pbtxt").read_text("utf-8")
    configuration = text_format.Parse(text, schema["ModelConfig"]())
    assert configuration.input[0].dims == [1, 720, 1280, 3]
    assert configuration.output[0].dims == [1, 5]
    (state,) = configuration.sequence_batching.state
    floats = json.loads((written / "model.json").read_text("utf-8"))["state_floats"]
    assert (state.input_name, state.output_name) == ("state", "new_state")
    assert state.dims == state.initial_state[0].dims == [1, floats]
    assert state.initial_state[0].zero_data


def test_the_holoscan_operator_takes_a_frame_a_second(written):
    environment = named_folder("SPRM_TEST_HOLOSCAN", "a virtual environment with Holoscan")
    cuda_runtime = next(environment.glob("lib/*/site-packages/nvidia/cuda_runtime/lib"))
    printed = subprocess.check_output(
        [environment / "bin/python", Path(__file__).with_name("holoscan_app.py"), written],
        env={**os.environ, "PYTHONPATH": str(EXAMPLES), "LD_LIBRARY_PATH": str(cuda_runtime)},
    )
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [row["time_s"] for row in rows] == [0, 1, 2, 3]
    expected = np.fromfile(written / "test/probabilities.bin", "<f4").reshape(4, -1)
    assert np.abs([row["probabilities"] for row in rows] - expected).max() < 1e-5
