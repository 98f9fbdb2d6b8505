"""The kernel source as a GPU runs it, many threads between barriers, under the sanitizers."""

import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from sprmamba.training.kernels import _GpuKernels
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_plugins.host_build import KERNELS, build_library
from sprmamba_plugins.launch import state_handle
from sprmamba_plugins.nvrtc import TUNINGS
from sprmamba_plugins.state_moves import WindowMoves
from tests.models import SCAN_SHAPES, kernel_inputs, random_model, scan_case, state_moves
from tests.plugins.cases import EVERY_SWITCH, STREAM_OF_ROW, mixed_rows, training_scan_case

RACES = "thread"
BOUNDS = "address,undefined"
both_sanitizers = pytest.mark.parametrize("checks", [RACES, BOUNDS])
both_tunings = pytest.mark.parametrize("switches", [{}, EVERY_SWITCH], ids=["default", "switched"])


class Block:
    def __init__(self, folder, compiler, flags, launcher=()):
        self.folder, self.command = folder, [*launcher, folder / "block"]
        source = Path(__file__).with_name("block.cpp")
        common = ["-std=c++17", "-g1", "-pthread", f"-I{KERNELS}"]
        subprocess.run([compiler, *common, *flags, source, "-o", self.command[-1]], check=True)

    def __call__(self, kernel, threads, arrays, blocks=1, dropped_barriers=()):
        """Returns the arrays as the kernel left them."""
        files = [self.folder / str(i) for i in range(len(arrays))]
        for array, file in zip(arrays, files, strict=True):
            array.tofile(file)
        dropped = " ".join(map(str, dropped_barriers))
        done = subprocess.run(
            [*self.command, kernel, str(threads), str(blocks), dropped, *files],
            env={**os.environ, "TSAN_OPTIONS": "halt_on_error=1 symbolize=0"},
            capture_output=True,
            text=True,
            timeout=300,
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return [
            np.fromfile(f, a.dtype).reshape(a.shape) for a, f in zip(arrays, files, strict=True)
        ]


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """Builds a source's kernels with a GPU's switches."""

    @cache
    def build(source, checks, **switches):
        # ThreadSanitizer cannot start where addresses are widely randomised.
        launcher = ["setarch", platform.machine(), "-R"] if checks == RACES else []
        if launcher and subprocess.run([*launcher, "true"]).returncode:
            launcher = []
        flags = ["-O1", f"-fsanitize={checks}", "-fno-sanitize-recover=all", f"-DSOURCE_{source}"]
        flags += [f"-D{name}={value}" for name, value in (TUNINGS[source] | switches).items()]
        return Block(tmp_path_factory.mktemp("block"), "c++", flags, launcher)

    return build


class Steps:
    """Launches of the fused step, on states that last from one to the next."""

    def __init__(self, block, model, streams=1, threads=32, switches=None):
        self.block, self.threads = block, threads
        self.blocks = (switches or {}).get("STAGE_BLOCKS", 1)
        self.sizes, self.weights = kernel_inputs(model)
        self.states = np.zeros((streams, self.sizes.state_floats), np.float32)

    def __call__(self, features, stream_of_row=None, kernel="rows", dropped_barriers=()):
        """A stream of -1 gets no handle."""
        streams = np.array(stream_of_row or [0] * len(features))
        seals = np.where(streams < 0, 0, state_handle(0)[1])
        handles = np.stack([streams * self.states[0].nbytes, seals], 1)
        scratch = np.full(self.sizes.scratch_floats, np.nan, np.float32)  # it starts as anything
        result = np.zeros((len(features), self.sizes.phases), np.float32)
        arrays = [self.sizes.as_array(), self.weights, self.states, handles, features, result]
        arrays += [scratch] * self.blocks
        arrays = self.block(kernel, self.threads, arrays, self.blocks, dropped_barriers)
        self.states = arrays[2]
        return arrays[5]


def step_error(block, frames, threads=32, switches=None, **sizes):
    model = random_model(**{"stages": 2, "blocks": 2, "stride": 2} | sizes)
    features = synthetic_features(model, frames)
    found = Steps(block, model, threads=threads, switches=switches)(features)
    return np.abs(found - reference_probabilities(model, features)).max()


@both_sanitizers
@both_tunings
def test_the_step_matches_pytorch_past_every_ring(sanitized, checks, switches):
    block = sanitized("fused_step", checks, **switches)
    assert step_error(block, frames=40, switches=switches) < 1e-4


@both_sanitizers
def test_the_step_at_the_real_block_size_and_widths(sanitized, checks):
    sizes = {"first_width": 64, "width": 32, "state_size": 16, "expand": 1, "mlp_ratio": 1}
    threads = TUNINGS["fused_step"]["THREADS"]
    assert step_error(sanitized("fused_step", checks), 2, threads, blocks=1, **sizes) < 1e-4


def test_unrolled_reductions_match_pytorch(sanitized):
    block = sanitized("fused_step", BOUNDS, **EVERY_SWITCH)
    sizes = {"feature_size": 150, "first_width": 36, "stages": 1, "blocks": 1, "window": 70}
    assert step_error(block, frames=70, switches=EVERY_SWITCH, **sizes) < 1e-4


@both_sanitizers
@both_tunings
def test_rows_are_frames_of_the_streams_that_they_name(sanitized, checks, switches):
    model = random_model(stages=5, blocks=1)
    features, expected = mixed_rows(model)
    steps = Steps(sanitized("fused_step", checks, **switches), model, 3, switches=switches)
    found = [steps(features[rows], STREAM_OF_ROW[rows]) for rows in (slice(7), slice(7, None))]
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-4, rtol=0)


