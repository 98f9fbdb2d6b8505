"""Run a SPRMamba bundle on video, without PyTorch."""

import importlib
import os
from typing import TYPE_CHECKING

# ONNX Runtime and the Hugging Face client read these when they are imported. Every one of our
# packages that imports them imports this one first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from sprmamba_runtime.errors import DamagedVideoError, SprmError, TruncatedVideoError

if TYPE_CHECKING:
    from sprmamba_runtime.live.session import LiveSession
    from sprmamba_runtime.live.settings import LiveSettings
    from sprmamba_runtime.live.tracker import Tracker
    from sprmamba_runtime.live.updates import Event, Row
    from sprmamba_runtime.recognizer import Prediction, Recognizer, Stream
    from sprmamba_runtime.results.debounce import Debouncer, PhaseChange
    from sprmamba_runtime.video.reader import Frame, sample_frames

__version__ = "0.1.0"
__all__ = [
    "DamagedVideoError",
    "Debouncer",
    "Event",
    "Frame",
    "LiveSession",
    "LiveSettings",
    "PhaseChange",
    "Prediction",
    "Recognizer",
    "Row",
    "SprmError",
    "Stream",
    "Tracker",
    "TruncatedVideoError",
    "sample_frames",
]
_MODULES = {
    "results.debounce": ("Debouncer", "PhaseChange"),
    "live.session": ("LiveSession",),
    "live.settings": ("LiveSettings",),
    "live.tracker": ("Tracker",),
    "live.updates": ("Event", "Row"),
    "recognizer": ("Prediction", "Recognizer", "Stream"),
    "video.reader": ("Frame", "sample_frames"),
}


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `sprm-run --help` does not wait for FFmpeg and OpenCV.
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
