"""The whole pipeline on a GPU, at full size, beside PyTorch's own CUDA graph of it."""

import copy
import json
import tempfile
import time

import numpy as np
import torch

from benchmarks.harness import save, seconds
from sprmamba_export.recipe_graph import torch_recipe
from sprmamba_export.torch_gpu import for_inference, open_torch_recognizer
from sprmamba_plugins.driver import CudaStream, gpu
from sprmamba_runtime import Recognizer, backends
from sprmamba_runtime.backends.self_test import FULL_SIZE, bordered_frames
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.video.capture import CapturedFrame
from tests.gpu.full_size import full_bundle, full_checkpoint

FULL_RINGS = 64 * 256  # steps after which attention costs the most
REPEATS = 500
WARM_UP = 20


def latencies_ms(call):
    times = []
    for _ in range(WARM_UP + REPEATS):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return {f"p{q}": float(np.percentile(times[WARM_UP:], q)) for q in (50, 99)}


def late_stream(recognizer):
    """The step's time depends on the frame's number, the state's first word, and on no other."""
    stream = recognizer.stream()
    own = CudaStream()
    own.send(stream.step.state.address, np.array([FULL_RINGS], np.int32))
    own.wait()
    return stream


def frames_per_s(recognizer, streams):
    """From pictures on the host that have been through the recipe, as in a file run."""
    side = recognizer.bundle.card.recipe.size
    pictures = np.random.default_rng(0).integers(0, 256, (len(streams), side, side, 3), np.uint8)
    recognizer.push(streams, pictures)
    elapsed_s, _ = seconds(lambda: [recognizer.push(streams, pictures) for _ in range(WARM_UP)])
    return WARM_UP * len(streams) / elapsed_s


def pipeline_figures(recognizer, frame):
    stream = late_stream(recognizer)
    on_device = torch.from_numpy(frame).cuda()
    feeds = [late_stream(recognizer) for _ in range(32)]
    return {
        "device_1080p_to_phase_ms": latencies_ms(lambda: stream.push(on_device)),
        "host_1080p_to_phase_ms": latencies_ms(lambda: stream.push(frame)),
        "recipe_on_device": not isinstance(recognizer.prepare(CapturedFrame(frame)), np.ndarray),
        "frames_per_s": {
            "32 streams": frames_per_s(recognizer, feeds),
            "2 streams": frames_per_s(recognizer, feeds[:2]),
            "32 of one stream": frames_per_s(recognizer, [stream] * 32),
        },
    }


@torch.no_grad()
def pytorch_graph_ms(checkpoint, frame, half):
    """From a device frame to probabilities on the host. In its favour, the state is not updated."""
    recipe = torch_recipe(checkpoint.card.recipe, *FULL_SIZE).cuda()
    backbone = for_inference(checkpoint.backbone, half).cuda()
    model = copy.deepcopy(checkpoint.temporal).cuda()
    state = torch.tensor([FULL_RINGS]).cuda(), model.new_state().read()
    on_device = torch.from_numpy(frame)[None].cuda()

    def run():
        logits, _ = model.advance(backbone(recipe(on_device)[0]), *state)
        return logits.softmax(-1)

    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        with torch.cuda.stream(stream):
            run()
        with torch.cuda.graph(graph, stream=stream):
            probabilities = run()
    return latencies_ms(lambda: (graph.replay(), probabilities.cpu()))


def measure(precision, scratch):
    bundle = Bundle.open(full_bundle(precision, scratch))
    frame = bordered_frames(FULL_SIZE)[0].pixels
    own = {"torch": pipeline_figures(open_torch_recognizer(bundle, full_checkpoint()), frame)}
    for name, reason in backends.why_unavailable().items():
        if name not in ("cpu", "onnx") and not reason:
            own[name] = pipeline_figures(Recognizer.open(bundle, name), frame)
    theirs_ms = pytorch_graph_ms(full_checkpoint(), frame, precision == "fp16")
    for figures in own.values():
        ours_ms = figures["device_1080p_to_phase_ms"]
        figures["speed_over_pytorch_graph"] = theirs_ms["p50"] / ours_ms["p50"]
    return own | {"pytorch_graph_ms": theirs_ms}


def main():
    results = {"gpu": gpu().name, "driver_cuda": gpu().cuda_version}
    with tempfile.TemporaryDirectory() as scratch, gpu().current():
        results["fp16"] = measure("fp16", scratch)
        print("fp16:", json.dumps(results["fp16"]))  # now, in case the time runs out
        results["fp32"] = measure("fp32", scratch)
    save(f"gpu_{gpu().arch}", results)


if __name__ == "__main__":
    main()
