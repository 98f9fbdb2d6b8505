"""Times as people read them."""

from fractions import Fraction

LONGEST_HOLD_S = 60  # a longer step between two frames is a gap in the recording


def clock(seconds: float | Fraction) -> str:
    """h:mm:ss, rounded down."""
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def timestamp(seconds: float) -> str:
    """hh:mm:ss.mmm, as subtitles have it."""
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{clock(whole):0>8}.{milliseconds:03}"
