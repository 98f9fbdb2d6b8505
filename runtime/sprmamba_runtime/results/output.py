"""The one rule for `-o`: whether it names a file or a folder, and the format of the results."""

import os
from dataclasses import dataclass
from pathlib import Path

from sprmamba_runtime._util.files import has_video_suffix
from sprmamba_runtime.errors import SprmError

SUFFIXES = (".csv", ".jsonl")
# With one of these, a name is meant as a file's. `results.v2` is a folder.
_OTHER_FILES = ".json .txt .tsv .xls .xlsx .parquet .npy .html .htm .pdf .png .svg .vtt .srt"


@dataclass(frozen=True)
class Output:
    folder: Path
    suffix: str  # of the result files
    file: Path | None = None  # if one was named

    @classmethod
    def parse(cls, given: str | os.PathLike[str], file_format: str | None = None) -> "Output":
        path = Path(given)
        suffix = path.suffix.lower()
        if not (os.fspath(given).endswith("/") or path.is_dir()):
            if suffix in SUFFIXES:
                if file_format and suffix != f".{file_format}":
                    raise SprmError(f"--format {file_format} contradicts -o {path}")
                return cls(path.parent, path.suffix, path)
            if suffix in _OTHER_FILES.split() or has_video_suffix(path):
                raise SprmError(
                    f"-o {path} must end in .csv or .jsonl, or in / for a folder; "
                    "--report, --subtitles and --overlay write their files beside the results"
                )
        return cls(path, f".{file_format or 'csv'}")
