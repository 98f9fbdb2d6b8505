"""Compiled kernels and engines, kept on disk."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_log = logging.getLogger(__name__)


class CacheEntry:
    """A file named after everything that its content depends on. A damaged one counts as absent."""

    def __init__(self, kind: str, *key: object) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        folder = Path(os.environ.get("SPRM_CACHE") or Path(home, "sprmamba"))
        self.path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.{kind}"

    def read(self) -> bytes | None:
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        content = stored[:-32]
        return content if hashlib.sha256(content).digest() == stored[-32:] else None

    def write(self, content: bytes) -> None:
        scratch = self.path.with_suffix(f".{os.urandom(6).hex()}")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            scratch.write_bytes(content + hashlib.sha256(content).digest())
            scratch.replace(self.path)
        except OSError as error:
            _log.warning(
                "Cannot write to %s (%s), so the next run will compile again; "
                "set SPRM_CACHE to a writable folder.",
                self.path.parent,
                error.strerror,
            )
            with suppress(OSError):
                scratch.unlink()

    def get(self, make: Callable[[], bytes]) -> bytes:
        if (content := self.read()) is None:
            self.write(content := make())
        return content
