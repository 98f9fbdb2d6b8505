"""What only the simulated driver shows: that our mistakes would be caught, and the work done."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sprmamba_plugins.driver import CudaError, CudaStream, DeviceBuffer, HostDeviceBuffer, call
from sprmamba_plugins.launch import MoveLauncher, state_handle
from sprmamba_runtime import Recognizer, SprmError, Tracker
from tests.gpu.backends import SIMULATED, pictures
from tests.simulated_gpu import counted, library

ROOT = Path(__file__).parents[2]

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
    with pytest.raises(SprmError, match="fails its self-test"):
        Recognizer.open(bundle, "cuda")


def test_a_live_frame_is_one_replay(bundle):
    with Tracker(Recognizer.open(bundle, "tensorrt")) as tracker, counted() as counts:
        assert tracker.push(pictures(1, 90, 120)[0])
    assert counts["replays"] == counts["launches"] == 1


def test_what_the_gpu_check_uses_imports_without_pyav():
    modules = re.findall(r"-m (benchmarks\.\w+)", (ROOT / ".ci/gpu").read_text())
    modules += [f"tests.gpu.{path.stem}" for path in sorted(ROOT.glob("tests/gpu/*.py"))]
    modules += ["sprmamba_export.build", "sprmamba_export.torch_gpu", "tests.models"]
    assert "benchmarks.gpu" in modules
    program = f"import sys; sys.modules['av'] = None; import {', '.join(modules)}"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
