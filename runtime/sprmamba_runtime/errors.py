"""The errors that a user can act on."""


class SprmError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class BackendUnavailableError(SprmError):
    """This machine or installation cannot run the back end."""


class TruncatedVideoError(SprmError):
    """The file stops early. Raised after all the samples that it holds have been yielded."""


def explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def listed(names: list[str]) -> str:
    """The first few, for a message."""
    first = ", ".join(names[:5])
    return f"{first} and {len(names) - 5} more" if len(names) > 5 else first


def fault(source: object, line: int, cause: str) -> SprmError:
    return SprmError(f"{source}, line {line}: {cause}" if line else f"{source}: {cause}")
