"""JSON records that carry a format version and a checksum of themselves."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sprmamba_runtime.errors import SprmError


def seal(record: dict[str, Any], version: int) -> str:
    """JSON with a format version and a checksum of itself."""
    record = {"format_version": version, **record}
    return json.dumps({**record, "checksum": _checksum(record)}, indent=2) + "\n"


@contextmanager
def unsealed(text: str | bytes, version: int, path: Path) -> Iterator[dict[str, Any]]:
    """Read what `seal` wrote. A missing or senseless field in the block is reported as damage."""
    try:
        record = json.loads(text)
        if record["format_version"] > version:
            raise SprmError(
                f"{path} has format version {record['format_version']}, and this release reads "
                f"up to {version}; upgrade the package"
            )
        if record.pop("checksum") != _checksum(record):
            raise ValueError("its checksum does not match")
        yield record
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise damaged(path, cause) from error


def damaged(path: Path, cause: object) -> SprmError:
    return SprmError(f"{path} is damaged or was altered ({cause}); copy or make it again")


def _checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
