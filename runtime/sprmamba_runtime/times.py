"""Times as people read them."""

from fractions import Fraction


def clock(seconds: float | Fraction) -> str:
    """h:mm:ss, rounded down."""
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
