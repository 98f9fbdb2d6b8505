"""Every choice of how to train: the defaults, and the paper's."""

from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the help text shows the defaults, and loads no PyTorch
    from sprmamba.model import Settings


@dataclass(frozen=True)
class Plan:
    """The defaults were chosen on validation cases; see docs/training.md."""

    # The backbone.
    freeze: bool | None = None  # None freezes it on a CPU
    flip: bool = False
    views: int = 2
    backbone_weight_decay: float = 1e-5
    # The temporal model's sizes.
    stages: int = 1
    blocks: int = 4
    first_width: int = 32
    width: int = 32
    window: int = 32
    stride: int = 8
    dropout: float = 0.1
    block_dropout: float = 0.3
    # No channel is scaled up more than one whose deviation is this share of the mean deviation.
    deviation_floor: float = 1.0
    # Its training.
    epochs: int = 40
    learning_rate: float = 6e-3
    weight_decay: float = 0.3
    batch: int = 4
    average: bool = True
    calibrate: bool = True
    smoothing: float = 0.3
    agreement: float = 1.0
    # Augmentation.
    pace: float = 1.5
    slow: float = 30.0
    splice: float = 0.8
    noise: float = 0.5
    offset: float = 0.3

    def settings(self, phases: int, feature_size: int) -> "Settings":
        from sprmamba.model import Settings

        names = {field.name for field in fields(Settings)}
        return Settings(
            phases, feature_size, **{k: v for k, v in asdict(self).items() if k in names}
        )

    def with_options(self, *groups: Any) -> "Plan":
        """Each group is a dataclass, whose fields are None where no option was given."""
        own = {field.name for field in fields(self)}
        given = {name: value for group in groups for name, value in asdict(group).items()}
        return replace(self, **{k: v for k, v in given.items() if k in own and v is not None})


PAPER = Plan(
    freeze=False,
    flip=True,
    views=0,
    stages=4,
    blocks=9,
    first_width=64,
    width=32,
    window=64,
    stride=64,
    dropout=0.1,
    block_dropout=0.0,
    deviation_floor=0.1,
    epochs=200,
    learning_rate=5e-4,
    weight_decay=1e-5,
    batch=1,
    average=False,
    calibrate=False,
    smoothing=0.15,
    agreement=0.0,
    pace=1.0,
    slow=1.0,
    splice=0.0,
    noise=0.0,
    offset=0.0,
)
# The defaults with which a run whose folder has format version 1 began, and is resumed.
VERSION_1 = replace(PAPER, pace=1.5, splice=0.5, noise=0.5)
