"""The settings that say what a label file cannot."""

import math
from dataclasses import dataclass
from pathlib import Path

from sprmamba_runtime.errors import SprmError


@dataclass(frozen=True)
class LabelSettings:
    labels: Path | None = None  # the file that lists the phases
    label_fps: float | None = None
    first_id: int | None = None
    gaps: str | None = None  # a phase, or "skip"

    def __post_init__(self) -> None:
        if self.label_fps is not None and not 0 < self.label_fps < math.inf:
            raise SprmError(f"a frame rate must be above 0, not {self.label_fps:g}")

    @property
    def gap_phase(self) -> str | None:
        return None if self.gaps == "skip" else self.gaps
