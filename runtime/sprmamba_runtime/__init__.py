"""Run a SPRMamba bundle on video, without PyTorch."""

import importlib
import os
from typing import TYPE_CHECKING

# ONNX Runtime and the Hugging Face client read these when they are imported. Every one of our
# packages that imports them imports this one first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from sprmamba_runtime.errors import SprmError, TruncatedVideoError

if TYPE_CHECKING:
    from sprmamba_runtime.recognizer import Prediction, Recognizer, Stream
    from sprmamba_runtime.video import Frame, sample_frames

__version__ = "0.1.0"
__all__ = [
    "Frame",
    "Prediction",
    "Recognizer",
    "SprmError",
    "Stream",
    "TruncatedVideoError",
    "sample_frames",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `sprm-run --help` does not wait for FFmpeg and OpenCV.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "video" if name in ("Frame", "sample_frames") else "recognizer"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
