"""The temporal step graph on ONNX Runtime. The state lives here; the graph sees a slice of it."""

from collections.abc import Callable

import numpy as np

from sprmamba_plugins.layout import aligned_zeros
from sprmamba_plugins.state_moves import StateMoves
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime.backends.cpu.session import open_session
from sprmamba_runtime.bundle import STEP_GRAPH, Bundle


class OnnxStep:
    def __init__(self, bundle: Bundle) -> None:
        self._sizes = bundle.sizes
        self._session = open_session(bundle.folder / STEP_GRAPH, threads=1)  # its nodes are tiny
        self._moves = StateMoves(
            bundle.sizes, {i.name: i.shape for i in self._session.get_inputs()}
        )

    def new_stream(self) -> Callable[[Floats], Floats]:
        moves, binding = self._moves, self._session.io_binding()
        state, tensors = aligned_zeros(moves.state_floats), aligned_zeros(moves.tensor_floats)
        features = aligned_zeros(self._sizes.feature_size)[None]
        result = aligned_zeros(self._sizes.phases)[None]
        binding.bind_input("features", "cpu", 0, np.float32, features.shape, features.ctypes.data)
        binding.bind_output("probabilities", "cpu", 0, np.float32, result.shape, result.ctypes.data)
        for name, offset in moves.offsets.items():
            bind = binding.bind_output if name.endswith(".new") else binding.bind_input
            dtype = np.int32 if name == "frame" else np.float32
            bind(name, "cpu", 0, dtype, moves.shapes[name], tensors[offset:].ctypes.data)

        def step(vector: Floats) -> Floats:
            features[0] = vector
            moves.read(state, tensors)
            self._session.run_with_iobinding(binding)
            moves.write(state, tensors)
            return np.array(result[0])

        return step
