"""Engines as a cache: built on this machine on first use, for its GPU and TensorRT version.

Run as a module, it builds one engine, so that a crash inside TensorRT ends only that process.
"""

import json
import logging
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from sprmamba_plugins.cache import CacheEntry
from sprmamba_plugins.driver import gpu
from sprmamba_plugins.host_build import source_digest
from sprmamba_plugins.tensorrt import create_plugin, register
from sprmamba_runtime import __version__
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.backends.cuda.device import BATCH
from sprmamba_runtime.backends.graph_bytes import without_functions
from sprmamba_runtime.bundle import (
    RECIPE_GRAPHS,
    SEQUENCE_GRAPH,
    STEP_GRAPH,
    WEIGHTS,
    Bundle,
)
from sprmamba_runtime.errors import BackendUnavailableError, SprmError
from sprmamba_runtime.video.capture import Layout

_log = logging.getLogger(__name__)

# "scan" is the bundle's temporal graph with the SelectiveScan plugin; "bodies" is it without.
# A layout stands for the recipe's graph, for such frames.
Kind = Literal["backbone", "fused", "scan", "bodies"] | Layout

_REVISION = 2  # of the networks and profiles below, so that older engines are not taken for these


def import_tensorrt() -> Any:
    try:
        import tensorrt
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(
            f"TensorRT does not import ({error}); install the package with its `tensorrt` extra, "
            "or on Jetson make the environment with --system-site-packages"
        ) from error
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < (10, 3):
        raise BackendUnavailableError(
            f"TensorRT is {tensorrt.__version__}; upgrade to 10.3 or later"
        )
    return tensorrt


@cache  # TensorRT keeps using the first logger that it is given
def logger(trt: Any) -> Any:
    return trt.Logger(trt.Logger.ERROR)


def build_engine(
    trt: Any, bundle: Bundle, kind: Kind, batch: int, timings: bytes = b""
) -> tuple[bytes, bytes]:
    """The serialised engine and the updated timing cache.

    A backbone has two profiles: one frame, and up to `batch` frames. A fused step takes up to
    `batch` rows. A sequence graph has two profiles: up to the longest window, and longer cases.
    """
    builder = trt.Builder(logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    config.max_aux_streams = 0
    timing_cache = config.create_timing_cache(timings)
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):
        timing_cache = config.create_timing_cache(b"")  # those timings are for another GPU
        config.set_timing_cache(timing_cache, False)

    def add_profile(smallest: int, usual: int, largest: int) -> None:
        profile = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            rest = tuple(tensor.shape)[1:]
            profile.set_shape(tensor.name, (smallest, *rest), (usual, *rest), (largest, *rest))
        config.add_optimization_profile(profile)

    # The network only points into `owner`, which must outlive the build.
    plugins = 0
    if isinstance(kind, Layout):
        graph = (bundle.folder / RECIPE_GRAPHS[kind.pixel_format]).read_bytes()
        owner = _parse(trt, network, graph)
        network.get_input(0).shape = (1, *kind.shape)
    elif kind == "backbone":
        owner = _parse(trt, network, bundle.gpu_backbone.read_bytes())
        add_profile(1, 1, 1)
        add_profile(2, batch, batch)
    elif kind == "fused":
        owner = _define_fused_step(trt, network, bundle)
        plugins = 1
        add_profile(1, 1, batch)
    else:
        graph = (bundle.folder / (STEP_GRAPH if bundle.causal else SEQUENCE_GRAPH)).read_bytes()
        if kind == "scan":  # before 10.7, TensorRT would take the bodies instead
            register(trt)
            graph = without_functions(graph)
            plugins = 2 * bundle.sizes.scans * bundle.sizes.stages * bundle.sizes.blocks
        owner = _parse(trt, network, graph)
        if not bundle.causal:
            # From 10.10, this lets the memory of a pass follow its length more closely.
            resizing = getattr(trt.PreviewFeature, "RUNTIME_ACTIVATION_RESIZE_10_10", None)
            if resizing is not None:
                config.set_preview_feature(resizing, True)
            for longest in (bundle.longest_context, bundle.longest_pass):
                add_profile(1, min(DEFAULT_CONTEXT, longest), longest)

    layers = map(network.get_layer, range(network.num_layers))
    found = sum(layer.type.name == "PLUGIN_V3" for layer in layers)
    if found < plugins:
        raise SprmError(f"the network has {found} plugin layers where it should have {plugins}")
    engine = builder.build_serialized_network(network, config)
    del owner
    if engine is None:
        raise SprmError(f"TensorRT {trt.__version__} gave no engine")
    return bytes(engine), bytes(timing_cache.serialize())


