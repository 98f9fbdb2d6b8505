"""A CUDA stream that callers take turns on, and an encoder that runs on it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from sprmamba_plugins.driver import CudaError, CudaStream, HostDeviceBuffer, gpu
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.backends.protocols import DeviceEncoder, Enqueue
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError

BATCH = 32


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

    def fetch(self, buffer: HostDeviceBuffer) -> Floats:
        self.download(buffer)
        self.wait()
        return np.array(buffer.host, np.float32)


class GpuEncoder:
    """A device encoder with pinned buffers for a batch of frames and their features."""

    def __init__(self, bundle: Bundle, lane: SharedStream, encoder: DeviceEncoder) -> None:
        side = bundle.card.recipe.size
        self._lane, self.device = lane, encoder
        self.frames = HostDeviceBuffer((BATCH, side, side, 3), np.uint8)
        self.features = HostDeviceBuffer((BATCH, bundle.sizes.feature_size))
        lane.upload(self.frames)
        self._encode_batch = encoder.bind(self.frames.address, self.features.address, BATCH)

    @cached_property
    def _encode_one(self) -> Enqueue:
        return self.device.bind(self.frames.address, self.features.address, 1)

    def encode(self, frames: Pixels) -> Floats:
        with self._lane.turn():
            parts = [self._lane.fetch(self.features)[:count] for count in self.batches(frames)]
        return np.concatenate(parts)

    def batches(self, frames: Pixels) -> Iterator[int]:
        """Enqueue each batch's encoding and yield its length. The caller waits before the next."""
        for start in range(0, len(frames), BATCH):
            part = frames[start : start + BATCH]
            self.frames.host[: len(part)] = part
            self._lane.upload(self.frames, rows=len(part))
            (self._encode_one if len(part) == 1 else self._encode_batch)()
            yield len(part)
