"""Joining an encoder and a causal model on a GPU. The state stays on the device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from sprmamba_plugins.driver import CudaStream, DeviceBuffer, HostDeviceBuffer, gpu
from sprmamba_plugins.host_build import KernelUnavailableError
from sprmamba_plugins.launch import FusedStepLauncher, state_handle
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.backends.cuda.device import (
    BATCH,
    DeviceEncoder,
    DeviceStep,
    Enqueue,
    SharedStream,
)
from sprmamba_runtime.backends.cuda.encoder import DeviceRecipe, FrameForGpu, GpuEncoder
from sprmamba_runtime.backends.pipeline import Frames, Loader, Pipeline, SequenceModel
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import BackendUnavailableError, SprmError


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
        self.defer = encoder.defer if encoder else None
        self._stream = stream
        self._model = model
        self._handles = HostDeviceBuffer((BATCH, 2), np.int64)
        self._vector = HostDeviceBuffer((1, bundle.sizes.feature_size))
        self._probabilities = HostDeviceBuffer((BATCH, bundle.sizes.phases))
        self._bound = cache(model.bind)
        # Capturing really runs the work, but the handles name no stream yet.
        self._step_vector = stream.capture(self._enqueue_vector)
        self._live_graph = cache(self._capture_live)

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
        if not self._model.fused:
            return super()._push_batch(streams, frames)
        assert self.encoder is not None
        rows = len(frames)
        with self._stream.turn():
            work = self._load(frames)
            self._handles.host[:rows] = [state_handle(own.state.address) for own in streams]
            work()
            self._stream.wait()
            return self.encoder.features.host[:rows].copy(), self._probabilities.host[:rows].copy()

    def _load(self, frames: Frames) -> Enqueue:
        """Enqueue the frames' copies. Returns the rest, which for one frame is one replay."""
        assert self.encoder is not None
        first = frames[0]
        if len(frames) == 1 and isinstance(first, FrameForGpu):
            first.recipe.load(first.frame)
            return self._live_graph(first.recipe)
        self.encoder.load(frames)
        if len(frames) == 1:
            return self._live_graph(None)
        return partial(self._enqueue_frames, len(frames))

    def _capture_live(self, recipe: DeviceRecipe | None) -> Enqueue:
        encoder = self.encoder
        assert encoder is not None

        def work() -> None:
            if recipe:
                recipe.enqueue()
                encoder.take_picture(recipe, 0)
            self._enqueue_frames(1)

        self._handles.host[:] = 0  # capturing really runs the work, which must advance no stream
        return encoder.capture(work)

    def _enqueue_vector(self) -> None:
        self._stream.upload(self._vector)
        self._enqueue_step(self._vector, 1)

    def _enqueue_frames(self, rows: int) -> None:
        assert self.encoder is not None
        self.encoder.enqueue_backbone(rows)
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
                defer = frames.defer if frames else None
                model = sequence(bundle, stream)
                return Pipeline(bundle, frames, None, model, BATCH, on_gpu=True, defer=defer)
        except (SprmError, KernelUnavailableError):
            raise
        except Exception as error:  # the GPU libraries' errors have no narrower common base
            raise BackendUnavailableError(f"{type(error).__name__}: {error}") from error

    return load
