"""Reading the truth and the thumbnails back from a report, of this release or an earlier one."""

from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path

from sprmamba_runtime.results.segments import Span, Stretch

Thumbnails = dict[Stretch, bytes]  # JPEG files, by their segment's start and end


class EarlierReport(HTMLParser):
    """The file must be as we wrote it. Without one, there is no truth and no thumbnail."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.truth: list[Span] = []
        self.thumbnails: Thumbnails = {}
        self._in_truth = False
        self._times_s = (0.0, 0.0)  # of the latest row or rectangle
        if path:
            self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag == "svg":  # the steady and the raw segments each have the same truth under them
            self._in_truth = values.get("id") == "truth" and not self.truth
        elif tag == "rect" and self._in_truth:
            start_s = float(values["x"])
            self._times_s = (start_s, start_s + float(values["width"]))
        elif tag == "tr" and "data-start" in values:
            self._times_s = (float(values["data-start"]), float(values["data-end"]))
        elif tag == "img":
            self.thumbnails[self._times_s] = b64decode(values["src"].partition(",")[2])

    def handle_endtag(self, tag: str) -> None:
        if tag == "svg":
            self._in_truth = False

    def handle_data(self, data: str) -> None:
        if self._in_truth:  # a rectangle's title: "PHASE, START to END"
            self.truth.append((*self._times_s, data.rpartition(", ")[0]))
