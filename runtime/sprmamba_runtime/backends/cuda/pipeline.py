"""Joining an encoder and a causal model on a GPU. Features and state stay on the device."""

import numpy as np

from sprmamba_plugins.driver import DeviceBuffer, HostDeviceBuffer
from sprmamba_plugins.launch import state_handle
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.backends.cuda.encoder import BATCH, GpuEncoder, SharedStream
from sprmamba_runtime.backends.protocols import DeviceTemporal
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.bundle.features import checked
from sprmamba_runtime.errors import SprmError


class GpuPipeline:
    """Make it with the GPU's context current. `encoder` and `temporal` must be tied to `lane`.

    All buffers are fixed, and the stream to advance is named in one of them. So the same CUDA
    graphs serve every stream, one call at a time.
    """

    batch, on_gpu, sequence = BATCH, True, None

    def __init__(
        self,
        bundle: Bundle,
        lane: SharedStream,
        encoder: GpuEncoder | None,
        temporal: DeviceTemporal,
    ) -> None:
        self._lane, self._encoder, self._temporal = lane, encoder, temporal
        handle = self._handle = HostDeviceBuffer((2,), np.int64)
        vector = self._vector = HostDeviceBuffer((bundle.sizes.feature_size,))
        result = self._result = HostDeviceBuffer((bundle.sizes.phases,))
        self._results = HostDeviceBuffer((BATCH, bundle.sizes.phases))

        # Warming up and capturing really step, so they get a state that no case will see.
        spare = lane.zeros(4 * temporal.state_floats)
        self._select(spare)
        lane.upload(vector)
        self._advance = lane.capture(temporal.bind(vector.address, handle.address, result.address))
        if encoder is None:
            return

        frames, capturable = encoder.frames, encoder.device.capturable
        encode = encoder.device.bind(frames.address, vector.address, 1)
        # A graph needs a binding of its own, and cannot record the replay of another graph.
        advance = (
            temporal.bind(vector.address, handle.address, result.address)
            if capturable
            else self._advance
        )

        def live() -> None:
            lane.upload(handle)
            lane.upload(frames, rows=1)
            encode()
            advance()
            lane.download(result)

        self._live = lane.capture(live) if capturable else live

    def new_case(self, context: int = 0) -> "_GpuCase":
        with self._lane.turn():
            return _GpuCase(self, self._lane.zeros(4 * self._temporal.state_floats))

    def encode(self, frames: Pixels) -> Floats:
        assert self._encoder is not None
        return self._encoder.encode(frames)

    def step(self, state: DeviceBuffer, features: Floats) -> Floats:
        with self._lane.turn():
            self._select(state)
            self._vector.host[:] = features
            self._lane.upload(self._vector)
            self._advance()
            return _finite(self._lane.fetch(self._result))

    def step_frames(self, state: DeviceBuffer, frames: Pixels) -> Floats:
        lane, encoder, vector, result = self._lane, self._encoder, self._vector, self._result
        assert encoder is not None
        if not self._temporal.skips_nan:
            return np.stack([self.step(state, checked(f, len(f))) for f in self.encode(frames)])
        with lane.turn():
            if len(frames) == 1:
                self._handle.host[:] = state_handle(state.address)
                encoder.frames.host[0] = frames[0]
                self._live()
                lane.wait()
                return _finite(result.host[None].copy())
            self._select(state)
            parts = []
            for count in encoder.batches(frames):
                for i in range(count):
                    lane.copy(vector.address, encoder.features.row(i), vector.size_bytes)
                    self._advance()
                    lane.copy(self._results.row(i), result.address, result.size_bytes)
                parts.append(lane.fetch(self._results)[:count])
            return _finite(np.concatenate(parts))

    def _select(self, state: DeviceBuffer) -> None:
        self._handle.host[:] = state_handle(state.address)
        self._lane.upload(self._handle)


def _finite(probabilities: Floats) -> Floats:
    if not np.isfinite(probabilities).all():
        raise SprmError("the GPU computed NaN; if the bundle is fp16, build it as fp32")
    return probabilities


class _GpuCase:
    def __init__(self, pipeline: GpuPipeline, state: DeviceBuffer) -> None:
        self._pipeline, self._state = pipeline, state

    def step(self, features: Floats) -> Floats:
        return self._pipeline.step(self._state, features)

    def step_frames(self, frames: Pixels) -> Floats:
        return self._pipeline.step_frames(self._state, frames)
