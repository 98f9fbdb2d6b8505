"""The same work on a running Ray cluster, whose nodes see the same files."""

import logging
import math
import os
import socket
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sprmamba_runtime.batch.settings import Settings
from sprmamba_runtime.batch.work import Job, Outcome, provenance_of
from sprmamba_runtime.batch.workers import Outcomes, Share, Worker, default_threads
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.recognizer import Recognizer
from sprmamba_runtime.results.provenance import Provenance

_log = logging.getLogger(__name__)

ATTEMPTS = 3
PATIENCE_S = 1800  # with no worker up; building TensorRT engines takes minutes
_HOST_BACKENDS = ("cpu", "onnx")


def _import_ray() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Else Ray finds this machine's address by routing to a public DNS server. A driver has no
    # need to: it takes the address of the node that it joins.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # it would upload the working folder
    try:
        import ray
    except ImportError as error:
        raise SprmError(
            "--cluster needs Ray; install the package with its `cluster` extra"
        ) from error
    return ray


def _connect(address: str) -> Any:
    """Join a cluster. It never starts one, since Ray's head asks cloud metadata services."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536) or "/" in host:
        raise SprmError("--cluster takes HOST:PORT of the cluster's head, such as 10.0.0.5:6379")
    try:  # Ray itself would keep trying for minutes
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise SprmError(f"no Ray cluster answers at {address} ({error})") from error
    ray = _import_ray()
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise SprmError(
            f"cannot join the Ray cluster at {address}, which takes being on one of its nodes "
            f"and having its token: {error}"
        ) from error
    return ray


@dataclass(frozen=True)
class Assignment:
    """What a worker needs to know."""

    provenance: Provenance
    settings: Settings
    features_only: bool
    model: Path
    root: Path  # of the inputs
    scratch: Path  # this run made it, so a node that sees it shares our files


class _RemoteWorker:
    def load(self, assignment: Assignment) -> tuple[str | None, str]:
        """The back end, or None and why not; and where this process is."""
        where = f"{socket.gethostname()}, process {os.getpid()}"
        settings = assignment.settings
        try:
            for path in (assignment.root, assignment.scratch):
                if not path.exists():
                    raise SprmError(f"it does not see {path}; share that folder with every node")
            recognizer = Recognizer.open(
                assignment.model, settings.backend, features_only=assignment.features_only
            )
            if provenance_of(recognizer.bundle, settings).setup != assignment.provenance.setup:
                raise SprmError(f"it finds another model in {assignment.model} than the run did")
        except (SprmError, OSError) as error:
            return None, f"the worker on {where} cannot start: {error}"
        self._worker = Worker(recognizer, settings, assignment.scratch)
        return recognizer.backend, where

    def do(self, job: Job) -> Outcome:
        return self._worker.do(job)


@dataclass(eq=False)
class _Slot:
    """A share of one node, and the worker in it."""

    node: str
    cpus: float
    gpus: float
    threads: int = 0
    actor: Any = None
    loading: Any = None
    failed_loads: int = 0
    running: dict[Any, Job] = field(default_factory=dict)


def plan_slots(nodes: list[dict[str, Any]], backend: str, workers: int | None) -> list[_Slot]:
    """One for each GPU, or else for each node; or `workers` of them, splitting those if need be."""
    offers = [(node["NodeID"], node["Resources"]) for node in nodes if node["Alive"]]
    has_gpus = any(offer.get("GPU") for _, offer in offers)
    on_gpus = backend not in _HOST_BACKENDS and (has_gpus or backend != "auto")
    whole = []
    for node, offer in offers:
        count = int(offer.get("GPU", 0)) if on_gpus else int(offer.get("CPU", 0) > 0)
        whole += [(node, offer.get("CPU", 0) / count) for _ in range(count)]
    if not whole:
        remedy = "where Ray does not find one, as on Jetson, use `ray start --num-gpus 1`"
        kind = f"GPU, which the {backend} back end needs; {remedy}" if on_gpus else "CPU"
        raise SprmError(f"the cluster has no {kind}")
    split = math.ceil((workers or len(whole)) / len(whole))
    slots = [
        _Slot(node, _request(cpus / split), _request(on_gpus / split))
        for _ in range(split)
        for node, cpus in whole
    ]
    return slots[:workers]


def _request(amount: float) -> float:
    """Ray takes whole numbers, or fractions of one."""
    return math.floor(amount) or math.floor(1000 * amount) / 1000


class ClusterPool:
    def __init__(self, assignment: Assignment, address: str) -> None:
        self._assignment = assignment
        self._ray = _connect(address)
        self._waiting: deque[Job] = deque()
        self._attempts: Counter[str] = Counter()  # that ended with a worker's loss, by key
        self._failed_once: set[str] = set()
        files = assignment.settings.files
        try:
            self._class = self._ray.remote(_RemoteWorker)
            self._slots = plan_slots(self._ray.nodes(), assignment.settings.backend, files.workers)
            _log.info("Waiting for the cluster to start %d worker(s).", len(self._slots))
            for slot in self._slots:
                slot.threads = files.jobs or default_threads(slot.cpus)
                self._start(slot)
            while all(slot.loading for slot in self._slots):
                self._wait()
        except BaseException:
            self.close()
            raise

    def run(self, jobs: Sequence[Job], share: Share) -> Outcomes:
        for job in jobs:  # the workers have another working folder
            self._waiting.append(replace(job, parts=tuple(part.absolute() for part in job.parts)))
        while self._waiting or any(slot.running for slot in self._slots):
            self._hand_out()
            yield from self._wait()

    def close(self) -> None:
        self._ray.shutdown()  # which ends our workers, and leaves the cluster running

    def _start(self, slot: _Slot) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        slot.actor = self._class.options(
            num_cpus=slot.cpus,
            num_gpus=slot.gpus,
            max_concurrency=slot.threads,
            scheduling_strategy=NodeAffinitySchedulingStrategy(slot.node, soft=True),
        ).remote()
        slot.loading = slot.actor.load.remote(self._assignment)

    def _hand_out(self) -> None:
        """Evenly. A case's last attempt has a worker to itself, in case it is what kills them."""
        ready = [slot for slot in self._slots if not slot.loading]
        while self._waiting:
            free = [
                slot
                for slot in ready
                if not slot.running
                or (
                    len(slot.running) < slot.threads
                    and not any(map(self._is_suspect, [self._waiting[0], *slot.running.values()]))
                )
            ]
            if not free:
                return
            slot = min(free, key=lambda slot: len(slot.running))
            job = self._waiting.popleft()
            slot.running[slot.actor.do.remote(job)] = job

    def _is_suspect(self, job: Job) -> bool:
        return self._attempts[job.key] == ATTEMPTS - 1

    def _wait(self) -> list[tuple[Job, Outcome]]:
        """Take the next answer, and return the jobs that it ends."""
        owners = {ref: s for s in self._slots for ref in [s.loading, *s.running] if ref}
        busy = any(slot.running for slot in self._slots)
        deadline = time.monotonic() + PATIENCE_S
        answered = list[Any]()
        while not answered:
            if not busy and time.monotonic() > deadline:
                raise SprmError(f"the cluster started no worker in {PATIENCE_S // 60} minutes")
            answered, _ = self._ray.wait(list(owners), timeout=1)
        slot = owners[answered[0]]
        try:
            answer = self._ray.get(answered[0])
        except self._ray.exceptions.RayError as error:
            return self._replace(slot, error)
        if not slot.loading:
            job = slot.running.pop(answered[0])
            if answer.summary or job.key in self._failed_once:
                return [(job, answer)]
            self._failed_once.add(job.key)  # the fault may be the network's, or that node's
            self._waiting.append(job)
            return []
        backend, where = answer
        if backend is None:
            raise SprmError(where)
        _log.info("A worker on %s uses the %s back end.", where, backend)
        slot.loading = None
        slot.failed_loads = 0
        return []

    def _replace(self, slot: _Slot, error: Exception) -> list[tuple[Job, Outcome]]:
        slot.failed_loads += bool(slot.loading)
        if slot.failed_loads == ATTEMPTS:
            cause = str(error).strip().rpartition("\n")[2]
            raise SprmError(f"a worker cannot start; is this package on every node? ({cause})")
        _log.warning("A worker was lost. Starting another.")
        given_up = []
        for job in slot.running.values():
            self._attempts[job.key] += 1
            if self._attempts[job.key] < ATTEMPTS:
                self._waiting.appendleft(job)
            else:
                lost = f"{job.parts[0]} lost its worker {ATTEMPTS} times; is it out of memory?"
                given_up.append((job, Outcome(errors=[lost])))
        slot.running.clear()
        self._ray.kill(slot.actor)
        self._start(slot)
        return given_up
