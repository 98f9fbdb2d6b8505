"""The fused step's tunings on a GPU, at full size and with full rings, in ms a step.

"Cold" follows 256 MB of other traffic, as a step follows the backbone. "In a file" is one launch of
32 frames of one stream. Each tuning's probabilities are compared with PyTorch's.
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness import save
from sprmamba.model import Settings
from sprmamba_export.reference import reference_probabilities, synthetic_features
from sprmamba_plugins import nvrtc
from sprmamba_plugins.driver import CudaStream, HostDeviceBuffer, call, gpu
from sprmamba_plugins.launch import FusedStepLauncher, state_handle
from tests.models import kernel_inputs, random_model

ROWS = 32
SHORT = {"SHORT_CHAINS": 1}
MERGED = SHORT | {"MERGED_PHASES": 1}
TUNINGS = {  # changes to the default, whose switches kernels/tuning.h describes
    "default": {},
    "256 threads, plain": {
        "THREADS": 256,
        "VECTOR_FLOATS": 4,
        "PREFETCH": 0,
        "NATIVE_EXPONENTIAL": 0,
    },
    "short chains": SHORT,
    "merged phases": {"MERGED_PHASES": 1},
    "short, merged": MERGED,
    "short, merged, 256 threads": MERGED | {"THREADS": 256},
    "short, merged, one float a Vec": MERGED | {"VECTOR_FLOATS": 1},
    "four blocks": {"STAGE_BLOCKS": 4},
    "short, merged, four blocks": MERGED | {"STAGE_BLOCKS": 4},
}


class Bench:
    def __init__(self, model, repeats):
        self.sizes, weights = kernel_inputs(model)
        self.repeats = repeats
        features = synthetic_features(model, ROWS)
        self.expected = reference_probabilities(model, features)
        self.stream = stream = CudaStream()
        self.state = stream.zeros(4 * self.sizes.state_floats)
        self.traffic = stream.zeros(256 << 20)
        handles = np.array([state_handle(self.state.address)] * ROWS, np.int64)
        self.result = HostDeviceBuffer(self.expected.shape)
        self.buffers = [*map(stream.constant, (weights, handles, features)), self.result]

    def figures(self, tuning):
        launcher = FusedStepLauncher(self.sizes, tuning)

        def step(rows=1):
            launcher(*(buffer.address for buffer in self.buffers), rows, self.stream.handle)

        self.stream.clear(self.state)
        step(ROWS)
        self.stream.download(self.result)
        self.stream.wait()
        error = float(np.abs(self.result.host - self.expected).max())
        # The time depends on the frame's number, and not on what the rings hold.
        full = self.stream.constant(np.array([self.sizes.stride * self.sizes.history], np.int32))
        self.stream.copy(self.state.address, full.address, full.size_bytes)
        return {
            "back_to_back_ms": self.median_ms(step, before=step),
            "cold_ms": self.median_ms(step, before=lambda: self.stream.clear(self.traffic)),
            "in_a_file_ms": self.median_ms(lambda: step(ROWS), before=step) / ROWS,
            "largest_error": error,
        }

    def median_ms(self, work, before):
        """By the GPU's own clock. Everything is enqueued first, so it never waits for Python."""
        pairs = [(call("cuEventCreate", 0), call("cuEventCreate", 0)) for _ in range(self.repeats)]
        for start, end in pairs:
            before()
            call("cuEventRecord", start, self.stream.handle)
            work()
            call("cuEventRecord", end, self.stream.handle)
        self.stream.wait()
        return statistics.median(call("cuEventElapsedTime", *pair) for pair in pairs)


def measure(model, tunings, repeats):
    bench = Bench(model, repeats)

    def compile_tuning(tuning):
        nvrtc.cubin("fused_step", gpu().arch, bench.sizes, nvrtc.TUNINGS["fused_step"] | tuning)

    with ThreadPoolExecutor() as pool:  # it fills the cache that the launchers read
        list(pool.map(compile_tuning, tunings.values()))
    return {name: bench.figures(tuning) for name, tuning in tunings.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=64)
    repeats = parser.parse_args().repeats
    with gpu().current():
        results = measure(random_model(Settings()), TUNINGS, repeats)
    machine = {"gpu": gpu().name, "driver_cuda": gpu().cuda_version}
    save(f"gpu_step_{gpu().arch}", machine | results)
    if wrong := [name for name, own in results.items() if not own["largest_error"] < 1e-4]:
        raise SystemExit(f"These tunings differ from PyTorch by more than 1e-4: {wrong}")
