"""The one planner: which files a run is to write, for named files and for archives alike.

A run is an archive's if it reads a folder and writes to one. Only then does it keep records, from
which a later run can resume, and an index.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from sprmamba_runtime._util.files import check_not_an_input, fingerprint, give_permissions
from sprmamba_runtime._util.folders import natural
from sprmamba_runtime.batch import earlier, views
from sprmamba_runtime.batch.cases import Case, find_cases
from sprmamba_runtime.batch.index import index_suffixes, write_index
from sprmamba_runtime.batch.ledger import Ledger, Record
from sprmamba_runtime.batch.names import INDEX, archive_names, plain_names
from sprmamba_runtime.batch.settings import FEATURES, REPORT, Settings
from sprmamba_runtime.batch.truths import match_truth
from sprmamba_runtime.batch.work import Job, Outcome, provenance_of
from sprmamba_runtime.batch.workers import LocalPool, Pool, Worker
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError, explained
from sprmamba_runtime.labels.cases import label_inputs
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.recognizer import Recognizer, holds_features
from sprmamba_runtime.results.debounce import lead_to_use
from sprmamba_runtime.results.output import Output
from sprmamba_runtime.results.provenance import Note, note_path, replaceable_note
from sprmamba_runtime.results.segments import Entry


@dataclass
class _Task:
    job: Job
    record: Record
    asked: dict[str, views.Inputs]


class Batch:
    """One run over files: `plan`, `run`, for an archive `write_index`, and `close`."""

    def __init__(
        self, inputs: list[Path], output: Output | None, bundle: Bundle, settings: Settings
    ) -> None:
        self._output = output
        self._bundle = bundle
        self._settings = settings
        self._stack = ExitStack()
        self._tasks: dict[str, _Task] = {}
        self._errors: dict[str, str] = {}
        self._stale: dict[str, Record] = {}  # of other videos that had these keys
        self._asked_of_reports: dict[str, views.Inputs] = {}
        self._lead = lead_to_use(settings.debounce, bundle.card.debounce)
        self.provenance = provenance_of(bundle, settings)
        self._setup = self.provenance.setup | {
            "another --format": settings.results,
            "another --join or --parts": "join"
            if settings.files.join
            else settings.files.parts or "",
        }
        self.listing = find_cases(inputs, output, settings.files.join, settings.files.parts)
        self._ledger = Ledger(
            output.folder if output else None, self.listing.is_archive, settings.overwrite
        )
        self._stack.callback(self._ledger.close)

    def close(self) -> None:
        self._stack.close()

    @cached_property
    def _pool(self) -> Pool:
        settings = self._settings
        scratch = self._ledger.scratch
        features_only = all(
            holds_features(part) for case in self.listing.cases for part in case.parts
        )
        if settings.files.cluster is not None:
            from sprmamba_runtime.batch.cluster import Assignment, ClusterPool

            paths = (path.absolute() for path in (self._bundle.folder, self.listing.root, scratch))
            assignment = Assignment(self.provenance, settings, features_only, *paths)
            return self._stack.enter_context(
                closing(ClusterPool(assignment, settings.files.cluster))
            )
        recognizer = Recognizer.open(self._bundle, settings.backend, features_only=features_only)
        return self._stack.enter_context(closing(LocalPool(Worker(recognizer, settings, scratch))))

    def plan(self) -> tuple[int, int]:
        """The numbers of cases that need work, and that are finished."""
        ledger = self._ledger
        truths = match_truth(self._settings.files.truth, self.listing.cases, self._settings.labels)
        sources = self._open_archive() if ledger.is_archive else {}
        cases = self.listing.cases
        if ledger.is_archive:
            names = archive_names(cases, {key: old.name for key, old in ledger.records.items()})
        else:
            names = plain_names(cases, self._output)
        if self._output:
            results = [ledger.path(name, self._settings.results) for name in names.values()]
            earlier.check_unmixed(self._output, results, self.provenance, ledger)
        for case, truth in zip(cases, truths, strict=True):
            record = Record(
                case.key,
                names[case.key],
                self._setup,
                sources.get(case.key, []),
                self._settings.input_fps,
            )
            try:
                self._plan(case, record, truth)
            except (SprmError, OSError) as error:
                if not ledger.is_archive:  # nothing is begun, since nothing could be resumed
                    raise
                self._errors[case.key] = explained(error)
        self._check_targets()
        return len(self._tasks), len(cases) - len(self._tasks) - len(self._errors)

    def _open_archive(self) -> dict[str, list[str]]:
        """Bring the records into line with this run. Returns the fingerprints of each case."""
        ledger = self._ledger
        ledger.open_records()
        foreign = [
            record
            for record in ledger.records.values()
            if earlier.difference(self._setup, record.setup)
        ]
        if foreign and not ledger.overwrite:
            what = earlier.difference(self._setup, foreign[0].setup)
            raise SprmError(
                f"{ledger.folder} holds results from {what}; choose another folder, or pass "
                "--overwrite to replace them all"
            )
        if foreign and self._pool:  # nothing is removed for a model that does not load
            for record in foreign:
                ledger.discard(record, spare=FEATURES)
        for suffix in index_suffixes(ledger, self._settings):
            ledger.check_replaceable(ledger.records.get("") or Record("", INDEX, {}), suffix)
        return earlier.follow_videos(self.listing, ledger)

    def _plan(self, case: Case, record: Record, truth: Track | None) -> None:
        if case.error:
            raise SprmError(case.error)
        ledger = self._ledger
        settings = self._settings
        of_video = not holds_features(case.parts[0])
        if not (of_video or ledger.is_archive) and (
            settings.files.overlay or settings.files.thumbnails
        ):
            raise SprmError(f"{case.parts[0]} holds features, so it has no pictures to write")
        if old := ledger.records.get(case.key):
            if change := old.change(record, settings.video_stream):
                self._stale[case.key] = old
                if not ledger.overwrite:
                    raise SprmError(
                        f"the results of {self.listing.root / case.key} were made from {change}; "
                        "choose another folder, or pass --overwrite"
                    )
            else:
                record = old
        results = ledger.path(record.name, settings.results)
        report = ledger.path(record.name, REPORT)
        links = views.Links.of(case.parts, report, ledger.folder if ledger.is_archive else None)
        wanted = [settings.results, *settings.files.extras(of_video)] if self._output else []
        missing = {suffix for suffix in wanted if not ledger.is_whole(record, suffix)}
        asked = views.asked_inputs(settings, self._lead, links, truth)
        for suffix in asked.keys() & wanted:
            if views.is_outdated(record.inputs.get(suffix, {}), asked[suffix], settings):
                missing.add(suffix)
        if REPORT in wanted:
            self._asked_of_reports[case.key] = asked[REPORT]
        if self._output:
            has_note = replaceable_note(results, ledger.overwrite)
            if not missing:
                if not has_note:  # earlier releases wrote none
                    self._write_note(case.parts, record)
                return
        finished = (results.absolute(), record.summary) if record.summary else None
        if missing & set(FEATURES):
            missing |= {settings.results, *FEATURES}
        if settings.results in missing:
            finished = None
        for suffix in missing:
            ledger.check_replaceable(record, suffix)
        title = case.key if ledger.is_archive else " + ".join(part.name for part in case.parts)
        suffixes = tuple(suffix for suffix in wanted if suffix in missing)
        job = Job(case.key, title, case.parts, suffixes, links, truth, finished)
        if REPORT in suffixes and report.is_file():
            reusable = ledger.is_whole(record, REPORT)
            job = replace(
                job, replaces_report=True, earlier_report=report.absolute() if reusable else None
            )
        self._tasks[case.key] = _Task(job, record, asked)

    def _check_targets(self) -> None:
        """No file that is to be written is an input, or a link to another case's file."""
        targets = []
        for task in self._tasks.values():
            for suffix in task.job.suffixes:
                targets.append(self._ledger.path(task.record.name, suffix))
                if suffix == self._settings.results:
                    targets.append(note_path(targets[-1]))
        files = self._settings.files
        read = [part for case in self.listing.cases for part in case.parts]
        read += [Path(task.job.truth.source) for task in self._tasks.values() if task.job.truth]
        read += [*label_inputs(files.truth), *self._bundle.files]
        check_not_an_input(targets, [*read, files.font, self._settings.labels.labels])
        taken = set()
        for target in targets:
            real = os.path.realpath(target)
            if real in taken:
                raise SprmError(f"{target} is another case's file; choose another -o")
            taken.add(real)

    def run(self, progress: Callable[[int, int], object]) -> Iterator[tuple[Job, Outcome]]:
        """Each case as it ends, with its files in place. `progress` counts in percent."""
        if not self._tasks:
            return
        jobs = [task.job for task in self._tasks.values()]
        meter = _Meter(jobs, progress)
        if self._ledger.is_archive:  # so that it does not end with one long case and idle cores
            jobs.sort(key=lambda job: -meter.sizes[job.key])
        with closing(self._pool.run(jobs, meter.set_share)) as outcomes:
            for job, outcome in outcomes:
                meter.set_share(job, 1)
                try:
                    outcome.written = self._store(self._tasks[job.key], outcome)
                except (SprmError, OSError) as error:
                    outcome.written = {}
                    outcome.errors.append(explained(error))
                if outcome.errors:
                    self._errors[job.key] = "; ".join(outcome.errors)
                yield self._tasks[job.key].job, outcome

    def _store(self, task: _Task, outcome: Outcome) -> dict[str, Path]:
        if outcome.summary is None or not outcome.written:
            return {}
        ledger = self._ledger
        job = task.job
        if ledger.is_archive and list(map(fingerprint, job.parts)) != task.record.sources:
            raise SprmError(f"{job.parts[0]} changed while it was read; run again when it is whole")
        record = replace(task.record, summary=outcome.summary)
        for suffix in task.asked.keys() & outcome.written.keys():
            holds = outcome.report_holds if suffix == REPORT else ()
            made = views.made_inputs(record.inputs.get(suffix, {}), task.asked[suffix], holds)
            record.inputs = record.inputs | {suffix: made}
        if REPORT in outcome.written:
            record.agreement = outcome.agreement
        results = ledger.path(record.name, self._settings.results)
        earlier.check_nothing_is_lost(results, outcome.summary)
        old_note = replaceable_note(results, ledger.overwrite)
        if job.key in self._stale:
            ledger.discard(self._stale.pop(job.key))
        ledger.commit(record, outcome.written)
        if not ledger.is_archive:
            earlier.settle_views(ledger, record, self._settings.results, old_note)
        self._write_note(job.parts, record)
        next(iter(outcome.written.values())).parent.rmdir()
        return {suffix: ledger.path(record.name, suffix) for suffix in outcome.written}

    def _write_note(self, parts: tuple[Path, ...], record: Record) -> None:
        assert record.summary is not None
        results = self._ledger.path(record.name, self._settings.results)
        earlier_note = self._ledger.earlier_status(note_path(results))
        Note(
            replace(self.provenance, precision=record.summary.precision or self._bundle.precision),
            "features" if holds_features(parts[0]) else "video",
            record.input_fps if record.summary.lacks_timestamps else None,
            bool(record.summary.cut_short),
            record.files,
            record.summary.duration_s,
            record.summary.lost_s,
            record.summary.video_stream,
        ).write(results)
        give_permissions(note_path(results), earlier_note)

    def entry(self, key: str) -> Entry:
        """How a case of the archive stands."""
        record = self._ledger.records.get(key)
        results = self._settings.results
        error = self._errors.get(key, "").replace(f"{self.listing.root}/", "") or None
        if record is None or key in self._stale or not self._ledger.is_whole(record, results):
            return Entry(key, None, error or f"{key} is no longer there, nor are its results")
        has_report = REPORT in record.files and self._ledger.path(record.name, REPORT).is_file()
        report = record.name + REPORT if has_report else None
        agreement = record.agreement if has_report else None
        return Entry(key, record.summary, error, record.name + results, report, agreement)

    def kept_extras(self) -> Counter[str]:
        """How many reports hold truth, and how many thumbnails, that this run did not ask for."""
        kept: Counter[str] = Counter()
        for key, asked in self._asked_of_reports.items():
            if record := self._ledger.records.get(key):
                kept.update(record.inputs.get(REPORT, {}).keys() - asked.keys())
        return kept

    def write_index(self) -> list[Path]:
        """Of this run's cases, and of earlier ones whose results are still there."""
        current = {case.key for case in self.listing.cases}
        keys = sorted(current | earlier.other_cases(self.listing, self._ledger), key=natural)
        entries = [
            entry for entry in map(self.entry, keys) if entry.case in current or entry.summary
        ]
        places = [self.listing.root, self._ledger.folder, self._bundle.folder]
        for number, entry in enumerate(entries):
            if entry.error:
                error = self._settings.without_folders(entry.error, places)
                entries[number] = replace(entry, error=error)
        record = self._ledger.records.get("") or Record("", INDEX, self._setup)
        return write_index(
            self._ledger, record, entries, self.provenance, self._settings, self._lead
        )


class _Meter:
    """Adds up the shares of jobs that several threads report, weighted by their bytes."""

    def __init__(self, jobs: list[Job], progress: Callable[[int, int], object]) -> None:
        self.sizes = {job.key: 1 + sum(map(_size, job.parts)) for job in jobs}
        self._progress = progress
        self._lock = threading.Lock()
        self._shares = dict.fromkeys(self.sizes, 0.0)
        self._done = 0.0
        self._total = sum(self.sizes.values())

    def set_share(self, job: Job, share: float) -> None:
        with self._lock:
            self._done += (share - self._shares[job.key]) * self.sizes[job.key]
            self._shares[job.key] = share
            self._progress(round(100 * self._done / self._total), 100)


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0  # noqa: PTH113 - it never raises