def _parse(trt: Any, network: Any, graph: bytes) -> object:
    parser = trt.OnnxParser(network, logger(trt))
    if not parser.parse(graph):
        raise SprmError(f"TensorRT cannot read the graph: {parser.get_error(0).desc()}")
    return parser, graph


def _define_fused_step(trt: Any, network: Any, bundle: Bundle) -> object:
    register(trt)
    weights = bundle.packed_weights()
    plugin = create_plugin(trt, "FusedStep", asdict(bundle.sizes) | {"weight_count": len(weights)})
    inputs = [
        network.add_input("features", trt.float32, (-1, bundle.sizes.feature_size)),
        network.add_input("handles", trt.int64, (-1, 2)),
        network.add_constant(weights.shape, trt.Weights(weights)).get_output(0),
    ]
    output = network.add_plugin_v3(inputs, [], plugin).get_output(0)
    output.name = "probabilities"
    network.mark_output(output)
    return weights, plugin


def engine_entry(bundle: Bundle, kind: Kind, machine: tuple[str, ...]) -> CacheEntry:
    content: object
    if isinstance(kind, Layout):
        content = bundle.hashes[RECIPE_GRAPHS[kind.pixel_format]]
    elif kind == "backbone":
        content = bundle.hashes[bundle.gpu_backbone.name]
    elif kind == "fused":  # it holds the weights in the kernel's layout
        content = bundle.hashes[WEIGHTS], bundle.sizes, source_digest()
    else:
        content = bundle.hashes[STEP_GRAPH if bundle.causal else SEQUENCE_GRAPH]
    return CacheEntry("engine", kind, content, machine, BATCH, _REVISION, __version__)


def _machine() -> tuple[str, ...]:
    return gpu().name, gpu().arch, gpu().cuda_version, import_tensorrt().__version__


def load_engine(bundle: Bundle, kind: Kind) -> Any:
    trt = import_tensorrt()
    register(trt)
    entry = engine_entry(bundle, kind, _machine())
    stored = entry.read()
    engine = _runtime(trt).deserialize_cuda_engine(stored) if stored else None
    if engine:
        return engine
    built = _build(bundle, kind)
    engine = _runtime(trt).deserialize_cuda_engine(built)
    if not engine:
        raise BackendUnavailableError(f"TensorRT cannot load the {kind} engine that it built")
    entry.write(built)
    return engine


@cache  # it must outlive its engines
def _runtime(trt: Any) -> Any:
    return trt.Runtime(logger(trt))


def _build(bundle: Bundle, kind: Kind) -> bytes:
    _log.info(
        "Building the %s engine for %s. This happens once and can take minutes.", kind, gpu().name
    )
    timings = CacheEntry("timings", _machine())
    with tempfile.TemporaryDirectory() as exchange:
        Path(exchange, "timings").write_bytes(timings.read() or b"")
        arguments = [str(bundle.folder.resolve()), bundle.precision, json.dumps(kind), exchange]
        done = subprocess.run(
            [sys.executable, "-m", __name__, *arguments],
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


def kind_from_json(text: str) -> Kind:
    kind: Any = json.loads(text)
    return Layout(*kind) if isinstance(kind, list) else kind


def _main(folder: str, precision: str, kind_json: str, exchange: str) -> None:
    kind = kind_from_json(kind_json)
    timings = Path(exchange, "timings")
    bundle = replace(Bundle.open(folder), precision=precision)
    with gpu().current():
        engine, updated = build_engine(import_tensorrt(), bundle, kind, BATCH, timings.read_bytes())
    timings.write_bytes(updated)
    Path(exchange, "engine").write_bytes(engine)


if __name__ == "__main__":
    _main(*sys.argv[1:])
