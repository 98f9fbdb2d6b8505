"""A loaded model that several threads keep busy, each with a case."""

import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime.batch.settings import Settings
from sprmamba_runtime.batch.work import Job, Outcome, Work
from sprmamba_runtime.recognizer import Recognizer

Outcomes = Generator[tuple[Job, Outcome], None, None]
Share = Callable[[Job, float], object]  # how much of a job is done, from 0 to 1


class Pool(Protocol):
    """Making one loads the model, or raises."""

    def run(self, jobs: Sequence[Job], share: Share) -> Outcomes:
        """Every job once, as it ends. Its files are still in the scratch folder."""

    def close(self) -> None: ...


def default_threads(cores: float) -> int:
    """At least two, so that one case is opened or written out while another is computed."""
    return min(16, max(2, int(cores)))


@dataclass
class Worker:
    recognizer: Recognizer
    settings: Settings
    scratch: Path
    cancelled: threading.Event = field(default_factory=threading.Event)

    def do(self, job: Job, share: Share = lambda job, share: None) -> Outcome:
        # A folder for each attempt: a worker that was given up for lost may still be writing.
        folder = self.scratch / os.urandom(8).hex()
        work = Work(
            self.recognizer, job, self.settings, folder, partial(share, job), self.cancelled
        )
        try:
            return work.do()
        except Exception as error:  # whatever one file provokes, the others are still run
            return Outcome(errors=[f"{job.parts[0]} failed: {type(error).__name__}: {error}"])


class LocalPool:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        threads = worker.settings.files.jobs or default_threads(usable_cores())
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="sprm-case")

    def run(self, jobs: Sequence[Job], share: Share) -> Outcomes:
        started = {self._threads.submit(self._worker.do, job, share): job for job in jobs}
        for future in as_completed(started):
            yield started[future], future.result()

    def close(self) -> None:
        self._worker.cancelled.set()
        self._threads.shutdown(cancel_futures=True)
