"""Running the engines on fixed device buffers."""

from collections.abc import Mapping
from typing import Any

from sprmamba_plugins.driver import CudaError, CudaStream
from sprmamba_plugins.launch import MoveLauncher
from sprmamba_plugins.state_moves import StateMoves
from sprmamba_runtime.backends.protocols import Enqueue
from sprmamba_runtime.backends.trt.builder import import_tensorrt
from sprmamba_runtime.backends.trt.engines import load_engine
from sprmamba_runtime.bundle import Bundle


def _input_shapes(engine: Any) -> dict[str, tuple[int, ...]]:
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    inputs = (name for name in names if engine.get_tensor_mode(name).name == "INPUT")
    return {name: tuple(engine.get_tensor_shape(name)) for name in inputs}


def _require(succeeded: object, what: str) -> None:
    if not succeeded:
        raise CudaError(f"TensorRT could not {what}")


class Execution:
    """An execution context. A CUDA graph needs one to itself, never bound again."""

    def __init__(self, engine: Any, queue: CudaStream, profile: int = 0) -> None:
        trt = import_tensorrt()
        # By default it would take the memory of the engine's largest profile.
        context = engine.create_execution_context(
            trt.ExecutionContextAllocationStrategy.ON_PROFILE_CHANGE
        )
        _require(context, "make an execution context")
        _require(context.set_optimization_profile_async(profile, queue.handle), "select a profile")
        self._context, self._queue, self._shapes = context, queue, _input_shapes(engine)

    def bind(self, addresses: Mapping[str, int], rows: int = 1) -> "Execution":
        """`rows` is the size of a first axis that the engine leaves open."""
        context = self._context
        for name, shape in self._shapes.items():
            if shape[0] < 0:
                _require(context.set_input_shape(name, (rows, *shape[1:])), f"shape {name}")
        for name, address in addresses.items():
            _require(context.set_tensor_address(name, address), f"bind {name}")
        return self

    def __call__(self) -> None:
        context = self._context
        _require(context.execute_async_v3(self._queue.handle), "run an engine")


class EngineEncoder:
    capturable = True

    def __init__(self, bundle: Bundle, queue: CudaStream) -> None:
        self._engine, self._queue = load_engine(bundle, "backbone"), queue

    def bind(self, frames: int, features: int, batch: int) -> Enqueue:
        addresses = {"frames": frames, "features": features}
        return Execution(self._engine, self._queue, int(batch > 1)).bind(addresses, batch)


class FusedEngine:
    """The temporal model as one FusedStep node."""

    skips_nan = True

    def __init__(self, bundle: Bundle, queue: CudaStream) -> None:
        self._engine, self._queue = load_engine(bundle, "fused"), queue
        self.state_floats = bundle.sizes.state_floats

    def bind(self, features: int, handle: int, probabilities: int) -> Enqueue:
        addresses = {"features": features, "handles": handle, "probabilities": probabilities}
        return Execution(self._engine, self._queue).bind(addresses)


class StepGraphEngine:
    """The step graph with the SelectiveScan plugin, between two kernels that move its state."""

    skips_nan = False

    def __init__(self, bundle: Bundle, queue: CudaStream) -> None:
        self._engine, self._queue = load_engine(bundle, "scan"), queue
        self._moves = moves = StateMoves(bundle.sizes, _input_shapes(self._engine))
        self.state_floats = moves.state_floats
        self._launch = MoveLauncher()
        self._reads, self._writes = queue.constant(moves.reads), queue.constant(moves.writes)
        self._tensors = queue.zeros(4 * moves.tensor_floats)

    def bind(self, features: int, handle: int, probabilities: int) -> Enqueue:
        moves, tensors, stream = self._moves, self._tensors.address, self._queue.handle
        addresses = {name: tensors + 4 * offset for name, offset in moves.offsets.items()}
        addresses |= {"features": features, "probabilities": probabilities}
        run = Execution(self._engine, self._queue).bind(addresses)

        def enqueue() -> None:
            self._launch(self._reads.address, len(moves.reads), handle, tensors, False, stream)
            run()
            self._launch(self._writes.address, len(moves.writes), handle, tensors, True, stream)

        return enqueue
