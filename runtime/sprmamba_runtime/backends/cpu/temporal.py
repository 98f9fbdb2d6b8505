"""The temporal graphs on ONNX Runtime."""

from typing import Any

import numpy as np

from sprmamba_plugins.host import library_path
from sprmamba_plugins.layout import aligned_zeros
from sprmamba_plugins.state_moves import StateMoves
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime.backends.cpu.session import open_large_graph, open_session
from sprmamba_runtime.backends.graph_bytes import without_functions
from sprmamba_runtime.backends.pipeline import Step
from sprmamba_runtime.bundle import SEQUENCE_GRAPH, STEP_GRAPH, Bundle


class OnnxStep:
    """The step graph. The state lives here; the graph sees a slice of it."""

    def __init__(self, bundle: Bundle) -> None:
        self._sizes = bundle.sizes
        self._session = open_large_graph(bundle.folder / STEP_GRAPH, bundle.hashes[STEP_GRAPH])
        shapes = {tensor.name: tensor.shape for tensor in self._session.get_inputs()}
        self._moves = StateMoves(bundle.sizes, shapes)

    def new_stream(self) -> Step:
        moves = self._moves
        state = aligned_zeros(moves.state_floats)
        tensors = aligned_zeros(moves.tensor_floats)
        features = aligned_zeros(self._sizes.feature_size)[None]
        result = aligned_zeros(self._sizes.phases)[None]
        binding = self._session.io_binding()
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


class OnnxSequence:
    """The sequence graph: one pass over a whole case, or a window that slides along it."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def run(self, features: Floats) -> Floats:
        probabilities: Floats = self._session.run(None, {"features": features})[0]
        return probabilities

    def new_stream(self, context: int) -> Step:
        # Each frame is stored twice, so that the latest ones always lie side by side.
        ring = np.zeros((2 * context, self._session.get_inputs()[0].shape[1]), np.float32)
        frames = 0

        def step(vector: Floats) -> Floats:
            nonlocal frames
            ring[frames % context :: context] = vector
            end = frames % context + context + 1
            frames += 1
            return np.array(self.run(ring[end - min(frames, context) : end])[-1])

        return step


def with_function_bodies(bundle: Bundle) -> OnnxSequence:
    return OnnxSequence(open_session(bundle.folder / SEQUENCE_GRAPH, usable_cores()))


def with_scan_kernel(bundle: Bundle) -> OnnxSequence:
    graph = without_functions((bundle.folder / SEQUENCE_GRAPH).read_bytes())
    return OnnxSequence(open_session(graph, usable_cores(), operators=library_path()))
