"""What checkpoints and bundles both say about a model, and how that record is stored."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.recipe import Recipe

_CAVEATS = {
    "trained": None,
    "synthetic": "This model was trained on drawings. It knows nothing of real surgery.",
    "untrained": "This model is untrained. Its phases are meaningless; it only sizes hardware.",
}


@dataclass(frozen=True)
class ModelCard:
    labels: tuple[str, ...]
    recipe: Recipe
    training: Literal["trained", "synthetic", "untrained"]
    backbone_weights: str | None = None  # where they came from: a hub name or a file's name

    def __post_init__(self) -> None:
        if self.training not in _CAVEATS:
            raise SprmError(f"training is {self.training!r}, not one of {', '.join(_CAVEATS)}")
        for label in self.labels:
            if not (isinstance(label, str) and label.strip() and label.isprintable()):
                raise SprmError(f"the label {label!r} is not a line of printable text")
            if self.labels.count(label) > 1:
                raise SprmError(f"two phases have the label {label!r}")

    @property
    def caveat(self) -> str | None:
        """What must be said wherever this model's phases are shown."""
        return _CAVEATS[self.training]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "ModelCard":
        recipe = Recipe.from_json(record["recipe"])
        return cls(tuple(record["labels"]), recipe, record["training"], record["backbone_weights"])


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
