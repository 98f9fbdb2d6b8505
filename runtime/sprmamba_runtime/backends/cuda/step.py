"""The fused step, launched directly."""

from functools import partial

from sprmamba_plugins.driver import CudaStream
from sprmamba_plugins.launch import FusedStepLauncher
from sprmamba_runtime.backends.protocols import Enqueue
from sprmamba_runtime.bundle import Bundle


class CudaStep:
    skips_nan = True

    def __init__(self, bundle: Bundle, queue: CudaStream) -> None:
        self.state_floats = bundle.sizes.state_floats
        self._queue, self._launch = queue, FusedStepLauncher(bundle.sizes)
        self._weights = queue.constant(bundle.packed_weights())

    def bind(self, features: int, handle: int, probabilities: int) -> Enqueue:
        addresses = self._weights.address, handle, features, probabilities
        return partial(self._launch, *addresses, 1, self._queue.handle)
