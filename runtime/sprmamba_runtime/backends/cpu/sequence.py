"""Models that look at later frames: one pass over a whole case, or a window sliding along it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sprmamba_plugins.host import library_path
from sprmamba_runtime._util.arrays import Floats
from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime.backends.cpu.session import open_session
from sprmamba_runtime.backends.graph_bytes import without_functions
from sprmamba_runtime.bundle import SEQUENCE_GRAPH, Bundle


class OnnxSequence:
    """The sequence graph in an ONNX Runtime session."""

    def __init__(self, bundle: Bundle, session: Any) -> None:
        self._session, self._size = session, bundle.sizes.feature_size

    def run(self, features: Floats) -> Floats:
        probabilities: Floats = self._session.run(None, {"features": features})[0]
        return probabilities

    def new_stream(self, context: int) -> Callable[[Floats], Floats]:
        # Each frame is stored twice, so that the latest ones always lie side by side.
        ring, frame = np.zeros((2 * context, self._size), np.float32), 0

        def step(vector: Floats) -> Floats:
            nonlocal frame
            ring[frame % context :: context] = vector
            end, frame = frame % context + context + 1, frame + 1
            return np.array(self.run(ring[end - min(frame, context) : end])[-1])

        return step


def with_function_bodies(bundle: Bundle) -> OnnxSequence:
    return OnnxSequence(bundle, open_session(bundle.folder / SEQUENCE_GRAPH, usable_cores()))


def with_scan_kernel(bundle: Bundle) -> OnnxSequence:
    graph = without_functions((bundle.folder / SEQUENCE_GRAPH).read_bytes())
    return OnnxSequence(bundle, open_session(graph, usable_cores(), operators=library_path()))
