"""The settings of a run over files. They are plain values, since they go to a cluster's workers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.settings import LabelSettings

# A case's files go by their suffixes.
REPORT = ".html"
SUBTITLES = ".vtt"
CHAPTERS = ".chapters.vtt"
OVERLAY = ".overlay.mp4"
FEATURES = (".npy", ".npy.json")


class Mode(str, Enum):
    live = "live"
    offline = "offline"


@dataclass(frozen=True)
class FileSettings:
    """Each is the option of `sprm-run` that has its name."""

    mode: Mode = Mode.offline
    preview: Path | None = None
    keyframes: float | None = None
    join: bool = False
    parts: str | None = None
    keep_features: bool = False
    report: bool = False
    thumbnails: bool = False
    truth: Path | None = None
    subtitles: bool = False
    chapters: bool = False
    overlay: bool = False
    font: Path | None = None
    jobs: int | None = None
    cluster: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.join and self.parts is not None:
            raise SprmError("--join and --parts are two ways to name a case's parts; choose one")

    def extras(self, of_video: bool = True) -> list[str]:
        """The suffixes of the files that are asked for beside the results."""
        asked = {
            **dict.fromkeys(FEATURES, self.keep_features and of_video),
            REPORT: self.report or self.thumbnails or self.truth is not None,
            SUBTITLES: self.subtitles,
            CHAPTERS: self.chapters,
            OVERLAY: self.overlay and of_video,
        }
        return [suffix for suffix, wanted in asked.items() if wanted]


@dataclass(frozen=True)
class Settings:
    """What all the cases of a run share."""

    files: FileSettings
    labels: LabelSettings
    results: str  # the suffix of result files
    backend: str
    context: int
    input_fps: float | None
    overwrite: bool
    keep_blank: bool = False
    debounce: int | None = None  # None for the model's own
    video_stream: int | None = None

    def without_folders(self, message: str, places: Iterable[Path]) -> str:
        """Reports are passed around, so they name files without the folders of this machine.

        It drops the folders of these `places`, and those of the files that the options name.
        """
        named = [*places, self.files.truth, self.files.font, self.labels.labels]
        folders = set()
        for path in filter(None, named):
            for spelling in (path, path.absolute(), path.resolve()):
                folders |= {folder for folder in spelling.parents if folder.name}
        for folder in sorted(map(str, folders), key=len, reverse=True):
            message = re.sub(rf"(?<![\w./-]){re.escape(folder)}/", "", message)
        return message
