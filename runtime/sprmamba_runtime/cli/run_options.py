"""The options of `sprm-run`: for every input, for files only, and for live feeds only."""

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.batch.settings import FileSettings
from sprmamba_runtime.cli.console import say
from sprmamba_runtime.cli.options import ModelOption
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.results.debounce import LONGEST_LEAD

if TYPE_CHECKING:
    from sprmamba_runtime.bundle import Bundle


class Format(str, Enum):
    csv = "csv"
    jsonl = "jsonl"


@dataclass(frozen=True)
class RunOptions:
    model: ModelOption = None
    output: Annotated[
        str | None,
        Option(
            "-o", "--output", metavar="PATH", help="A .csv or .jsonl file, or a folder of them."
        ),
    ] = None
    file_format: Annotated[
        Format | None, Option("--format", help="Of the files in an output folder. Default: csv.")
    ] = None
    backend: Annotated[
        str, Option(metavar="NAME", help="auto, tensorrt, tensorrt-scan, cuda, cpu or onnx.")
    ] = "auto"
    context: Annotated[
        int | None, Option(metavar="N", help="Frames in the window of --mode live. Default: 1024.")
    ] = None
    input_fps: Annotated[float | None, Option(help="The rate of a stream without timestamps.")] = (
        None
    )
    debounce: Annotated[
        int | None,
        Option(
            metavar="S",
            min=1,
            max=LONGEST_LEAD,
            help="The lead that a new phase needs in events, pages and subtitles; 1 shows every "
            "change. Default: the model's own.",
        ),
    ] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Replace result files.")] = False
    video_stream: Annotated[
        int | None, Option(metavar="N", min=0, help="Which of several video streams, from 0.")
    ] = None
    keep_blank: Annotated[
        bool, Option("--keep-blank", help="Give a phase to blank pictures and test patterns too.")
    ] = False

    @property
    def format_name(self) -> str | None:
        return self.file_format.value if self.file_format else None

    @property
    def window(self) -> int:
        return DEFAULT_CONTEXT if self.context is None else self.context

    def check_context(self, bundle: "Bundle") -> None:
        bundle.check_context(self.window)
        if self.context is not None and bundle.causal:
            say("warning: This model is causal, so --context is not used.")


_FILE_OPTIONS = {
    "mode": Option(
        help="If the model is not causal: a sliding window, or one pass using later frames."
    ),
    "preview": Option(metavar="PNG", help="Only write a picture of what the model sees."),
    "keyframes": Option(
        metavar="SECONDS", help="Faster: sample the nearest keyframe within this time, up to 0.5."
    ),
    "join": Option("--join", help="The files are the parts of one case; so are each folder's."),
    "parts": Option(
        metavar="ENDING",
        help="Join the videos whose names differ only in this ending; # is the number: '_#'.",
    ),
    "keep_features": Option("--keep-features", help="Also write NAME.npy, for another model."),
    "report": Option("--report", help="Also write NAME.html, and an archive's index.html."),
    "thumbnails": Option("--thumbnails", help="Write the report with a picture of each segment."),
    "truth": Option(metavar="PATH", help="Write the report with these labels: a file or a folder."),
    "subtitles": Option("--subtitles", help="Also write NAME.vtt."),
    "chapters": Option("--chapters", help="Also write NAME.chapters.vtt."),
    "overlay": Option("--overlay", help="Also write NAME.overlay.mp4, the video with its phases."),
    "font": Option(metavar="FILE", help="A TrueType font for --overlay."),
    "jobs": Option(metavar="N", min=1, max=256, help="Cases at once. Default: the cores, 2 to 16."),
    "cluster": Option(metavar="HOST:PORT", help="Run the cases on the Ray cluster with this head."),
    "workers": Option(
        metavar="N",
        min=1,
        max=4096,
        help="Models on the cluster. Default: one per GPU, or else node.",
    ),
}
FileOptions = Annotated[FileSettings, _FILE_OPTIONS]


@dataclass(frozen=True)
class LiveOptions:
    realtime: Annotated[
        bool, Option("--realtime", help="Play a recording at its own pace, as a live feed.")
    ] = False
    name: Annotated[
        list[str] | None, Option("--name", metavar="NAME", help="Live: each feed's name, in order.")
    ] = None
    events: Annotated[
        str | None, Option(metavar="PATH", help="Live: add events to a .jsonl file; - for stdout.")
    ] = None
    case_gap: Annotated[
        float, Option(metavar="S", help="Live: a longer gap starts a new case.")
    ] = LiveSettings.case_gap_s
    timeout: Annotated[
        float, Option(metavar="S", help="Live: a longer wait for a frame is no signal.")
    ] = LiveSettings.timeout_s
    give_up: Annotated[
        float | None, Option(metavar="S", help="Live: fail after so long without signal.")
    ] = None
    input_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Live: an FFmpeg option for the feeds.")
    ] = None
    serve: Annotated[bool, Option("--serve", help="Live: serve a page for the room.")] = False
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where to --serve. Beyond loopback, set $SPRM_TOKEN.")
    ] = "127.0.0.1:8765"
