"""Bringing an archive's folder of results up to date."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from sprmamba_runtime._util.files import fingerprint
from sprmamba_runtime.batch.cases import Case, Listing, absolute, natural
from sprmamba_runtime.batch.ledger import Ledger, Record
from sprmamba_runtime.batch.names import INDEX, result_names
from sprmamba_runtime.batch.table import write_table
from sprmamba_runtime.batch.work import FEATURES, REPORT, Job, Outcome, Settings
from sprmamba_runtime.batch.workers import Assignment, LocalPool, Pool
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError, explained
from sprmamba_runtime.labels.track import Track
from sprmamba_runtime.recognizer import Progress, holds_features
from sprmamba_runtime.report.index_page import Entry, index_page

TABLE = ".csv"


def video_urls(parts: Iterable[Path], report: Path) -> tuple[str, ...]:
    """Relative, so that they hold when videos and reports are moved or served together."""
    folder = report.resolve().parent
    paths = (os.path.relpath(part.parent.resolve() / part.name, folder) for part in parts)
    return tuple(
        "./" + quote(os.fsencode(path)) for path in paths if not holds_features(Path(path))
    )


def setup_of(bundle: Bundle, settings: Settings) -> dict[str, str]:
    """What must be the same for results to stand side by side, by its name in a message."""
    mode = "offline" if settings.looks_ahead(bundle) else f"live {settings.context}"
    return {
        "another model": settings.model(bundle).identity,
        "another --mode or --context": "causal" if bundle.causal else mode,
        "another --keyframes": str(settings.files.keyframes or ""),
        "another --format": settings.results,
        "another --join or --parts": "join" if settings.files.join else settings.files.parts or "",
    }


@dataclass
class _Task:
    job: Job
    record: Record
    replaces: Record | None  # that of an earlier video of this name


class Indexing:
    """One run: `plan`, `run`, `write_index` and `close`."""

    def __init__(
        self, listing: Listing, bundle: Bundle, backend: str, settings: Settings, ledger: Ledger
    ) -> None:
        self._listing, self._bundle, self._backend = listing, bundle, backend
        self._settings, self._ledger, self._stack = settings, ledger, ExitStack()
        self._model, self._setup = settings.model(bundle), setup_of(bundle, settings)
        self._tasks: dict[str, _Task] = {}
        self._errors: dict[str, str] = {}
        self._stale: set[str] = set()  # keys whose stored results are of another video

    def close(self) -> None:
        self._stack.close()

    @cached_property
    def _pool(self) -> Pool:
        parts = (part for case in self._listing.cases for part in case.parts)
        assignment = Assignment(
            absolute(self._bundle.folder),
            self._model.identity,
            self._backend,
            all(map(holds_features, parts)),
            self._settings,
            self._listing.root,
            self._ledger.scratch,
        )
        if (address := self._settings.files.cluster) is None:
            return self._stack.enter_context(closing(LocalPool(assignment)))
        from sprmamba_runtime.batch.cluster import ClusterPool

        return self._stack.enter_context(closing(ClusterPool(assignment, address)))

    def plan(self, truth: dict[str, Track]) -> tuple[int, int]:
        """The numbers of cases that need work, and that are finished."""
        ledger = self._ledger
        foreign = [record for record in ledger.records.values() if record.setup != self._setup]
        if foreign and not ledger.overwrite:
            what = next(k for k, v in self._setup.items() if foreign[0].setup.get(k) != v)
            raise SprmError(
                f"{ledger.folder} holds results from {what}; choose another folder, or pass "
                "--overwrite to replace them all"
            )
        if foreign and self._pool:  # nothing is removed for a model that does not load
            for record in foreign:
                ledger.discard(record, spare=FEATURES)
        for suffix in self._index_suffixes:
            ledger.check_replaceable(self._index, suffix)
        earlier = {key: record.name for key, record in ledger.records.items()}
        names = result_names(self._listing.cases, earlier)
        for case in self._listing.cases:
            try:
                self._plan(case, names[case.key], truth.get(case.key))
            except (SprmError, OSError) as error:
                self._errors[case.key] = explained(error)
        return len(self._tasks), len(self._listing.cases) - len(self._tasks) - len(self._errors)

    def _plan(self, case: Case, name: str, truth: Track | None) -> None:
        if case.error:
            raise SprmError(case.error)
        ledger, settings = self._ledger, self._settings
        sources, old = list(map(fingerprint, case.parts)), ledger.records.get(case.key)
        if old and (change := _change(old, sources, settings.input_fps)):
            self._stale.add(case.key)
            if not ledger.overwrite:
                raise SprmError(
                    f"the results of {self._listing.root / case.key} were made from {change}; "
                    "choose another folder, or pass --overwrite"
                )
        replaces = old if case.key in self._stale else None
        record = Record(case.key, name, self._setup, sources, settings.input_fps)
        record = old if old and not replaces else record
        urls = video_urls(case.parts, ledger.path(name, REPORT))
        wanted = [settings.results, *settings.extras(not holds_features(case.parts[0]))]
        missing = {suffix for suffix in wanted if not ledger.is_whole(record, suffix)}
        shown = self._report_inputs(urls, truth)
        if REPORT in wanted and record.report_inputs != shown:
            missing.add(REPORT)
        if not missing:
            return
        finished = None
        if missing & {settings.results, *FEATURES} or record.summary is None:
            missing |= {settings.results, *(FEATURES if missing & set(FEATURES) else ())}
        else:
            finished = ledger.path(name, settings.results), record.summary
        for suffix in missing:
            ledger.check_replaceable(record, suffix)
        targets = {suffix: ledger.path(name, suffix) for suffix in wanted if suffix in missing}
        job = Job(case.key, case.parts, targets, urls, truth, finished)
        self._tasks[case.key] = _Task(job, record, replaces)

    def _report_inputs(self, urls: tuple[str, ...], truth: Track | None) -> str:
        files, labels = self._settings.files, self._settings.labels
        shown: list[object] = [urls, files.thumbnails]
        if truth:
            shown += [truth.starts.tolist(), truth.ends.tolist(), truth.words, truth.unit]
            shown += [labels.label_fps, labels.first_id, labels.gaps]
            shown += [labels.labels and fingerprint(labels.labels)]
        return hashlib.sha256(json.dumps(shown).encode()).hexdigest()

    def run(self, progress: Progress) -> Iterator[Entry]:
        """Each case as it ends. `progress` counts megabytes of input."""
        if not self._tasks:
            return
        sizes = {
            key: sum(int(source.partition(":")[0]) for source in task.record.sources)
            for key, task in self._tasks.items()
        }
        share = _Meter(sizes, progress)
        # The largest first, so that the run does not end with one long case and idle cores.
        jobs = [self._tasks[key].job for key in sorted(sizes, key=lambda key: -sizes[key])]
        with closing(self._pool.run(jobs, share)) as outcomes:
            for job, outcome in outcomes:
                share(job, 1)
                try:
                    self._store(self._tasks[job.title], outcome)
                except (SprmError, OSError) as error:
                    outcome.errors.append(explained(error))
                if outcome.errors:
                    self._errors[job.title] = "; ".join(outcome.errors)
                yield self._entry(job.title)

    def _store(self, task: _Task, outcome: Outcome) -> None:
        if outcome.summary is None or not outcome.written:
            return
        job = task.job
        if list(map(fingerprint, job.parts)) != task.record.sources:
            raise SprmError(f"{job.parts[0]} changed while it was read; run again when it is whole")
        record = replace(task.record, summary=outcome.summary)
        if REPORT in outcome.written:
            record.report_inputs = self._report_inputs(job.video_urls, job.truth)
        if task.replaces:
            self._ledger.discard(task.replaces)
            self._stale.remove(job.title)
        self._ledger.commit(record, outcome.written)
        next(iter(outcome.written.values())).parent.rmdir()

    def _entry(self, key: str) -> Entry:
        record, results = self._ledger.records.get(key), self._settings.results
        error = self._errors.get(key, "").replace(f"{self._listing.root}/", "") or None
        if record is None or key in self._stale or not self._ledger.is_whole(record, results):
            return Entry(key, None, error or f"{key} is no longer there, nor are its results")
        has_report = self._ledger.path(record.name, REPORT).is_file() and REPORT in record.files
        report = record.name + REPORT if has_report else None
        return Entry(key, record.summary, error, record.name + results, report)

    @property
    def _index(self) -> Record:
        return self._ledger.records.get("") or Record("", INDEX, self._setup)

    @property
    def _index_suffixes(self) -> list[str]:
        """A page that is there is kept up to date."""
        has_page = REPORT in self._index.files and self._ledger.path(INDEX, REPORT).exists()
        return [TABLE, REPORT] if self._settings.report or has_page else [TABLE]

    def write_index(self) -> tuple[list[Entry], list[Path]]:
        """Of this run's cases, and of earlier ones whose results are still there.

        Returns the entries of the former, and the files.
        """
        current = {case.key for case in self._listing.cases}
        keys = sorted(current | (self._ledger.records.keys() - {""}), key=natural)
        entries = [e for e in map(self._entry, keys) if e.case in current or e.summary]
        drafts = {
            suffix: self._ledger.scratch / (INDEX + suffix) for suffix in self._index_suffixes
        }
        write_table(drafts[TABLE], entries, self._model)
        if REPORT in drafts:
            drafts[REPORT].write_text(index_page(entries, self._model), encoding="utf-8")
        self._ledger.commit(self._index, drafts)
        files = [self._ledger.path(INDEX, suffix) for suffix in drafts]
        return [entry for entry in entries if entry.case in current], files


def _change(record: Record, sources: list[str], input_fps: float | None) -> str | None:
    if record.sources != sources:
        return "another file of that name, or an earlier state of it"
    if record.summary and record.summary.lacks_timestamps and record.input_fps != input_fps:
        return "another --input-fps"
    return None


class _Meter:
    """Adds up the shares of jobs that several threads report."""

    def __init__(self, sizes: dict[str, int], progress: Callable[[int, int], object]) -> None:
        self._sizes, self._progress, self._lock = sizes, progress, threading.Lock()
        self._shares = dict.fromkeys(sizes, 0.0)
        self._done, self._total = 0.0, sum(sizes.values())

    def __call__(self, job: Job, share: float) -> None:
        with self._lock:
            self._done += (share - self._shares[job.title]) * self._sizes[job.title]
            self._shares[job.title] = share
            self._progress(round(self._done / 1e6), round(self._total / 1e6))
