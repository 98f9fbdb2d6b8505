"""What only the simulated driver shows: that our mistakes would be caught, and the work done."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from sprmamba_export.cli import app
from sprmamba_plugins import launch
from sprmamba_plugins.driver import CudaError, CudaStream, DeviceBuffer, HostDeviceBuffer, call, gpu
from sprmamba_plugins.launch import MoveLauncher, state_handle
from sprmamba_runtime import Recognizer, Row, SprmError, Tracker, backends
from sprmamba_runtime.backends.self_test import SelfTest
from sprmamba_runtime.backends.trt import runners
from sprmamba_runtime.bundle import SELF_TEST
from sprmamba_runtime.cli import doctor
from sprmamba_runtime.video.blank import BLANK
from sprmamba_runtime.video.capture import CapturedFrame, Layout
from tests.gpu.backends import SIMULATED, pictures
from tests.gpu.frames import Produced, in_format
from tests.simulated_gpu import counted, libraries, library

ROOT = Path(__file__).parents[2]
FRAME = pictures(1, 90, 120)[0].copy()

pytestmark = pytest.mark.skipif(not SIMULATED, reason="a real driver is loaded")


@pytest.fixture(scope="module", autouse=True)
def device(any_device):
    return any_device


@pytest.fixture
def stream(device):
    with device.current():
        yield CudaStream()
    library().simulated_plug(True)


def test_work_is_put_off_until_a_wait(stream):
    buffer = HostDeviceBuffer((4,))
    buffer.host[:] = 1
    stream.upload(buffer)
    buffer.host[:] = 2
    assert (stream.fetch(buffer) == 2).all()


def test_a_copy_or_a_kernel_that_leaves_its_allocation_fails(stream):
    state = stream.zeros(1024)
    tensors = stream.zeros(256)
    with pytest.raises(CudaError, match="INVALID_VALUE"):
        stream.copy(tensors.address, state.address, 257)
    handle = stream.constant(np.array(state_handle(state.address)))
    table = stream.constant(np.array([0, 0, 65, 1, 0, 1, 1, 0, 1]))  # a move of 65 floats
    MoveLauncher()(table.address, 1, handle.address, tensors.address, False, stream.handle)
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        stream.wait()
    library().simulated_plug(True)


@pytest.mark.parametrize("mistake", ["allocating", "waiting", "replaying", "another's wait"])
def test_what_cuda_forbids_during_a_capture_spoils_it(device, stream, mistake):
    memory = DeviceBuffer(4)

    def wait_for_the_context():
        with device.current():
            call("cuCtxSynchronize")

    with ThreadPoolExecutor(1) as other_thread:
        work = {
            "allocating": lambda: DeviceBuffer(4),
            "waiting": stream.wait,
            "replaying": stream.capture(lambda: stream.clear(memory)),
            "another's wait": lambda: other_thread.submit(wait_for_the_context).exception(),
        }
        with pytest.raises(CudaError, match="CAPTURE_INVALIDATED"):
            stream.capture(work[mistake])


@pytest.mark.parametrize("left_out", ["wait", "upload", "download", "clear"])
def test_without_a_wait_a_copy_or_a_state_reset_the_self_test_fails(bundle, monkeypatch, left_out):
    monkeypatch.setattr(CudaStream, left_out, lambda *arguments: None)
    if left_out == "clear":  # memory as another case left it: junk would crash the host's kernel
        monkeypatch.setattr(CudaStream, "zeros", lambda s, n: s.constant(np.ones(n // 4, np.int32)))
    monkeypatch.setitem(backends.BACKENDS, "cuda", ((), backends.BACKENDS["cuda"][1]))
    with pytest.raises(SprmError, match="fails its self-test"):
        Recognizer.open(bundle, "cuda")


@pytest.fixture(scope="module")
def recognizer(device, bundle):
    recognizer = Recognizer.open(bundle, "tensorrt")
    recognizer.stream().push(FRAME)
    return recognizer


def test_a_live_frame_is_one_replay_and_no_pixels_come_back(recognizer):
    stream = recognizer.stream()
    frame = Produced(FRAME)
    with gpu().current():
        frame.stream.wait()
    with counted() as counts:
        stream.push(frame.with_dlpack())
    sizes = recognizer.bundle.sizes
    assert counts["replays"] == 1
    assert counts["launches"] == 2  # the frame's copy, and the step
    assert counts["bytes_to_host"] == 4 * (sizes.feature_size + sizes.phases)
    assert counts["bytes_to_device"] == 16  # the stream's handle


def test_a_tracker_takes_the_same_path(recognizer):
    with Tracker(recognizer) as tracker, counted() as counts:
        updates = tracker.push(Produced(FRAME).with_cuda_array_interface())
    assert any(isinstance(update, Row) for update in updates)
    assert counts["replays"] == 1
    sizes = recognizer.bundle.sizes
    assert counts["bytes_to_host"] == FRAME[::2, ::2].size + 4 * (sizes.feature_size + sizes.phases)


@pytest.mark.parametrize("pixel_format", ["bgra", "nv12"])
def test_a_blank_device_frame_is_told_from_a_grid_of_its_pixels(recognizer, pixel_format):
    blue = in_format(np.full((1080, 1920, 3), (0, 0, 200), np.uint8), pixel_format)
    with Tracker(recognizer) as tracker, counted() as counts:
        (event,) = tracker.push(Produced(blue).with_dlpack(), pixel_format)
    assert (event.kind, event.reason) == ("no_signal", BLANK)
    assert counts["bytes_to_host"] <= 54 * 96 * 4


@pytest.mark.parametrize("export", [Produced.with_cuda_array_interface, Produced.with_dlpack])
def test_without_the_wait_for_its_producer_a_frame_is_wrong(recognizer, monkeypatch, export):
    def answer(frame):
        return recognizer.stream().push(frame).probabilities

    assert np.array_equal(answer(export(Produced(FRAME))), answer(FRAME))
    monkeypatch.setattr(CudaStream, "follow", lambda *arguments: None)
    assert not np.allclose(answer(export(Produced(FRAME))), answer(FRAME))


def test_a_device_frame_leaves_another_threads_capture_whole(recognizer, stream):
    memory = DeviceBuffer(4)
    case = recognizer.stream()
    frame = Produced(FRAME).with_cuda_array_interface(stream=None)

    def work():
        stream.clear(memory)
        with ThreadPoolExecutor(1) as other_thread:
            other_thread.submit(case.push, frame).result()

    assert stream.capture(work)


@pytest.mark.parametrize("backend", ["tensorrt", "cuda"])
def test_a_batch_costs_what_it_holds_and_is_stepped_in_one_launch(bundle, backend):
    recognizer = Recognizer.open(bundle, backend)
    feeds = [recognizer.stream() for _ in range(2)]
    for streams in (feeds, feeds[:1] * 31):
        libraries.encoded.clear()
        with counted() as counts:
            recognizer.push(streams, pictures(len(streams), 64, 64))
        assert libraries.encoded == [len(streams)]
        assert counts["launches"] == 1


def test_a_pass_takes_memory_for_its_own_length():
    pipeline = Recognizer.open(ROOT / "tests/stored/v1_released", "tensorrt").pipeline
    sizes = pipeline.bundle.sizes
    with counted() as counts:
        pipeline.sequence.run(np.zeros((10, sizes.feature_size), np.float32))
    a_row = libraries.BYTES_A_ROW + 4 * (sizes.feature_size + 2 * sizes.phases)
    assert counts["allocated_bytes"] <= 11 * a_row


def test_the_whole_self_test_covers_both_profiles_and_full_size_pictures(recognizer):
    checks = SelfTest.load(recognizer.bundle.folder / SELF_TEST).run(
        recognizer.bundle, recognizer.pipeline
    )
    assert all(check.passed for check in checks)
    assert {"backbone", "backbone, in a batch", "full-size pictures"} < {c.name for c in checks}


@pytest.mark.parametrize(("rows", "failing"), [(1, "backbone"), (8, "backbone, in a batch")])
def test_the_int8_self_test_covers_both_profiles(bundle, rows, failing):
    test = SelfTest.load(bundle / SELF_TEST)
    test = replace(test, int8_gpu_features=test.frame_features)
    pipeline = Recognizer.open(bundle, "cuda").pipeline
    working = pipeline.encoder._bound
    pipeline.encoder._bound = lambda n: (lambda: None) if n == rows else working(n)
    with pipeline._stream.turn():
        pipeline._stream.clear(pipeline.encoder.features)
    with np.errstate(invalid="ignore"):
        checks = test.run(replace(pipeline.bundle, precision="int8"), pipeline, full_size=False)
    assert [check.name for check in checks if not check.passed] == [failing]


@pytest.mark.parametrize("fault", ["no engine", "wrong pixels"])
def test_a_recipe_that_fails_on_the_gpu_is_left_to_the_host(bundle, monkeypatch, caplog, fault):
    recognizer = Recognizer.open(bundle, "tensorrt")

    def bind_recipe(*arguments):
        if fault == "no engine":
            raise SprmError("TensorRT gave no engine")
        return lambda: None

    monkeypatch.setattr(runners.EngineEncoder, "bind_recipe", bind_recipe)
    for _ in range(2):
        prepared = recognizer.prepare(CapturedFrame(Produced(FRAME).with_dlpack()))
        assert np.array_equal(prepared, recognizer.bundle.card.recipe.apply(FRAME))
    assert caplog.text.count("cannot run the recipe for 120x90 rgb frames") == 1


def test_frames_of_ever_new_sizes_take_no_more_memory(bundle, caplog):
    recognizer = Recognizer.open(bundle, "cuda")
    prepared = [recognizer.prepare(CapturedFrame(FRAME[:rows])) for rows in range(80, 86)]
    assert [isinstance(own, np.ndarray) for own in prepared] == [False] * 4 + [True] * 2
    assert caplog.text.count("resized on the host") == 1


def test_a_bundle_of_format_1_keeps_the_recipe_on_the_host():
    recognizer = Recognizer.open(ROOT / "tests/stored/v1_frames", "tensorrt")
    prepared = recognizer.prepare(CapturedFrame(Produced(FRAME).with_cuda_array_interface()))
    assert np.array_equal(prepared, recognizer.bundle.card.recipe.apply(FRAME))


def test_the_engines_command_sets_up_the_recipe_for_the_frames_named(bundle, monkeypatch):
    loaded = []
    load = runners.load_engine
    monkeypatch.setattr(runners, "load_engine", lambda *own: loaded.append(own[1]) or load(*own))
    arguments = ["engines", str(bundle), "--frame-size", "120x90", "--pixel-format", "NV12"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert loaded == ["backbone", "fused", Layout("nv12", 90, 120)]


def test_the_doctor_says_no_where_a_kernel_does_not_load(monkeypatch):
    assert doctor.report().count(" yes\n") == 5
    monkeypatch.setattr(launch, "_module", lambda *arguments: call("cuModuleLoadData", bytes(64)))
    assert doctor.report().count("no: a kernel from NVRTC") == 3


def test_a_failure_to_read_the_memory_in_use_is_an_error(device, stream):
    assert device.used_bytes() >= 0
    library().simulated_access(1, 1)
    with pytest.raises(CudaError, match="cuMemGetInfo"):
        device.used_bytes()


def test_what_the_gpu_check_uses_imports_without_pyav():
    modules = re.findall(r"-m (benchmarks\.\w+)", (ROOT / ".ci/gpu").read_text())
    modules += [f"tests.gpu.{path.stem}" for path in sorted(ROOT.glob("tests/gpu/*.py"))]
    modules += ["sprmamba_export.build", "sprmamba_export.torch_gpu", "tests.models"]
    assert "benchmarks.gpu" in modules
    program = f"import sys; sys.modules['av'] = None; import {', '.join(modules)}"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
