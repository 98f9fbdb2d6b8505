"""Building engines from a bundle. It takes the TensorRT module as an argument.

Run as a module, it builds one engine, so that a crash inside TensorRT ends only that process.
"""

import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, Literal

from sprmamba_plugins.driver import gpu
from sprmamba_plugins.tensorrt import create_plugin, register
from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime.backends.graph_bytes import without_functions
from sprmamba_runtime.bundle import BACKBONE_GRAPH, SEQUENCE_GRAPH, STEP_GRAPH, Bundle
from sprmamba_runtime.errors import BackendUnavailableError, SprmError

# "scan" is the bundle's temporal graph with the SelectiveScan plugin; "bodies" is it without.
Kind = Literal["backbone", "fused", "scan", "bodies"]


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

    A backbone has two profiles: one frame, and `batch` frames. A fused step takes up to `batch`
    streams. A sequence graph has two profiles: live windows, and whole cases.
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
    if kind == "backbone":
        owner, plugins = _parse(trt, network, (bundle.folder / BACKBONE_GRAPH).read_bytes()), 0
        add_profile(1, 1, 1)
        add_profile(batch, batch, batch)
    elif kind == "fused":
        owner, plugins = _define_fused_step(trt, network, bundle), 1
        add_profile(1, 1, batch)
    else:
        graph, plugins = (
            (bundle.folder / (STEP_GRAPH if bundle.causal else SEQUENCE_GRAPH)).read_bytes(),
            0,
        )
        if kind == "scan":  # before 10.7, TensorRT would take the bodies instead
            register(trt)
            n = bundle.sizes
            graph, plugins = without_functions(graph), 2 * n.scans * n.stages * n.blocks
        owner = _parse(trt, network, graph)
        if not bundle.causal:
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


def _main(folder: str, kind: Any, batch: str, exchange: str) -> None:
    timings = Path(exchange, "timings")
    with gpu().current():
        trt, bundle = import_tensorrt(), Bundle.open(folder)
        engine, updated = build_engine(trt, bundle, kind, int(batch), timings.read_bytes())
    timings.write_bytes(updated)
    Path(exchange, "engine").write_bytes(engine)


if __name__ == "__main__":
    _main(*sys.argv[1:])
