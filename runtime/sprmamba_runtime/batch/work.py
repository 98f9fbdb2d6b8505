"""One case's work, the same for a single file, an archive and a cluster."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sprmamba_runtime.batch.settings import FEATURES, OVERLAY, REPORT, SUBTITLES, Settings
from sprmamba_runtime.batch.views import THUMBNAILS, TRUTH, Links
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.bundle.features import FeatureWriter
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.labels.recording import Recording
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.recognizer import Recognizer, holds_features
from sprmamba_runtime.report import captions
from sprmamba_runtime.report.rereading import EarlierReport, Thumbnails
from sprmamba_runtime.results.debounce import lead_to_use
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.rows import Samples, read_results, row_writer
from sprmamba_runtime.results.segments import SegmentTable, Span, Summary


@dataclass(frozen=True)
class Job:
    key: str  # of its case
    title: str
    parts: tuple[Path, ...]
    suffixes: tuple[str, ...] = ()  # of the files to write
    links: Links = field(default_factory=Links)
    truth: Track | None = None
    finished: tuple[Path, Summary] | None = None  # results that only need other files made of them
    replaces_report: bool = False
    earlier_report: Path | None = None  # if that is as we wrote it, and of the same video


@dataclass
class Outcome:
    summary: Summary | None = None
    written: dict[str, Path] = field(default_factory=dict)  # whole files, by suffix
    errors: list[str] = field(default_factory=list)
    report_holds: list[str] = field(default_factory=list)  # of the extras
    agreement: float | None = None  # with the report's truth, in percent
    truth_read_as: str | None = None


def provenance_of(bundle: Bundle, settings: Settings) -> Provenance:
    return Provenance.of(
        bundle,
        settings.files.mode.value,
        settings.context,
        settings.files.keyframes,
        settings.keep_blank,
    )


@dataclass
class Work:
    """A job that is being done. Its files go to a scratch `folder`."""

    recognizer: Recognizer
    job: Job
    settings: Settings
    folder: Path
    share: Callable[[float], object]  # is told how much is done, from 0 to 1
    cancelled: threading.Event
    _outcome: Outcome = field(default_factory=Outcome)
    _warnings: list[str] = field(default_factory=list)

    def do(self) -> Outcome:
        """A file that fails does not hold back the others."""
        outcome = self._outcome
        with self._noting_errors(self.settings.results):
            results, outcome.summary = self.job.finished or self._predict()
            for suffix in self.job.suffixes:
                with self._noting_errors(suffix):
                    if suffix not in (self.settings.results, *FEATURES):
                        self._draw(suffix, results, outcome.summary)
                    outcome.written[suffix] = self._path(suffix)
        return outcome

    @contextmanager
    def _noting_errors(self, suffix: str) -> Iterator[None]:
        try:
            yield
        except SprmError as error:
            self._outcome.errors.append(str(error))
        except OSError as error:
            self._outcome.errors.append(
                f"cannot make the {suffix} file of {self.job.title}: {error.strerror}"
            )

    def _path(self, suffix: str) -> Path:
        self.folder.mkdir(exist_ok=True)
        return self.folder / f"case{suffix}"

    def _progress(self, done: int = 0, expected: int | None = None) -> None:
        if self.cancelled.is_set():
            raise SprmError("the run was stopped")
        if expected:
            self.share(min(1, done / expected))

    def _predict(self) -> tuple[Path, Summary]:
        settings = self.settings
        bundle = self.recognizer.bundle
        table = SegmentTable()
        unfamiliar = SegmentTable()
        write = features = cut_short = None
        lost_s = []
        results = Path()
        with ExitStack() as stack:
            if settings.results in self.job.suffixes:
                results = self._path(settings.results)
                file = stack.enter_context(results.open("w", encoding="utf-8", newline=""))
                looks_ahead = provenance_of(bundle, settings).mode == "offline"
                write = row_writer(file, settings.results, bundle.card, looks_ahead)
            if FEATURES[0] in self.job.suffixes:
                features = FeatureWriter(
                    stack.enter_context(self._path(FEATURES[0]).open("wb")), bundle
                )
            run = self.recognizer.run(
                self.job.parts[0],
                settings.input_fps,
                mode=settings.files.mode.value,
                context=settings.context,
                progress=self._progress,
                later_parts=self.job.parts[1:],
                keep_features=features.add if features else None,
                keyframes_s=settings.files.keyframes,
                keep_blank=settings.keep_blank,
                video_stream=settings.video_stream,
            )
            try:
                for time_s, prediction in stack.enter_context(closing(run)):
                    table.add(time_s, prediction.phase, prediction.confidence)
                    if prediction.familiar is False:
                        unfamiliar.add(time_s, "", 0)
                    if write:
                        write(time_s, prediction)
            except TruncatedVideoError as error:
                cut_short = self._without_folders(str(error))
                lost_s = error.lost_s
            if features:
                self._path(FEATURES[1]).write_text(features.finish(bool(cut_short)), "utf-8")
        self._warnings = run.warnings
        warnings = list(map(self._without_folders, run.warnings))
        return results, Summary(
            table.segments,
            run.starts_s,
            run.lacks_timestamps,
            warnings,
            cut_short,
            run.blanks,
            [(stretch.start_s, stretch.end_s) for stretch in unfamiliar.segments],
            lost_s,
            run.video_stream,
            bundle.precision,
        )

    def _without_folders(self, remark: str) -> str:
        return self.settings.without_folders(remark, self.job.parts)

    def _draw(self, suffix: str, results: Path, summary: Summary) -> None:
        """Write a file that is made from the results. Each kind loads only what it needs."""
        path = self._path(suffix)
        provenance = provenance_of(self.recognizer.bundle, self.settings)
        lead = lead_to_use(self.settings.debounce, self.recognizer.bundle.card.debounce)
        if suffix == OVERLAY:
            from sprmamba_runtime.report.banner import Banner, find_font
            from sprmamba_runtime.report.overlay import write_overlay

            font = find_font(provenance.labels, self.settings.files.font)
            samples = read_results(results)
            write_overlay(
                path,
                list(zip(self.job.parts, summary.starts_s, strict=False)),
                self.settings.input_fps,
                summary.video_stream,
                lambda width: Banner(width, font, summary, samples, provenance),
                self._progress,
                self._warnings,
            )
        elif suffix == REPORT:
            path.write_text(self._report(results, summary, provenance, lead), encoding="utf-8")
        else:
            cues = captions.subtitles if suffix == SUBTITLES else captions.chapters
            path.write_text(cues(summary, provenance, lead), encoding="utf-8")

    def _report(self, results: Path, summary: Summary, provenance: Provenance, lead: int) -> str:
        from sprmamba_runtime.report.pages import Attachments, case_page
        from sprmamba_runtime.report.playback import describe_part
        from sprmamba_runtime.scoring.agreement import Agreement

        job = self.job
        outcome = self._outcome
        samples = read_results(results)
        earlier = EarlierReport(job.earlier_report)
        keeps_extras = not self.settings.overwrite
        truth = earlier.truth if keeps_extras else []
        remarks = []
        try:
            truth = self._truth(job.truth, summary, samples) if job.truth else truth
        except SprmError as error:
            if not job.replaces_report:
                raise
            truth = []  # else the earlier report would go on claiming its agreement
            outcome.errors.append(str(error))
            remarks.append(f"The truth is left out: {self._without_folders(str(error))}")
        pictures: Thumbnails = {}
        if self.settings.files.thumbnails or (keeps_extras and earlier.thumbnails):
            pictures = earlier.thumbnails if job.finished else {}
            if job.links.video_urls:
                pictures = pictures or self._thumbnails(summary, samples)
                outcome.report_holds.append(THUMBNAILS)
        if truth:
            outcome.report_holds.append(TRUTH)
            outcome.agreement = Agreement(truth, summary.spans, provenance.labels).percent
        files = zip(job.parts, job.links.video_urls, summary.starts_s, strict=False)
        parts = [describe_part(path, url, start_s) for path, url, start_s in files]
        attached = Attachments(
            parts, job.links.overlay_name, job.links.index_url, truth, pictures, remarks
        )
        return case_page(job.title, provenance, summary, samples, lead, attached)

    def _truth(self, track: Track, summary: Summary, samples: Samples) -> list[Span]:
        from sprmamba_runtime.scoring.agreement import spans_of
        from sprmamba_runtime.scoring.pairing import pair_results

        job = self.job
        of_video = not holds_features(job.parts[0])
        recording = Recording("the video", math.floor(summary.duration_s + 0.5))
        if of_video:
            recording.videos = job.parts
            recording.input_fps = self.settings.input_fps
            recording.video_stream = summary.video_stream
        scored, how = pair_results(job.title, samples, track, recording, self.settings.labels)
        self._outcome.truth_read_as = how
        return spans_of(samples.labels, scored.truth)

    def _thumbnails(self, summary: Summary, samples: Samples) -> Thumbnails:
        from sprmamba_runtime.report.thumbnails import thumbnails
        from sprmamba_runtime.video.reader import Video

        job = self.job
        video = Video(
            job.parts[0],
            self.settings.input_fps,
            self.recognizer.bundle.card.recipe,
            job.parts[1:],
            self.settings.files.keyframes,
            self._warnings,
            summary.video_stream,
            keep_blank=True,
        )
        return thumbnails(video, summary, samples, self._progress)
