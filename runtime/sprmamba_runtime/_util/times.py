"""Times as people read them."""

import math
from collections.abc import Iterable
from fractions import Fraction

from sprmamba_runtime.errors import listed

Loss = tuple[float, float | None]  # a time without pictures: its start, and its end if it has one

LONGEST_HOLD_S = 60  # a longer step between two frames is a gap in the recording


def clock(seconds: float | Fraction) -> str:
    """h:mm:ss, rounded down."""
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def timestamp(seconds: float) -> str:
    """hh:mm:ss.mmm, as subtitles have it."""
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{clock(whole):0>8}.{milliseconds:03}"


def is_damage(losses: Iterable[Loss]) -> bool:
    """Whether more than the end is lost."""
    return any(end_s is not None for _, end_s in losses)


def lost_times(losses: Iterable[Loss]) -> str:
    """From the first whole second without a sample to the next that has one."""
    return listed(
        [
            f"from {clock(math.ceil(start_s))} "
            + ("on" if end_s is None else f"to {clock(math.ceil(end_s))}")
            for start_s, end_s in losses
        ]
    )
