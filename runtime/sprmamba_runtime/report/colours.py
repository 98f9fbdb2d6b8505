"""A colour for each phase."""

import colorsys
from collections.abc import Sequence

# Paul Tol's muted scheme, which stays distinct under colour blindness.
_FIRST = "#332288 #88ccee #44aa99 #117733 #999933 #ddcc77 #cc6677 #882255 #aa4499"


def phase_colours(labels: Sequence[str]) -> dict[str, str]:
    """#rrggbb for each label, by its position."""
    colours = _FIRST.split()
    for i in range(len(colours), len(labels)):
        rgb = colorsys.hls_to_rgb(i * 0.382 % 1, (0.35, 0.55, 0.75)[i % 3], 0.75)
        colours.append("#" + bytes(round(255 * channel) for channel in rgb).hex())
    return dict(zip(labels, colours, strict=False))
