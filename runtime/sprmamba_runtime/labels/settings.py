"""The settings that say what a label file cannot."""

import math
import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import ClassVar

from sprmamba_runtime.errors import SprmError

ROLES = ("start", "end", "duration", "frame", "phase", "case", "tier")


class TimeUnit(str, Enum):
    s = "s"
    ms = "ms"
    min = "min"
    frames = "frames"


@dataclass(frozen=True)
class LabelSettings:
    labels: Path | None = None  # the file that lists the phases
    label_fps: float | None = None
    first_id: int | None = None
    gaps: str | None = None  # a phase, or "skip"
    columns: str | None = None  # such as "start=Anfang,phase=3"
    time_unit: TimeUnit | None = None
    tier: str | None = None

    # The options' names, for messages.
    fps_flag: ClassVar[str] = "--label-fps"
    columns_flag: ClassVar[str] = "--columns"
    unit_flag: ClassVar[str] = "--time-unit"

    def __post_init__(self) -> None:
        if self.label_fps is not None and not 0 < self.label_fps < math.inf:
            raise SprmError(f"a frame rate must be above 0, not {self.label_fps:g}")
        self.named_columns()

    @property
    def gap_phase(self) -> str | None:
        return None if self.gaps == "skip" else self.gaps

    def named_columns(self) -> dict[str, str]:
        """Each role's heading, or its number from 1. A heading may hold a comma."""
        named: dict[str, str] = {}
        if self.columns is None:
            return named
        for part in re.split(r",(?=\s*\w+\s*=)", self.columns):
            role, _, name = map(str.strip, part.partition("="))
            if role not in ROLES or role in named or not name:
                raise SprmError(
                    f"{self.columns_flag} takes ROLE=NAME for any of {', '.join(ROLES)}, each "
                    f"once, such as start=Onset,phase=Step; not {part!r}"
                )
            named[role] = name
        if {"start", "frame"} <= named.keys() or {"end", "duration"} <= named.keys():
            raise SprmError(f"{self.columns_flag} takes start or frame, and end or duration")
        return named


@dataclass(frozen=True)
class PredictionSettings(LabelSettings):
    """For the side of `sprm-eval` that is scored."""

    columns_are_the_truths: bool = False

    fps_flag = "--prediction-fps"
    columns_flag = "--prediction-columns"
    unit_flag = "--prediction-time-unit"