def test_states_in_a_tensor_are_stepped_as_those_behind_handles_are(sanitized):
    model = random_model(stages=1, blocks=1)
    by_handle, by_row = (Steps(sanitized("fused_step", BOUNDS), model, 2) for _ in range(2))
    for features in synthetic_features(model, 6).reshape(3, 2, -1):
        assert np.array_equal(by_row(features, [-1, -1], "states"), by_handle(features, [0, 1]))
    assert by_row.states.tobytes() == by_handle.states.tobytes()


@both_tunings
def test_a_state_tensor_of_arbitrary_values_stays_in_bounds(sanitized, switches):
    model = random_model(stages=2, blocks=1)
    steps = Steps(sanitized("fused_step", BOUNDS, **switches), model, 8, switches=switches)
    steps.states[:] = np.random.default_rng(0).uniform(-1, 1, steps.states.shape)
    steps.states[0] = np.nan
    assert steps(synthetic_features(model, 8), kernel="states").all()


@pytest.mark.parametrize(("switches", "barriers"), [({}, 22), (EVERY_SWITCH, 20)])
def test_every_barrier_is_needed(sanitized, switches, barriers):
    """Barriers 0 and 1 are those of the frame of NaN. Each other is dropped from both frames."""
    model = random_model(stages=1, blocks=1)
    features = synthetic_features(model, 3)
    features[0] = np.nan
    block = sanitized("fused_step", RACES, **switches)
    for barrier in range(1, barriers):
        with pytest.raises(RuntimeError, match="ThreadSanitizer: data race"):
            Steps(block, model)(features, dropped_barriers=[barrier, barrier + barriers - 1])


@both_sanitizers
def test_the_training_scan_and_its_gradients_match_autograd(sanitized, checks):
    def launch(tensors, backward):
        x, _, A, *_ = tensors
        arrays = [np.array([*x.shape, len(A)], np.int32), *(t.numpy() for t in tensors)]
        threads = TUNINGS["training"]["THREADS"]
        kernel = "backward" if backward else "forward"
        _, *arrays = sanitized("training", checks)(kernel, threads, arrays, blocks=4)
        for tensor, array in zip(tensors, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array))

    kernels = object.__new__(_GpuKernels)
    kernels._launch = launch
    operands, dy, y, gradients = training_scan_case(batch=2, length=7, channels=32, states=11)
    torch.testing.assert_close(kernels.forward(operands), y, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(kernels.backward(operands, dy), gradients, atol=1e-5, rtol=1e-5)


@both_sanitizers
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", SCAN_SHAPES)
def test_the_scan_matches_pytorch(sanitized, checks, shape, dtype):
    block = sanitized("selective_scan", checks)
    inputs, y, h = scan_case(*shape, dtype)
    inputs = [tensor.numpy() for tensor in inputs]
    outputs = [np.zeros_like(inputs[0]), np.zeros_like(inputs[-1])]
    scratch = np.full(2 * 16 * shape[3], np.nan, np.float32)
    arrays = [np.array(shape, np.int32), *inputs, *outputs, scratch]
    *_, found_y, found_h, _ = block(f"scan{8 * dtype.itemsize}", 32, arrays)
    np.testing.assert_allclose(found_y, y, atol=1e-4, rtol=torch.finfo(dtype).eps)
    np.testing.assert_allclose(found_h, h, atol=1e-4, rtol=0)


@both_sanitizers
@pytest.mark.parametrize("frame", [0, 4, 5, 59, 1234])
def test_the_state_moves_as_it_does_on_the_host(sanitized, checks, frame):
    block = sanitized("move_state", checks)
    moves, state, tensors = state_moves(frame)
    for kernel, table, on_host in (
        ("read", moves.reads, moves.read),
        ("write", moves.writes, moves.write),
    ):
        _, *found = block(kernel, 32, [table, state, tensors])
        on_host(state, tensors)
        assert [array.tobytes() for array in found] == [state.tobytes(), tensors.tobytes()]
    assert state.view(np.int32)[0] == frame + 1


def test_the_window_moves_keep_the_latest_frames_in_order(sanitized):
    bounds_checked = sanitized("move_state", BOUNDS)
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
    flags = ["-DSOURCE_library", "-Wl,--no-as-needed", build_library(tmp_path)]
    block = Block(tmp_path, compiler, flags, [emulator, "-L", "/usr/aarch64-linux-gnu"])
    assert step_error(block, threads=1, frames=100) < 1e-4
