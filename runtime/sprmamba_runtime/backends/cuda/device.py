"""What a GPU back end provides, and the CUDA stream that all of it runs on."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from sprmamba_plugins.driver import CudaError, CudaStream, DeviceBuffer, gpu
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.launch import PackLauncher
from sprmamba_plugins.nvrtc import nvrtc_version
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.capture import Layout

BATCH = 32  # the most frames at once

Enqueue = Callable[[], None]


class DeviceEncoder(Protocol):
    """A library that runs the recipe and the backbone on one CUDA stream, on device addresses."""

    def bind(self, frames: int, features: int, rows: int) -> Enqueue:
        """The backbone, for so many frames. For one frame, `capture` can record it."""

    def bind_recipe(self, layout: Layout, addresses: Mapping[str, int]) -> Enqueue:
        """The recipe's graph, with an address for each of its tensors.

        It may take minutes, so it is called without a turn on the stream and must not use it.
        """

    def capture(self, work: Enqueue) -> Enqueue:
        """`work` as one CUDA graph, if the library allows that. It may run `work`, to its end."""


class DeviceStep(Protocol):
    """A causal model on a GPU, tied to one CUDA stream. A CUDA graph can record it."""

    state_floats: int
    fused: bool  # whether it takes several rows, and passes over those that are not finite

    def bind(self, features: int, handles: int, probabilities: int, rows: int) -> Enqueue:
        """Each row's `state_handle` names the stream to advance. Zeros name none."""


class SharedStream(CudaStream):
    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The stream and the GPU's context for one caller. All its work is done by the end."""
        try:
            with self._lock, gpu().current():
                try:
                    yield
                finally:  # even after Ctrl-C: the next call refills buffers that are being read
                    self.wait()
        except CudaError as error:
            raise SprmError(f"the GPU failed: {error}") from error


def run_a_kernel() -> None:
    """Compile, load and run the smallest kernel. An NVRTC that imports may not suit the driver."""
    with gpu().current():
        stream = CudaStream()
        source = stream.constant(np.array([1, 2, 3, 4], np.uint8))
        packed = DeviceBuffer(2)
        try:
            PackLauncher()(source.address, (1, 2), (4, 2), packed.address, stream.handle)
            found = stream.receive(packed.address, (2,))
            if found.tolist() != [1, 3]:
                raise CudaError("it gave a wrong result")
        except CudaError as error:
            major = gpu().cuda_version.partition(".")[0]
            raise KernelUnavailableError(
                f"a kernel from NVRTC {nvrtc_version()} does not run on this driver, which is for "
                f"CUDA {gpu().cuda_version} ({error}); update the driver, or "
                f"`pip install 'cuda-bindings[all]=={major}.*'`"
            ) from error
