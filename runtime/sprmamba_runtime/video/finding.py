"""Telling the videos in a folder from its other files."""

import re
from pathlib import Path

from sprmamba_runtime._util.files import has_video_suffix
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.dicom import Header, is_dicom

# How the containers start that recorders save without a suffix.
_CONTAINERS = re.compile(rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI |G.{187}G.{187}G", re.DOTALL)
_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,4}")  # not the end of a date or of a DICOM identifier


def is_video(path: Path) -> bool:
    """True also for one that cannot be read, since opening it gives the cause."""
    named_so = has_video_suffix(path)
    try:
        if not path.is_file():
            return named_so and not path.exists()  # a broken link is a failure, a pipe is not
        if _SUFFIX.fullmatch(path.suffix) and not named_so:
            return False
        if is_dicom(path):
            return Header.read(path).is_video
        with path.open("rb") as file:
            return named_so or bool(_CONTAINERS.match(file.read(512)))
    except (OSError, SprmError):
        return True


def case_name(video: Path) -> str:
    """Its stem. A DICOM identifier is kept whole, since its last number is no suffix."""
    return video.name if re.search(r"(\.\d+){3}$", video.name) else video.stem
