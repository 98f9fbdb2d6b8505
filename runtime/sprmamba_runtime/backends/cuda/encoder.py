"""A CUDA stream that callers take turns on, and an encoder that runs on it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Protocol

import numpy as np

from sprmamba_plugins.driver import CudaError, CudaStream, HostDeviceBuffer, gpu
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.backends.pipeline import Frames
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError

BATCH = 32

Enqueue = Callable[[], None]


class DeviceEncoder(Protocol):
    """A backbone on a GPU, tied to one CUDA stream. Its arguments are device addresses."""

    capturable: bool  # whether a CUDA graph can record it

    def bind(self, frames: int, features: int, batch: int) -> Enqueue: ...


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


class GpuEncoder:
    """A device encoder with pinned buffers for a batch of frames and their features."""

    def __init__(self, bundle: Bundle, stream: SharedStream, backbone: DeviceEncoder) -> None:
        side = bundle.card.recipe.size
        self._stream = stream
        self.capturable = backbone.capturable
        self.frames = HostDeviceBuffer((BATCH, side, side, 3), np.uint8)
        self.features = HostDeviceBuffer((BATCH, bundle.sizes.feature_size))
        stream.upload(self.frames)
        self._bound = cache(partial(backbone.bind, self.frames.address, self.features.address))

    def encode(self, frames: Frames) -> Floats:
        parts = []
        with self._stream.turn():
            for start in range(0, len(frames), BATCH):
                rows = min(BATCH, len(frames) - start)
                self.frames.host[:rows] = frames[start : start + rows]
                self.enqueue(rows)
                parts.append(self._stream.fetch(self.features, rows))
        return np.concatenate(parts)

    def enqueue(self, rows: int) -> None:
        """From the first rows of `frames` on the host to those of `features` on the device."""
        self._stream.upload(self.frames, rows)
        self._bound(1 if rows == 1 else BATCH)()
