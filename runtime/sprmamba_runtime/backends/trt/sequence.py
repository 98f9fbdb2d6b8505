"""The sequence engine: a model that looks at later frames, with the SelectiveScan plugin."""

from collections.abc import Callable

import numpy as np

from sprmamba_plugins.driver import DeviceBuffer, HostDeviceBuffer
from sprmamba_plugins.launch import MoveLauncher, state_handle
from sprmamba_plugins.state_moves import WindowMoves
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.backends.cuda.encoder import SharedStream
from sprmamba_runtime.backends.trt.engines import load_engine
from sprmamba_runtime.backends.trt.runners import Execution
from sprmamba_runtime.bundle import Bundle


class EngineSequence:
    """The engine's profile 0 is for live windows, and 1 for whole cases."""

    def __init__(self, bundle: Bundle, lane: SharedStream) -> None:
        self.engine, self.lane, self.sizes = load_engine(bundle, "scan"), lane, bundle.sizes

    def run(self, features: Floats) -> Floats:
        with self.lane.turn():
            source = self.lane.constant(np.ascontiguousarray(features))
            result = HostDeviceBuffer((len(features), self.sizes.phases))
            execution = Execution(self.engine, self.lane, profile=1)
            execution.bind(
                {"features": source.address, "probabilities": result.address}, len(features)
            )
            execution()
            return self.lane.fetch(result)

    def new_stream(self, context: int) -> Callable[[Floats], Floats]:
        with self.lane.turn():
            return _Window(self, context).step


class _Window:
    """The latest `context` frames, in a ring on the device."""

    def __init__(self, owner: EngineSequence, context: int) -> None:
        lane, sizes = owner.lane, owner.sizes
        self._lane, self._context, self._frame = lane, context, 0
        self._moves = moves = WindowMoves(context, sizes.feature_size)
        self._launch = MoveLauncher()
        self._tables = lane.constant(moves.reads), lane.constant(moves.writes)
        self._ring, self._tensors = lane.zeros(4 * moves.floats), lane.zeros(4 * moves.floats)
        self._handle = lane.constant(np.array(state_handle(self._ring.address), np.int64))
        self._vector, self._result = (
            HostDeviceBuffer((sizes.feature_size,)),
            HostDeviceBuffer((sizes.phases,)),
        )
        self._all_results = DeviceBuffer(context * self._result.size_bytes)
        # While the window fills, its frames are copied to an address that TensorRT accepts.
        self._partial = DeviceBuffer(context * self._vector.size_bytes)
        self._window = self._tensors.address + 4 * moves.window_offset
        self._filling, full = Execution(owner.engine, lane), Execution(owner.engine, lane)
        full.bind({"features": self._window, "probabilities": self._all_results.address}, context)
        self._replay = lane.capture(lambda: self._enqueue(full, context))
        lane.clear(self._ring)  # capturing took a step

    def step(self, vector: Floats) -> Floats:
        with self._lane.turn():
            self._vector.host[:] = vector
            frames = self._frame + 1
            if frames >= self._context:
                self._replay()
            else:
                addresses = {
                    "features": self._partial.address,
                    "probabilities": self._all_results.address,
                }
                self._filling.bind(addresses, frames)
                self._enqueue(self._filling, frames)
            self._frame = frames
            self._lane.wait()
            return np.array(self._result.host, np.float32)

    def _enqueue(self, run: Execution, frames: int) -> None:
        lane, moves, row, result = self._lane, self._moves, self._vector.size_bytes, self._result
        end = self._window + self._context * row
        lane.upload(self._vector)
        for write, (table, rows) in enumerate(
            zip(self._tables, (moves.reads, moves.writes), strict=True)
        ):
            if write:  # the read has laid out the earlier frames; this one follows them
                lane.copy(end - row, self._vector.address, row)
            arguments = self._handle.address, self._tensors.address, bool(write), lane.handle
            self._launch(table.address, len(rows), *arguments)
        if frames < self._context:
            lane.copy(self._partial.address, end - frames * row, frames * row)
        run()
        lane.copy(
            result.address,
            self._all_results.address + (frames - 1) * result.size_bytes,
            result.size_bytes,
        )
        lane.download(result)
