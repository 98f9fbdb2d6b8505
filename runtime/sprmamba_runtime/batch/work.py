"""One case's work, the same for a single file, an archive and a cluster."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sprmamba_runtime._util.files import new_file
from sprmamba_runtime.batch.cases import OVERLAY
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.bundle.features import NOTE_SUFFIX, FeatureWriter
from sprmamba_runtime.cli.file_options import FileOptions
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.recognizer import Progress, Recognizer, holds_features
from sprmamba_runtime.report import captions
from sprmamba_runtime.results.rows import WRITERS
from sprmamba_runtime.results.segments import SegmentTable
from sprmamba_runtime.results.summary import LOOKS_AHEAD, Model, Samples, Summary

# A case's files go by their suffixes.
REPORT, SUBTITLES, CHAPTERS = ".html", ".vtt", ".chapters.vtt"
FEATURES = (".npy", ".npy" + NOTE_SUFFIX)


@dataclass(frozen=True)
class Settings:
    """What all the cases of a run share."""

    files: FileOptions
    labels: LabelSettings
    results: str  # the suffix of result files
    context: int
    input_fps: float | None

    def model(self, bundle: Bundle) -> Model:
        described = [bundle.hashes, bundle.card.to_json(), bundle.settings]
        identity = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()
        notices = [bundle.card.caveat, LOOKS_AHEAD * self.looks_ahead(bundle)]
        return Model(bundle.card.labels, tuple(filter(None, notices)), identity)

    def looks_ahead(self, bundle: Bundle) -> bool:
        return self.files.mode.value == "offline" and not bundle.causal

    @property
    def report(self) -> bool:
        return self.files.report or self.files.thumbnails or self.files.truth is not None

    def extras(self, of_video: bool = True) -> list[str]:
        """The suffixes of the files that are asked for beside the results."""
        asked = {
            **dict.fromkeys(FEATURES, self.files.keep_features and of_video),
            REPORT: self.report,
            SUBTITLES: self.files.subtitles,
            CHAPTERS: self.files.chapters,
            OVERLAY: self.files.overlay and of_video,
        }
        return [suffix for suffix, wanted in asked.items() if wanted]


@dataclass(frozen=True)
class Job:
    title: str
    parts: tuple[Path, ...]
    targets: dict[str, Path] = field(default_factory=dict)  # the files to write, by suffix
    video_urls: tuple[str, ...] = ()  # as seen from the report
    truth: Track | None = None
    finished: tuple[Path, Summary] | None = None  # results that only need other files made of them


@dataclass
class Outcome:
    summary: Summary | None = None
    written: dict[str, Path] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def do_job(
    recognizer: Recognizer, job: Job, settings: Settings, overwrite: bool, progress: Progress
) -> Outcome:
    """A file appears only when it is whole. One that fails does not hold back the others."""
    outcome = Outcome()
    with _noting_errors(outcome):
        if job.finished:
            results, outcome.summary = job.finished
        else:
            outcome.summary = _predict(recognizer, job, settings, overwrite, progress)
            # Reports are passed around, so they name files without their folders.
            remarks = [outcome.summary.cut_short or "", *outcome.summary.warnings]
            for part in job.parts:
                remarks = [remark.replace(str(part), part.name) for remark in remarks]
            outcome.summary.cut_short, outcome.summary.warnings = remarks[0] or None, remarks[1:]
            first = (settings.results, *FEATURES)
            outcome.written = {kind: job.targets[kind] for kind in first if kind in job.targets}
            results = job.targets.get(settings.results, Path())
        tick = partial(progress, 0, None)
        views = _Views(recognizer.bundle, job, settings, outcome.summary, results, tick)
        for suffix, path in job.targets.items():
            if suffix not in outcome.written:
                with _noting_errors(outcome):
                    with new_file(path, overwrite) as scratch:
                        views.write(suffix, scratch)
                    outcome.written[suffix] = path
    return outcome


def _predict(
    recognizer: Recognizer, job: Job, settings: Settings, overwrite: bool, progress: Progress
) -> Summary:
    bundle, table, cut_short = recognizer.bundle, SegmentTable(), None
    with ExitStack() as stack:
        scratch = {
            suffix: stack.enter_context(new_file(job.targets[suffix], overwrite))
            for suffix in (settings.results, *FEATURES)
            if suffix in job.targets
        }
        write = features = None
        if path := scratch.get(settings.results):
            file = stack.enter_context(path.open("w", encoding="utf-8", newline=""))
            write = WRITERS[settings.results](file, bundle.card, settings.looks_ahead(bundle))
        if path := scratch.get(FEATURES[0]):
            features = FeatureWriter(stack.enter_context(path.open("wb")), bundle)
        run = recognizer.run(
            job.parts[0],
            settings.input_fps,
            mode="live" if settings.files.mode.value == "live" else "offline",
            context=settings.context,
            progress=progress,
            later_parts=job.parts[1:],
            keep_features=features.add if features else None,
            keyframes_s=settings.files.keyframes,
        )
        try:
            for time_s, prediction in stack.enter_context(closing(run)):
                table.add(time_s, prediction.phase, prediction.confidence)
                if write:
                    write(time_s, prediction)
        except TruncatedVideoError as error:
            cut_short = str(error)
        if features:
            scratch[FEATURES[1]].write_text(features.finish(bool(cut_short)), encoding="utf-8")
    return Summary(table.segments, run.starts_s, run.lacks_timestamps, run.warnings, cut_short)


@dataclass(frozen=True)
class _Views:
    """Writes the files that are made from a case's results. Each loads only what it needs."""

    bundle: Bundle
    job: Job
    settings: Settings
    summary: Summary
    results: Path
    tick: Callable[[], object]  # raises if the run is to stop

    def write(self, suffix: str, path: Path) -> None:
        model = self.settings.model(self.bundle)
        if suffix == OVERLAY:
            self._overlay(path, model)
        elif suffix == REPORT:
            path.write_text(self._report(model), encoding="utf-8")
        else:
            cues = captions.subtitles if suffix == SUBTITLES else captions.chapters
            path.write_text(cues(self.summary, model), encoding="utf-8")

    def _report(self, model: Model) -> str:
        from sprmamba_runtime.report.case_page import CasePage
        from sprmamba_runtime.report.truth import Truth

        job, summary, files = self.job, self.summary, self.settings.files
        samples, pictures, truth = Samples.read(self.results), [], None
        of_video = not holds_features(job.parts[0])
        if job.truth:
            from sprmamba_runtime.video.source import stated_fps

            fps = stated_fps(job.parts[0]) if of_video and job.truth.unit == "frames" else None
            truth = Truth.beside(
                job.truth, summary, samples, model.labels, self.settings.labels, fps
            )
        if files.thumbnails and of_video:
            from sprmamba_runtime.report.thumbnails import thumbnails
            from sprmamba_runtime.video.reader import Video

            fps, recipe = self.settings.input_fps, self.bundle.card.recipe
            video = Video(job.parts[0], fps, recipe, False, job.parts[1:], files.keyframes)
            pictures = thumbnails(video, summary.segments, samples.times_s, self.tick)
        return CasePage(job.title, model, summary, samples, job.video_urls, pictures, truth).html()

    def _overlay(self, path: Path, model: Model) -> None:
        from sprmamba_runtime.report.banner import Banner, find_font
        from sprmamba_runtime.report.overlay import write_overlay

        font, samples = (
            find_font(model.labels, self.settings.files.font),
            Samples.read(self.results),
        )
        write_overlay(
            path,
            list(zip(self.job.parts, self.summary.starts_s, strict=False)),
            self.settings.input_fps,
            lambda width: Banner(width, font, self.summary, samples, model),
            self.tick,
        )


@contextmanager
def _noting_errors(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except SprmError as error:
        outcome.errors.append(str(error))
