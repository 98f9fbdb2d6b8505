"""The kernel source as a GPU runs it, many threads between barriers, under the sanitizers."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_plugins.host_build import KERNELS, build_library
from sprmamba_plugins.state_moves import WindowMoves
from tests.models import SCAN_SHAPES, kernel_inputs, random_model, scan_case, state_moves

BARRIER_LINES = [
    number
    for number, line in enumerate((KERNELS / "fused_step.h").read_text().splitlines(), 1)
    if line.strip() == "barrier();"
]


class Block:
    def __init__(self, folder, compiler, flags, launcher=()):
        self.folder, self.command = folder, [*launcher, folder / "block"]
        source = Path(__file__).with_name("block.cpp")
        common = ["-std=c++17", "-g", "-pthread", f"-I{KERNELS}"]
        subprocess.run([compiler, *common, *flags, source, "-o", self.command[-1]], check=True)

    def __call__(self, kernel, threads, arrays, dropped_barrier=0):
        """Returns the arrays as the kernel left them."""
        files = [self.folder / str(i) for i in range(len(arrays))]
        for array, file in zip(arrays, files, strict=True):
            array.tofile(file)
        done = subprocess.run(
            [*self.command, kernel, str(threads), str(dropped_barrier), *files],
            env={**os.environ, "TSAN_OPTIONS": "halt_on_error=1"},
            capture_output=True,
            text=True,
            timeout=300,
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return [
            np.fromfile(f, a.dtype).reshape(a.shape) for a, f in zip(arrays, files, strict=True)
        ]


def sanitized(tmp_path_factory, checks):
    # ThreadSanitizer cannot start where addresses are widely randomised.
    launcher = ["setarch", platform.machine(), "-R"] if checks == "thread" else []
    if launcher and subprocess.run([*launcher, "true"]).returncode:
        launcher = []
    flags = ["-O1", f"-fsanitize={checks}", "-fno-sanitize-recover=all"]
    return Block(tmp_path_factory.mktemp("block"), "c++", flags, launcher)


@pytest.fixture(scope="module")
def race_checked(tmp_path_factory):
    return sanitized(tmp_path_factory, "thread")


@pytest.fixture(scope="module")
def bounds_checked(tmp_path_factory):
    return sanitized(tmp_path_factory, "address,undefined")


@pytest.fixture(params=["race_checked", "bounds_checked"])
def block(request):
    return request.getfixturevalue(request.param)


def step_error(block, threads, frames, dropped_barrier=0, **sizes):
    model = random_model(**{"stages": 2, "blocks": 2, "stride": 2} | sizes)
    features = synthetic_features(model, frames)
    sizes, weights = kernel_inputs(model)
    state = np.zeros(sizes.state_floats, np.float32)
    scratch = np.full(sizes.scratch_floats, np.nan, np.float32)  # shared memory starts as anything
    expected = reference_probabilities(model, features)
    arrays = [sizes.as_array(), weights, state, scratch, features, np.zeros_like(expected)]
    return np.abs(block("step", threads, arrays, dropped_barrier)[-1] - expected).max()


def test_the_step_matches_pytorch_past_every_ring(block):
    assert step_error(block, threads=32, frames=45) < 1e-4


def test_the_step_at_the_real_block_size_and_widths(block):
    sizes = {"first_width": 64, "width": 32, "state_size": 16, "expand": 1, "mlp_ratio": 1}
    assert step_error(block, threads=256, frames=4, blocks=1, **sizes) < 1e-4


@pytest.mark.parametrize("line", BARRIER_LINES)
def test_every_barrier_is_needed(race_checked, line):
    with pytest.raises(RuntimeError, match="ThreadSanitizer: data race"):
        step_error(race_checked, threads=32, frames=2, dropped_barrier=line)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", SCAN_SHAPES)
def test_the_scan_matches_pytorch(block, shape, dtype):
    inputs, y, h = scan_case(*shape, dtype)
    inputs = [tensor.numpy() for tensor in inputs]
    outputs = [np.zeros_like(inputs[0]), np.zeros_like(inputs[-1])]
    scratch = np.full(2 * 16 * shape[3], np.nan, np.float32)
    arrays = [np.array(shape, np.int32), *inputs, *outputs, scratch]
    *_, found_y, found_h, _ = block(f"scan{8 * dtype.itemsize}", 32, arrays)
    np.testing.assert_allclose(found_y, y, atol=1e-4, rtol=torch.finfo(dtype).eps)
    np.testing.assert_allclose(found_h, h, atol=1e-4, rtol=0)


@pytest.mark.parametrize("frame", [0, 4, 5, 59, 1234])
def test_the_state_moves_as_it_does_on_the_host(block, frame):
    moves, state, tensors = state_moves(frame)
    for kernel, table, on_host in (
        ("read", moves.reads, moves.read),
        ("write", moves.writes, moves.write),
    ):
        _, *found = block(kernel, 32, [table, state, tensors])
        on_host(state, tensors)
        assert [array.tobytes() for array in found] == [state.tobytes(), tensors.tobytes()]
    assert state.view(np.int32)[0] == frame + 1


def test_the_window_moves_keep_the_latest_frames_in_order(bounds_checked):
    moves, frames = WindowMoves(4, 3), np.arange(1, 31, dtype=np.float32).reshape(10, 3)
    state, tensors = np.zeros((2, moves.floats), np.float32)
    for t, frame in enumerate(frames):
        _, state, tensors = bounds_checked("read", 32, [moves.reads, state, tensors])
        tensors[-3:] = frame
        latest = frames[max(0, t - 3) : t + 1]
        assert np.array_equal(tensors[-latest.size :], latest.ravel())
        _, state, tensors = bounds_checked("write", 32, [moves.writes, state, tensors])


def test_the_cpu_build_cross_compiles_for_aarch64_and_matches_pytorch(tmp_path, monkeypatch):
    compiler, emulator = "aarch64-linux-gnu-g++", "qemu-aarch64"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"{compiler} and {emulator} are not installed")
    monkeypatch.setenv("CXX", compiler)
    flags = ["-DFROM_LIBRARY", "-Wl,--no-as-needed", build_library(tmp_path)]
    block = Block(tmp_path, compiler, flags, [emulator, "-L", "/usr/aarch64-linux-gnu"])
    assert step_error(block, threads=1, frames=100) < 1e-4
