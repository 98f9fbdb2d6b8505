"""The sizes of a temporal model."""

from dataclasses import dataclass
from typing import Literal

_RANGES = {
    "phases": (2, 1024),
    "feature_size": (1, 16384),
    "first_width": (4, 1024),
    "width": (4, 1024),
    "stages": (1, 16),
    "blocks": (1, 16),
    "window": (2, 4096),
    "stride": (1, 4096),
    "history": (2, 4096),
    "expand": (1, 8),
    "mlp_ratio": (1, 8),
    "state_size": (1, 256),
    "conv_width": (2, 16),
    "heads": (1, 64),
}
_CHOICES = {
    "architecture": ("paper", "released"),
    "branches": ("both", "attention", "mamba"),
    "sampling": ("both", "window", "long"),
    "convolution": ("dilated", "plain", "none"),
}


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's model, made causal."""

    phases: int = 8
    feature_size: int = 2048
    first_width: int = 64
    width: int = 32  # of every stage after the first
    stages: int = 4
    blocks: int = 9  # per stage; block i has dilation 2^i
    window: int = 64  # W
    stride: int = 64  # G
    history: int = 256  # entries of its subsequence that causal long-range attention sees
    expand: int = 1  # lambda
    mlp_ratio: int = 1
    state_size: int = 16
    conv_width: int = 4
    # Added to the instance norms' variance. It caps their gain where a channel hardly changes,
    # which would otherwise amplify rounding errors from block to block.
    norm_epsilon: float = 0.1
    dropout: float = 0.1
    block_dropout: float = 0.0  # of each block's output channels, for a whole case at a time
    causal: bool = True
    architecture: Literal["paper", "released"] = "paper"  # or that of the authors' code
    heads: int = 1  # of the released architecture's attention
    # The paper's ablations.
    branches: Literal["both", "attention", "mamba"] = "both"  # one alone reads every channel
    sampling: Literal["both", "window", "long"] = "both"  # of a block's two mixers
    convolution: Literal["dilated", "plain", "none"] = "dilated"

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if type(value) is not int or not low <= value <= high:
                raise ValueError(f"{name} is {value!r}; it must be an integer from {low} to {high}")
        if self.first_width % 4 or self.width % 4:
            raise ValueError(
                f"the widths are {self.first_width} and {self.width}; both must be multiples of 4"
            )
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} is {value!r}; it must be {' or '.join(choices)}")
        if self.architecture == "released" and self.branches != "both":
            raise ValueError("the released architecture always has both branches")
        if self.architecture == "released" and (
            self.causal or any(self.expand * w % 8 for w in self.widths)
        ):
            raise ValueError(
                "the released architecture needs causal=False, and whole heads of 4 channels"
            )
        if not 0 < self.norm_epsilon <= 1:
            raise ValueError(f"norm_epsilon is {self.norm_epsilon!r}; it must be above 0, up to 1")
        for name in ("dropout", "block_dropout"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} is {value!r}; it must be at least 0 and below 1")

    @property
    def widths(self) -> list[int]:
        return [self.first_width] + [self.width] * (self.stages - 1)

    @property
    def dilations(self) -> list[int]:
        return [2**i if self.convolution == "dilated" else 1 for i in range(self.blocks)]

    @property
    def strided(self) -> tuple[bool, bool]:
        """Whether each of a block's mixers takes subsequences, not windows."""
        return self.sampling == "long", self.sampling != "window"

    def span(self, strided: bool) -> int:
        """The entries that causal attention sees."""
        return self.history if strided else self.window

    def attention_width(self, width: int) -> int:
        return width if self.branches == "attention" else width // 2
