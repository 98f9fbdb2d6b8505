"""The backbone graph on ONNX Runtime."""

import os
from pathlib import Path

from sprmamba_runtime.arrays import Floats, Pixels
from sprmamba_runtime.backends.onnx_session import open_session


class OnnxEncoder:
    def __init__(self, graph: Path | bytes) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
        self._session = open_session(graph, threads=cores)

    def encode(self, frames: Pixels) -> Floats:
        features: Floats = self._session.run(["features"], {"frames": frames})[0]
        return features
