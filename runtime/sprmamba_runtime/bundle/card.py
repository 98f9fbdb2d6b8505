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
