"""Running the engines on fixed device buffers."""

from collections.abc import Mapping
from typing import Any

from sprmamba_plugins.driver import CudaError, Queue
from sprmamba_plugins.launch import MoveLauncher
from sprmamba_plugins.state_moves import StateMoves
from sprmamba_runtime.backends.protocols import Enqueue
from sprmamba_runtime.backends.trt.engines import load_engine
from sprmamba_runtime.bundle import Bundle


def _input_shapes(engine: Any) -> dict[str, tuple[int, ...]]:
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    inputs = (name for name in names if engine.get_tensor_mode(name).name == "INPUT")
    return {name: tuple(engine.get_tensor_shape(name)) for name in inputs}


def _bind(
    engine: Any, queue: Queue, addresses: Mapping[str, int], batch: int = 1, profile: int = 0
) -> Enqueue:
    """Each binding has an execution context to itself, as a CUDA graph requires."""

    def require(succeeded: object, what: str) -> None:
        if not succeeded:
            raise CudaError(f"TensorRT could not {what}")

    context = engine.create_execution_context()
    require(context, "make an execution context")
    if profile:
        require(context.set_optimization_profile_async(profile, queue.handle), "select a profile")
    for name, shape in _input_shapes(engine).items():
        if shape[0] < 0:
            require(context.set_input_shape(name, (batch, *shape[1:])), f"set the shape of {name}")
    for name, address in addresses.items():
        require(context.set_tensor_address(name, address), f"bind {name}")
    return lambda: require(context.execute_async_v3(queue.handle), "run an engine")


class EngineEncoder:
    capturable = True

    def __init__(self, bundle: Bundle, queue: Queue) -> None:
        self._engine, self._queue = load_engine(bundle, "backbone"), queue

    def bind(self, frames: int, features: int, batch: int) -> Enqueue:
        addresses = {"frames": frames, "features": features}
        return _bind(self._engine, self._queue, addresses, batch, profile=int(batch > 1))


class FusedEngine:
    """The temporal model as one FusedStep node."""

    def __init__(self, bundle: Bundle, queue: Queue) -> None:
        self._engine, self._queue = load_engine(bundle, "fused"), queue
        self.state_floats = bundle.sizes.state_floats

    def bind(self, features: int, handle: int, probabilities: int) -> Enqueue:
        addresses = {"features": features, "handles": handle, "probabilities": probabilities}
        return _bind(self._engine, self._queue, addresses)


class StepGraphEngine:
    """The step graph with the SelectiveScan plugin, between two kernels that move its state."""

    def __init__(self, bundle: Bundle, queue: Queue) -> None:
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
        run = _bind(self._engine, self._queue, addresses)

        def enqueue() -> None:
            self._launch(self._reads.address, len(moves.reads), handle, tensors, False, stream)
            run()
            self._launch(self._writes.address, len(moves.writes), handle, tensors, True, stream)

        return enqueue
