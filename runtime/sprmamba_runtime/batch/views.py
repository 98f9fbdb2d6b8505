"""What reports, subtitles and chapters were made from, and so when they must be made again."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import astuple, dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np

from sprmamba_runtime._util.files import fingerprint
from sprmamba_runtime.batch.names import INDEX
from sprmamba_runtime.batch.settings import CHAPTERS, OVERLAY, REPORT, SUBTITLES, Settings
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.recognizer import holds_features

Inputs = dict[str, str]  # of one file, beside the results
# A report keeps these until a run with --overwrite leaves their options out.
TRUTH = "truth"
THUMBNAILS = "thumbnails"
EXTRAS = (TRUTH, THUMBNAILS)


@dataclass(frozen=True)
class Links:
    """From a report. They are relative, so they hold when the files are moved together."""

    video_urls: tuple[str, ...] = ()  # none for features
    overlay_name: str | None = None
    index_url: str | None = None

    @classmethod
    def of(cls, parts: Iterable[Path], report: Path, archive: Path | None) -> "Links":
        folder = report.parent.resolve()
        videos = [part.parent.resolve() / part.name for part in parts if not holds_features(part)]
        return cls(
            tuple(_url(video, folder) for video in videos),
            report.name.removesuffix(REPORT) + OVERLAY if videos else None,
            _url(archive.resolve() / (INDEX + REPORT), folder) if archive else None,
        )


def _url(path: Path, folder: Path) -> str:
    return "./" + quote(os.fsencode(os.path.relpath(path, folder)))


def asked_inputs(
    settings: Settings, lead: int, links: Links, truth: Track | None
) -> dict[str, Inputs]:
    """By the file's suffix."""
    captions = {"debounce": str(lead)}
    report = captions | {"links": _hash(astuple(links))}
    if settings.files.thumbnails and links.video_urls:
        report[THUMBNAILS] = ""
    if truth:
        mapping = settings.labels.labels
        options = vars(settings.labels) | {"labels": mapping and fingerprint(mapping)}
        options = {name: value for name, value in options.items() if value is not None}
        track = vars(truth) | {"source": None, "applied": None}  # its file may be moved
        report[TRUTH] = _hash([track, options])
    return {REPORT: report, SUBTITLES: captions, CHAPTERS: captions}


def _hash(value: object) -> str:
    text = json.dumps(value, default=lambda x: x.tolist() if isinstance(x, np.ndarray) else str(x))
    return hashlib.sha256(text.encode()).hexdigest()


def is_outdated(made: Inputs, asked: Inputs, settings: Settings) -> bool:
    """A file that holds more than was asked for is good enough, except with --overwrite."""
    if settings.overwrite:
        return made != asked
    if not made:  # a record of version 1 does not say, so its file stays unless more is asked for
        return settings.debounce is not None or any(name in asked for name in EXTRAS)
    return not asked.items() <= made.items()


def made_inputs(earlier: Inputs, asked: Inputs, holds: Collection[str]) -> Inputs:
    """Of a new file, which `holds` some of the extras: as asked, or kept from the earlier one."""
    kept = {name: earlier.get(name, "") for name in holds}
    return kept | {name: asked[name] for name in asked if name in holds or name not in EXTRAS}
