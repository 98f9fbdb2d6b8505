"""The settings of a live run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.results.debounce import LONGEST_LEAD


@dataclass(frozen=True)
class LiveSettings:
    output: str | os.PathLike[str] | None = None  # a folder, or a .csv or .jsonl file
    file_format: str | None = None  # of the files in a folder: csv or jsonl
    overwrite: bool = False
    case_gap_s: float = 120.0
    timeout_s: float = 3.0  # without a frame, before there is "no signal"
    debounce: int | None = None  # None for the model's own
    context: int = DEFAULT_CONTEXT
    # The rest say how a session reads its inputs.
    realtime: bool = False
    give_up_s: float | None = None
    input_fps: float | None = None
    input_options: Mapping[str, str] = field(default_factory=dict, repr=False)  # may hold secrets
    video_stream: int | None = None  # which of several, from 0
    keep_blank: bool = False  # whether blank and frozen pictures are stepped like any other

    def __post_init__(self) -> None:
        _check_range("--timeout", self.timeout_s, 1.5, 600)
        _check_range("--case-gap", self.case_gap_s, 2, 86_400)
        if self.debounce is not None:
            _check_range("--debounce", self.debounce, 1, LONGEST_LEAD)
        if self.give_up_s is not None:
            _check_range("--give-up", self.give_up_s, 2, 604_800)
        if self.file_format not in (None, "csv", "jsonl"):
            raise SprmError(f"the format is {self.file_format!r}; it must be csv or jsonl")


def _check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise SprmError(f"{name} is {value:g}; it must be from {least:g} to {most:g} seconds")
