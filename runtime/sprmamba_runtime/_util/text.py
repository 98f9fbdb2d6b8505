"""Text files as lines."""

import re
from pathlib import Path

from sprmamba_runtime.errors import SprmError

LARGEST_MB = 200
# Empty, or a comment, which a spreadsheet's #REF! is not.
_NOTHING = re.compile(r"""[\s,;|"\x1a]*(?:$|#(?!N/A|[A-Z/0]+[!?]))""")


def read_text(path: Path, largest_mb: int = LARGEST_MB) -> str:
    try:
        if path.stat().st_size > largest_mb << 20:
            raise SprmError(f"{path} is over {largest_mb} MB, the limit for such a file")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SprmError(f"{path} is not UTF-8 text; save it as UTF-8 text or CSV") from error
    except OSError as error:
        raise SprmError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise SprmError(f"{path} is not UTF-8 text; save it as UTF-8 text or CSV")
    return text


def read_lines(path: Path, largest_mb: int = LARGEST_MB) -> tuple[list[int], list[str]]:
    """The lines that hold something and are no comment, with their numbers."""
    every = read_text(path, largest_mb).split("\n")
    kept = [i for i, line in enumerate(every) if not _NOTHING.match(line)]
    if not kept:
        raise SprmError(f"{path} is empty")
    return [i + 1 for i in kept], [every[i] for i in kept]
