"""What checkpoints and bundles both say about a model, and how that record is stored."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.recipe import Recipe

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
    debounce: int | None = None  # the lead, in samples, that suited its validation cases

    def __post_init__(self) -> None:
        if self.training not in _CAVEATS:
            raise SprmError(f"training is {self.training!r}, not one of {', '.join(_CAVEATS)}")
        if self.debounce is not None and not (type(self.debounce) is int and self.debounce >= 1):
            raise SprmError(f"the debounce is {self.debounce!r}; it must be 1 or more samples")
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
        record = asdict(self)
        if self.debounce is None:  # archives and journals hold hashes of cards without this field
            del record["debounce"]
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "ModelCard":
        return cls(
            tuple(record["labels"]),
            Recipe.from_json(record["recipe"]),
            record["training"],
            record["backbone_weights"],
            record.get("debounce"),
        )
