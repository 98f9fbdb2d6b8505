"""A loaded model that several threads keep busy, each with a case."""

import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime.batch.work import Job, Outcome, Settings, do_job
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.recognizer import Progress, Recognizer

Outcomes = Generator[tuple[Job, Outcome], None, None]
Share = Callable[[Job, float], object]  # how much of a job is done, from 0 to 1


class Pool(Protocol):
    """Making one loads the model, or raises."""

    def run(self, jobs: Sequence[Job], share: Share) -> Outcomes:
        """Every job once, as it ends. Its files are in a scratch folder, not at its targets."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Assignment:
    """What a worker needs to know."""

    model: Path
    identity: str
    backend: str
    features_only: bool
    settings: Settings
    root: Path  # of the inputs
    scratch: Path


def default_threads(cores: float) -> int:
    """At least two, so that one case is opened or written out while another is computed."""
    return min(16, max(2, int(cores)))


class Worker:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.recognizer = Recognizer.open(
            assignment.model, assignment.backend, features_only=assignment.features_only
        )
        if assignment.settings.model(self.recognizer.bundle).identity != assignment.identity:
            raise SprmError(f"a worker found another model in {assignment.model} than the run did")

    def do(self, job: Job, progress: Progress = lambda done, expected: None) -> Outcome:
        # A folder for each attempt: a worker that was given up for lost may still be writing.
        folder = self._assignment.scratch / os.urandom(8).hex()
        staged = replace(job, targets={suffix: folder / f"case{suffix}" for suffix in job.targets})
        try:
            outcome = do_job(self.recognizer, staged, self._assignment.settings, False, progress)
        except Exception as error:  # whatever one file provokes, the others are still run
            return Outcome(errors=[f"{job.parts[0]} failed: {type(error).__name__}: {error}"])
        for suffix, path in staged.targets.items():
            outcome.errors = [
                e.replace(str(path), str(job.targets[suffix])) for e in outcome.errors
            ]
        return outcome


class LocalPool:
    def __init__(self, assignment: Assignment) -> None:
        self._worker, self._stop = Worker(assignment), threading.Event()
        threads = assignment.settings.files.jobs or default_threads(usable_cores())
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="sprm-case")

    def run(self, jobs: Sequence[Job], share: Share) -> Outcomes:
        def do(job: Job) -> tuple[Job, Outcome]:
            def progress(done: int, expected: int | None) -> None:
                if self._stop.is_set():
                    raise KeyboardInterrupt
                if expected:
                    share(job, min(1, done / expected))

            return job, self._worker.do(job, progress)

        for future in as_completed([self._threads.submit(do, job) for job in jobs]):
            yield future.result()

    def close(self) -> None:
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)
