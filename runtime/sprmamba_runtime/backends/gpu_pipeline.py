"""Joining an encoder and a temporal model on a GPU. Features and state stay on the device."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sprmamba_plugins.driver import CudaError, Memory, Mirror, Queue, gpu
from sprmamba_plugins.launch import state_handle
from sprmamba_runtime.arrays import Floats, Pixels
from sprmamba_runtime.backends.protocols import DeviceEncoder, DeviceTemporal
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError

BATCH = 32


class GpuPipeline:
    """Make it with the GPU's context current. `encoder` and `temporal` must be tied to `queue`.

    All buffers are fixed, and the stream to advance is named in one of them. So the same CUDA
    graphs serve every stream, one call at a time.
    """

    on_gpu = True

    def __init__(
        self,
        bundle: Bundle,
        queue: Queue,
        encoder: DeviceEncoder | None,
        temporal: DeviceTemporal,
        batch: int = BATCH,
    ) -> None:
        self.batch, self._queue, self._lock = batch, queue, threading.Lock()
        self._encoder, self._temporal = encoder, temporal
        sizes = bundle.sizes
        handle = self._handle = Mirror((2,), np.int64)
        vector = self._vector = Mirror((sizes.feature_size,))
        result = self._result = Mirror((sizes.phases,))

        # Warming up and capturing really step, so they get a state that no case will see.
        spare = queue.zeros(4 * temporal.state_floats)
        handle.host[:] = state_handle(spare.address)
        queue.upload(handle)
        queue.upload(vector)
        self._advance = queue.capture(temporal.bind(vector.address, handle.address, result.address))
        if encoder is None:
            return

        side = bundle.card.recipe.size
        frames = self._frames = Mirror((batch, side, side, 3), np.uint8)
        self._features = Mirror((batch, sizes.feature_size))
        self._results = Mirror((batch, sizes.phases))
        queue.upload(frames)
        self._encode_batch = encoder.bind(frames.address, self._features.address, batch)
        encode_one = encoder.bind(frames.address, vector.address, 1)
        # A graph needs a binding of its own, and cannot record the replay of another graph.
        advance = self._advance
        if encoder.capturable:
            advance = temporal.bind(vector.address, handle.address, result.address)

        def live() -> None:
            queue.upload(handle)
            queue.upload(frames, rows=1)
            encode_one()
            advance()
            queue.download(result)

        self._live = queue.capture(live) if encoder.capturable else live

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self._lock, gpu().current():
                try:
                    yield
                finally:  # even after Ctrl-C: the next call refills buffers that are being read
                    self._queue.wait()
        except CudaError as error:
            raise SprmError(f"the GPU failed: {error}") from error

    def new_case(self) -> "_GpuCase":
        with self._turn():
            return _GpuCase(self, self._queue.zeros(4 * self._temporal.state_floats))

    def encode(self, frames: Pixels) -> Floats:
        parts = []
        with self._turn():
            for count in self._encoded_batches(frames):
                parts.append(self._fetch(self._features)[:count])
        return np.concatenate(parts)

    def step(self, state: Memory, features: Floats) -> Floats:
        with self._turn():
            self._select(state)
            self._vector.host[:] = features
            self._queue.upload(self._vector)
            self._advance()
            return _finite(self._fetch(self._result))

    def step_frames(self, state: Memory, frames: Pixels) -> Floats:
        queue, vector, result = self._queue, self._vector, self._result
        with self._turn():
            if len(frames) == 1:
                self._handle.host[:] = state_handle(state.address)
                self._frames.host[0] = frames[0]
                self._live()
                queue.wait()
                return _finite(result.host[None].copy())
            self._select(state)
            parts = []
            for count in self._encoded_batches(frames):
                for i in range(count):
                    queue.copy(
                        vector.address,
                        self._features.address + i * vector.size_bytes,
                        vector.size_bytes,
                    )
                    self._advance()
                    queue.copy(
                        self._results.address + i * result.size_bytes,
                        result.address,
                        result.size_bytes,
                    )
                parts.append(self._fetch(self._results)[:count])
            return _finite(np.concatenate(parts))

    def _select(self, state: Memory) -> None:
        self._handle.host[:] = state_handle(state.address)
        self._queue.upload(self._handle)

    def _encoded_batches(self, frames: Pixels) -> Iterator[int]:
        """Enqueue each batch's encoding and yield its length. The caller waits before the next."""
        for start in range(0, len(frames), self.batch):
            part = frames[start : start + self.batch]
            self._frames.host[: len(part)] = part
            self._queue.upload(self._frames, rows=len(part))
            self._encode_batch()
            yield len(part)

    def _fetch(self, mirror: Mirror) -> Floats:
        self._queue.download(mirror)
        self._queue.wait()
        return np.array(mirror.host, np.float32)


def _finite(probabilities: Floats) -> Floats:
    if not np.isfinite(probabilities).all():
        raise SprmError("the GPU computed NaN; if the bundle is fp16, build it as fp32")
    return probabilities


class _GpuCase:
    def __init__(self, pipeline: GpuPipeline, state: Memory) -> None:
        self._pipeline, self._state = pipeline, state

    def step(self, features: Floats) -> Floats:
        return self._pipeline.step(self._state, features)

    def step_frames(self, frames: Pixels) -> Floats:
        return self._pipeline.step_frames(self._state, frames)
