"""What can be told of a weights file without PyTorch, which takes seconds to import."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from sprmamba_runtime.errors import SprmError

RECORD = "sprmamba"  # the key in a checkpoint's metadata


def is_safetensors(path: Path) -> bool:
    if not path.is_file():
        raise SprmError(f"there is no weights file at {path}")
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def read_record(path: Path) -> str:
    """The sealed JSON of a checkpoint of ours. Raises for any other file."""
    if not path.is_file():
        raise SprmError(f"there is no checkpoint file at {path}")
    try:
        with safe_open(path, "numpy") as file:
            text: str | None = (file.metadata() or {}).get(RECORD)
    except SafetensorError as error:
        raise SprmError(f"{path} is not a whole safetensors checkpoint ({error})") from error
    if text is None:
        raise SprmError(f"{path} holds weights, but not a SPRMamba model's settings and labels")
    return text


def holds_checkpoint(path: Path) -> bool:
    try:
        read_record(path)
    except SprmError:
        return False
    return True
