"""The clocks of a live run."""

import time
from datetime import datetime, timezone
from pathlib import Path


def now() -> float:
    """Seconds since the machine started. It counts through a suspend, and nobody can set it."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def boot_id() -> str | None:
    """Readings of `now` can be compared only while this stays the same."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


def utc() -> datetime:
    return datetime.now(timezone.utc)
