"""The PyTorch model. It is the specification: every back end is compared with it."""

from sprmamba.model.random_weights import randomise_weights
from sprmamba.model.scan import selective_scan
from sprmamba.model.settings import Settings
from sprmamba.model.state import StreamState
from sprmamba.model.temporal import TemporalModel

__all__ = ["Settings", "StreamState", "TemporalModel", "randomise_weights", "selective_scan"]
