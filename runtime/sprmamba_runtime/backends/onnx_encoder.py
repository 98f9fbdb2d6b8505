"""The backbone graph on ONNX Runtime."""

from pathlib import Path

from sprmamba_runtime.arrays import Floats, Pixels
from sprmamba_runtime.backends.onnx_session import open_session
from sprmamba_runtime.cores import usable_cores


class OnnxEncoder:
    def __init__(self, graph: Path | bytes) -> None:
        self._session = open_session(graph, usable_cores())

    def encode(self, frames: Pixels) -> Floats:
        features: Floats = self._session.run(["features"], {"frames": frames})[0]
        return features
