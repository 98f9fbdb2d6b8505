"""The band under an overlay video's picture: the phase, the model's notices and the ribbon."""

from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sprmamba_runtime._util.arrays import Pixels
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.report.colours import phase_colours
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.results.segments import Summary

_SYSTEM_FONTS = ("DejaVuSans.ttf", "LiberationSans-Regular.ttf", "NotoSansCJK-Regular.ttc")
_BACKGROUND = "#181c20"


def find_font(labels: Iterable[str], given: Path | None) -> ImageFont.FreeTypeFont:
    """The first font that has every letter of the labels."""
    fonts = []
    for name in [given] if given else _SYSTEM_FONTS:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, 24))
    if given and not fonts:
        raise SprmError(f"--font {given} is not a font that can be read")
    if not given and isinstance(built_in := ImageFont.load_default(24), ImageFont.FreeTypeFont):
        fonts.append(built_in)
    missing = letters = sorted(set("".join(labels)) - {" "})
    for font in fonts:
        no_glyph = bytes(font.getmask("\uffff"))
        if not (missing := [c for c in letters if bytes(font.getmask(c)) == no_glyph]):
            return font
    raise SprmError(
        f"{given or 'the usual fonts'} cannot draw {missing[0]!r} in the model's labels; "
        "name a font that can with --font"
    )


class Banner:
    def __init__(
        self,
        width: int,
        font: ImageFont.FreeTypeFont,
        summary: Summary,
        samples: Samples,
        provenance: Provenance,
    ) -> None:
        self._summary = summary
        self._samples = samples
        self._colours = phase_colours(provenance.labels)
        self._starts_s = [segment.start_s for segment in summary.segments]
        unit = self._unit = max(16, 2 * round(width / 96))
        self._small = _fitted(font, 0.7 * unit, provenance.notices, width - unit)
        self._large = _fitted(font, unit, provenance.labels, width - 11 * unit)
        self.height = unit * (len(provenance.notices) + 3)
        self._base = Image.new("RGB", (width, self.height), _BACKGROUND)
        draw = ImageDraw.Draw(self._base)
        for line, notice in enumerate(provenance.notices):
            draw.text((unit / 2, unit * (2.3 + line)), notice, "#ffd166", self._small, "lm")
        for start_s, end_s, phase in summary.spans:
            box = (self._x(start_s), self.height - 0.7 * unit, self._x(end_s), self.height)
            draw.rectangle(box, self._colours[phase])
        self._drawn: tuple[tuple[int, int, str | None], Pixels] | None = None

    def at(self, time_s: float) -> Pixels:
        """RGB (height, width, 3), for the latest sample that is not later."""
        time_s += 1e-3  # stored times are rounded to the millisecond
        sample = max(0, bisect_right(self._samples.times_s, time_s) - 1)
        segment = self._summary.segments[max(0, bisect_right(self._starts_s, time_s) - 1)]
        known = segment.start_s <= time_s < segment.end_s
        state = (int(time_s), sample, segment.phase if known else None)
        if self._drawn is None or self._drawn[0] != state:
            self._drawn = state, self._draw(*state)
        return self._drawn[1]

    def _draw(self, second: int, sample: int, phase: str | None) -> Pixels:
        picture = self._base.copy()
        unit = self._unit
        draw = ImageDraw.Draw(picture)
        figures = clock(second)
        if phase is not None:
            draw.rectangle((unit / 2, unit / 2, 1.5 * unit, 1.5 * unit), self._colours[phase])
            draw.text((2 * unit, unit), phase, "white", self._large, "lm")
            figures = f"{self._samples.confidences[sample]:.0%}    {figures}"
        else:
            draw.text((2 * unit, unit), "No usable picture", "#c5ccd3", self._large, "lm")
        draw.text((picture.width - unit / 2, unit), figures, "#c5ccd3", self._large, "rm")
        x = self._x(second)
        draw.rectangle((x, self.height - unit, x + unit / 8, self.height), "white")
        return np.asarray(picture)

    def _x(self, time_s: float) -> float:
        return self._base.width * time_s / self._summary.duration_s


def _fitted(
    font: ImageFont.FreeTypeFont, size: float, texts: Iterable[str], width: int
) -> ImageFont.FreeTypeFont:
    widest = max([1, *map(font.getlength, texts)])
    return font.font_variant(size=max(6, int(min(size, font.size * width / widest))))
