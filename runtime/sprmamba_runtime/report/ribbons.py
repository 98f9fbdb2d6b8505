"""The paper's colour ribbons: a case from left to right, in a colour per phase."""

import colorsys
from collections.abc import Iterable, Sequence
from html import escape

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.results.segments import Span

# Paul Tol's muted scheme, which stays distinct under colour blindness.
_FIRST = "#332288 #88ccee #44aa99 #117733 #999933 #ddcc77 #cc6677 #882255 #aa4499"


def phase_colours(labels: Sequence[str]) -> dict[str, str]:
    """#rrggbb for each label, by its position."""
    colours = _FIRST.split()
    for i in range(len(colours), len(labels)):
        rgb = colorsys.hls_to_rgb(i * 0.382 % 1, (0.35, 0.55, 0.75)[i % 3], 0.75)
        colours.append("#" + bytes(round(255 * channel) for channel in rgb).hex())
    return dict(zip(labels, colours, strict=False))


def ribbon(
    spans: Iterable[Span], colours: dict[str, str], duration_s: float, **attributes: object
) -> str:
    """An <svg> element that stretches to its `width` and `height`. Its x unit is the second."""
    rectangles = "".join(
        f'<rect x="{start:.10g}" width="{end - start:.10g}" height="1" fill="{colours[phase]}">'
        f"<title>{escape(phase)}, {clock(start)} to {clock(end)}</title></rect>"
        for start, end, phase in spans
    )
    given = "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items())
    return (
        f'<svg viewBox="0 0 {duration_s:.10g} 1" preserveAspectRatio="none" '
        f'shape-rendering="crispEdges"{given}>{rectangles}</svg>'
    )
