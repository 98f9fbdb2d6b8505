"""The PyTorch model. It is the specification: every back end is compared with it."""

from sprmamba.model.scan import selective_scan
from sprmamba.model.settings import Settings
from sprmamba.model.spread import spread_weights
from sprmamba.model.state import StreamState
from sprmamba.model.temporal import TemporalModel

__all__ = ["Settings", "StreamState", "TemporalModel", "selective_scan", "spread_weights"]
