"""Joining an encoder and a causal model on a GPU. The state stays on the device."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol

import numpy as np

from sprmamba_plugins.driver import CudaError, CudaStream, DeviceBuffer, HostDeviceBuffer, gpu
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.launch import FusedStepLauncher, state_handle
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.backends.pipeline import Frames, Loader, Pipeline, SequenceModel
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import BackendUnavailableError, SprmError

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
        with self._stream.turn():
            self.frames.host[: len(frames)] = frames
            self.enqueue(len(frames))
            return self._stream.fetch(self.features, len(frames))

    def enqueue(self, rows: int) -> None:
        """From the first rows of `frames` on the host to those of `features` on the device."""
        self._stream.upload(self.frames, rows)
        self._bound(1 if rows == 1 else BATCH)()


class DeviceStep(Protocol):
    """A causal model on a GPU, tied to one CUDA stream. A CUDA graph can record it."""

    state_floats: int
    fused: bool  # whether it takes several rows, and passes over those that are not finite

    def bind(self, features: int, handles: int, probabilities: int, rows: int) -> Enqueue:
        """Each row's `state_handle` names the stream to advance. Zeros name none."""


class KernelStep:
    """The fused step, launched directly."""

    fused = True

    def __init__(self, bundle: Bundle, stream: CudaStream) -> None:
        self.state_floats = bundle.sizes.state_floats
        self._stream = stream
        self._launch = FusedStepLauncher(bundle.sizes)
        self._weights = stream.constant(bundle.packed_weights())

    def bind(self, features: int, handles: int, probabilities: int, rows: int) -> Enqueue:
        addresses = self._weights.address, handles, features, probabilities
        return partial(self._launch, *addresses, rows, self._stream.handle)


@dataclass(frozen=True, eq=False)
class _GpuStream:
    pipeline: "GpuPipeline"
    state: DeviceBuffer

    def __call__(self, features: Floats) -> Floats:
        return self.pipeline.step(self, features)


class GpuPipeline(Pipeline):
    """Make it with the GPU's context current. `encoder` and `model` must be tied to `stream`.

    All buffers are fixed, and the streams to advance are named in one of them. So the same CUDA
    graphs serve every stream, one call at a time.
    """

    encoder: GpuEncoder | None

    def __init__(
        self, bundle: Bundle, stream: SharedStream, encoder: GpuEncoder | None, model: DeviceStep
    ) -> None:
        super().__init__(bundle, encoder, batch=BATCH, on_gpu=True)
        self._stream = stream
        self._model = model
        self._handles = HostDeviceBuffer((BATCH, 2), np.int64)
        self._vector = HostDeviceBuffer((1, bundle.sizes.feature_size))
        self._probabilities = HostDeviceBuffer((BATCH, bundle.sizes.phases))
        self._bound = cache(model.bind)
        # Capturing really runs the work, but the handles name no stream yet.
        self._step_vector = stream.capture(self._enqueue_vector)
        self._step_frame: Enqueue = partial(self._enqueue_frames, 1)
        if encoder and encoder.capturable and model.fused:
            self._step_frame = stream.capture(self._step_frame)

    def new_stream(self, context: int = 0) -> _GpuStream:
        with self._stream.turn():
            return _GpuStream(self, self._stream.zeros(4 * self._model.state_floats))

    def step(self, stream: _GpuStream, features: Floats) -> Floats:
        with self._stream.turn():
            self._handles.host[0] = state_handle(stream.state.address)
            self._vector.host[0] = features
            self._step_vector()
            self._stream.wait()
            return np.array(self._probabilities.host[0])

    def _push_batch(self, streams: Sequence[_GpuStream], frames: Frames) -> tuple[Floats, Floats]:
        rows = len(frames)
        if not self._model.fused or len(set(streams)) < rows:
            return super()._push_batch(streams, frames)
        assert self.encoder is not None
        with self._stream.turn():
            self._handles.host[:rows] = [state_handle(own.state.address) for own in streams]
            self.encoder.frames.host[:rows] = frames
            if rows == 1:
                self._step_frame()
            else:
                self._enqueue_frames(rows)
            self._stream.wait()
            return self.encoder.features.host[:rows].copy(), self._probabilities.host[:rows].copy()

    def _enqueue_vector(self) -> None:
        self._stream.upload(self._vector)
        self._enqueue_step(self._vector, 1)

    def _enqueue_frames(self, rows: int) -> None:
        assert self.encoder is not None
        self.encoder.enqueue(rows)
        self._enqueue_step(self.encoder.features, rows)
        self._stream.download(self.encoder.features, rows)

    def _enqueue_step(self, features: DeviceBuffer, rows: int) -> None:
        self._stream.upload(self._handles, rows)
        self._bound(features.address, self._handles.address, self._probabilities.address, rows)()
        self._stream.download(self._probabilities, rows)


def on_gpu(
    encoder: Callable[[Bundle, CudaStream], DeviceEncoder],
    causal: Callable[[Bundle, CudaStream], DeviceStep],
    sequence: Callable[[Bundle, SharedStream], SequenceModel],
) -> Loader:
    def load(bundle: Bundle, backbone: bool) -> Pipeline:
        try:
            with gpu().current():
                stream = SharedStream()
                frames = GpuEncoder(bundle, stream, encoder(bundle, stream)) if backbone else None
                if bundle.causal:
                    return GpuPipeline(bundle, stream, frames, causal(bundle, stream))
                return Pipeline(bundle, frames, None, sequence(bundle, stream), BATCH, on_gpu=True)
        except (SprmError, KernelUnavailableError):
            raise
        except Exception as error:  # the GPU libraries' errors have no narrower common base
            raise BackendUnavailableError(f"{type(error).__name__}: {error}") from error

    return load
