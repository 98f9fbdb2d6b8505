"""Engines as a cache: built on this machine on first use, for its GPU and TensorRT version."""

import logging
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from sprmamba_plugins.cache import CacheEntry
from sprmamba_plugins.driver import gpu
from sprmamba_plugins.host_build import source_digest
from sprmamba_plugins.tensorrt import register
from sprmamba_runtime import __version__
from sprmamba_runtime.backends.cuda.encoder import BATCH
from sprmamba_runtime.backends.trt import builder
from sprmamba_runtime.bundle import BACKBONE_GRAPH, SEQUENCE_GRAPH, STEP_GRAPH, WEIGHTS, Bundle
from sprmamba_runtime.errors import BackendUnavailableError

_log = logging.getLogger(__name__)


def engine_entry(bundle: Bundle, kind: builder.Kind, machine: tuple[str, ...]) -> CacheEntry:
    temporal = STEP_GRAPH if bundle.causal else SEQUENCE_GRAPH
    content: object = bundle.hashes[BACKBONE_GRAPH if kind == "backbone" else temporal]
    if kind == "fused":  # it holds the weights in the kernel's layout
        content = bundle.hashes[WEIGHTS], bundle.sizes, source_digest()
    return CacheEntry("engine", kind, content, machine, BATCH, __version__)


def _machine() -> tuple[str, ...]:
    return gpu().name, gpu().arch, gpu().cuda_version, builder.import_tensorrt().__version__


def load_engine(bundle: Bundle, kind: builder.Kind) -> Any:
    trt, entry = builder.import_tensorrt(), engine_entry(bundle, kind, _machine())
    register(trt)
    if (stored := entry.read()) and (engine := _runtime(trt).deserialize_cuda_engine(stored)):
        return engine
    built = _build(bundle, kind)
    if not (engine := _runtime(trt).deserialize_cuda_engine(built)):
        raise BackendUnavailableError(f"TensorRT cannot load the {kind} engine that it built")
    entry.write(built)
    return engine


@cache  # it must outlive its engines
def _runtime(trt: Any) -> Any:
    return trt.Runtime(builder.logger(trt))


def _build(bundle: Bundle, kind: builder.Kind) -> bytes:
    _log.info(
        "Building the %s engine for %s. This happens once and can take minutes.", kind, gpu().name
    )
    timings = CacheEntry("timings", _machine())
    with tempfile.TemporaryDirectory() as exchange:
        Path(exchange, "timings").write_bytes(timings.read() or b"")
        arguments = [str(bundle.folder.resolve()), kind, str(BATCH), exchange]
        done = subprocess.run(
            [sys.executable, "-m", builder.__name__, *arguments],
            cwd=exchange,  # so that no file of the user's is imported
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            lines = (done.stdout + done.stderr).strip().splitlines()
            said = [line for line in lines if "[E]" in line or "[ERROR]" in line][:2] + lines[-1:]
            raise BackendUnavailableError(
                f"TensorRT failed to build the {kind} engine (status {done.returncode}: "
                f"{' '.join(said) or 'no message; it may have run out of memory'})"
            )
        timings.write(Path(exchange, "timings").read_bytes())
        return Path(exchange, "engine").read_bytes()
