"""The errors that a user can act on."""

from collections.abc import Iterable


class SprmError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class BackendUnavailableError(SprmError):
    """This machine or installation cannot run the back end."""


class TruncatedVideoError(SprmError):
    """The file stops early. Raised after all the samples that it holds have been yielded.

    `lost_s` has the start and end of each time without pictures. The file's end is None.
    """

    def __init__(self, message: str, lost_s: Iterable[tuple[float, float | None]] = ()) -> None:
        super().__init__(message)
        self.lost_s = list(lost_s)


class DamagedVideoError(TruncatedVideoError):
    """Pictures are lost before the file's end. The samples around them keep their times."""


def explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def listed(names: list[str], most: int = 5) -> str:
    """The first few, for a message."""
    first = ", ".join(names[:most])
    return f"{first} and {len(names) - most} more" if len(names) > most else first


def fault(source: object, line: int, cause: str) -> SprmError:
    return SprmError(f"{source}, line {line}: {cause}" if line else f"{source}: {cause}")
