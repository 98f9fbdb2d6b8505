"""Running the engines on fixed device buffers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sprmamba_plugins.driver import CudaError, CudaStream, DeviceBuffer, HostDeviceBuffer
from sprmamba_plugins.launch import MoveLauncher
from sprmamba_plugins.state_moves import StateMoves
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.backends.cuda.device import Enqueue, SharedStream
from sprmamba_runtime.backends.pipeline import Step
from sprmamba_runtime.backends.trt.builder import import_tensorrt, load_engine
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.video.capture import Layout


def _input_shapes(engine: Any) -> dict[str, tuple[int, ...]]:
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    inputs = (name for name in names if engine.get_tensor_mode(name).name == "INPUT")
    return {name: tuple(engine.get_tensor_shape(name)) for name in inputs}


def _require(succeeded: object, what: str) -> None:
    if not succeeded:
        raise CudaError(f"TensorRT could not {what}")


class Execution:
    """An execution context. A CUDA graph needs one to itself, never bound again."""

    def __init__(self, engine: Any, stream: CudaStream, profile: int = 0) -> None:
        # By default it would take the memory of the largest shapes of the largest profile.
        strategy = import_tensorrt().ExecutionContextAllocationStrategy.USER_MANAGED
        context = engine.create_execution_context(strategy)
        _require(context, "make an execution context")
        if profile:
            selected = context.set_optimization_profile_async(profile, stream.handle)
            _require(selected, "select a profile")
        self._engine = engine
        self._context = context
        self._stream = stream
        self._shapes = _input_shapes(engine)
        self._memory = DeviceBuffer(1)

    def bind(self, addresses: Mapping[str, int], rows: int = 1) -> "Execution":
        """`rows` is the size of a first axis that the engine leaves open."""
        context = self._context
        for name, shape in self._shapes.items():
            if shape[0] < 0:
                _require(context.set_input_shape(name, (rows, *shape[1:])), f"shape {name}")
        for name, address in addresses.items():
            _require(context.set_tensor_address(name, address), f"bind {name}")
        needed = context.update_device_memory_size_for_shapes()
        if not needed:  # which may mean that it cannot tell
            needed = self._engine.device_memory_size_v2
        if needed > self._memory.size_bytes:
            self._memory = DeviceBuffer(needed)
        context.set_device_memory(self._memory.address, self._memory.size_bytes)
        return self

    def __call__(self) -> None:
        _require(self._context.execute_async_v3(self._stream.handle), "run an engine")


class EngineEncoder:
    def __init__(self, bundle: Bundle, stream: CudaStream) -> None:
        self._bundle = bundle
        self._engine = load_engine(bundle, "backbone")
        self._stream = stream
        self._batches = Execution(self._engine, stream, profile=1)

    def bind(self, frames: int, features: int, rows: int) -> Enqueue:
        addresses = {"frames": frames, "features": features}
        if rows == 1:
            return Execution(self._engine, self._stream).bind(addresses)
        return lambda: self._batches.bind(addresses, rows)()

    def bind_recipe(self, layout: Layout, addresses: Mapping[str, int]) -> Enqueue:
        return Execution(load_engine(self._bundle, layout), self._stream).bind(addresses)

    def capture(self, work: Enqueue) -> Enqueue:
        return self._stream.capture(work)


class FusedEngine:
    """The temporal model as one FusedStep node."""

    fused = True

    def __init__(self, bundle: Bundle, stream: CudaStream) -> None:
        self._engine = load_engine(bundle, "fused")
        self._stream = stream
        self.state_floats = bundle.sizes.state_floats

    def bind(self, features: int, handles: int, probabilities: int, rows: int) -> Enqueue:
        addresses = {"features": features, "handles": handles, "probabilities": probabilities}
        return Execution(self._engine, self._stream).bind(addresses, rows)


class StepGraphEngine:
    """The step graph with the SelectiveScan plugin, between two kernels that move its state."""

    fused = False

    def __init__(self, bundle: Bundle, stream: CudaStream) -> None:
        self._engine = load_engine(bundle, "scan")
        self._stream = stream
        self._moves = moves = StateMoves(bundle.sizes, _input_shapes(self._engine))
        self.state_floats = moves.state_floats
        self._launch = MoveLauncher()
        self._reads = stream.constant(moves.reads)
        self._writes = stream.constant(moves.writes)
        self._tensors = stream.zeros(4 * moves.tensor_floats)

    def bind(self, features: int, handles: int, probabilities: int, rows: int) -> Enqueue:
        moves = self._moves
        tensors = self._tensors.address
        stream = self._stream.handle
        addresses = {name: tensors + 4 * offset for name, offset in moves.offsets.items()}
        addresses |= {"features": features, "probabilities": probabilities}
        run = Execution(self._engine, self._stream).bind(addresses)

        def enqueue() -> None:
            self._launch(self._reads.address, len(moves.reads), handles, tensors, False, stream)
            run()
            self._launch(self._writes.address, len(moves.writes), handles, tensors, True, stream)

        return enqueue


class EngineSequence:
    """The engine's profile 0 is for live windows and cases of their length, and 1 for others."""

    def __init__(self, bundle: Bundle, stream: SharedStream) -> None:
        self.engine = load_engine(bundle, "scan")
        self.stream = stream
        self.sizes = bundle.sizes
        self._longest_window = bundle.longest_context

    def run(self, features: Floats) -> Floats:
        with self.stream.turn():
            source = self.stream.constant(np.ascontiguousarray(features))
            result = HostDeviceBuffer((len(features), self.sizes.phases))
            addresses = {"features": source.address, "probabilities": result.address}
            profile = int(len(features) > self._longest_window)
            execution = Execution(self.engine, self.stream, profile)
            execution.bind(addresses, len(features))()
            return self.stream.fetch(result)

    def new_stream(self, context: int) -> Step:
        with self.stream.turn():
            return _Window(self, context).step


class _Window:
    """The latest `context` frames, in a ring on the device."""

    def __init__(self, owner: EngineSequence, context: int) -> None:
        self._stream = owner.stream
        self._context = context
        self._steps = 0
        self._vector = HostDeviceBuffer((owner.sizes.feature_size,))
        # Each frame is stored twice, so that the latest ones always lie side by side. They are
        # copied from there to an address that is fixed, and aligned as TensorRT needs.
        self._ring = DeviceBuffer(2 * context * self._vector.size_bytes)
        self._window = owner.stream.zeros(context * self._vector.size_bytes)
        self._results = HostDeviceBuffer((context, owner.sizes.phases))
        self._tensors = {"features": self._window.address, "probabilities": self._results.address}
        # Bound first to the full window, so that its memory need not grow at every step.
        self._filling = Execution(owner.engine, owner.stream).bind(self._tensors, context)
        full = Execution(owner.engine, owner.stream).bind(self._tensors, context)
        self._replay = owner.stream.capture(full)

    def step(self, vector: Floats) -> Floats:
        row_bytes = self._vector.size_bytes
        first = self._ring.address + self._steps % self._context * row_bytes
        second = first + self._context * row_bytes
        frames = min(self._steps + 1, self._context)
        with self._stream.turn():
            self._vector.host[:] = vector
            self._stream.upload(self._vector)
            for place in (first, second):
                self._stream.copy(place, self._vector.address, row_bytes)
            oldest = second - (frames - 1) * row_bytes
            self._stream.copy(self._window.address, oldest, frames * row_bytes)
            if frames == self._context:
                self._replay()
            else:
                self._filling.bind(self._tensors, frames)()
            self._steps += 1
            return np.array(self._stream.fetch(self._results, frames)[-1])
