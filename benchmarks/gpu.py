"""The full-size model on a GPU, with random weights, so that nothing is downloaded."""

import copy
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import save, seconds
from sprmamba.model import Settings
from sprmamba_export.build import build_bundle
from sprmamba_export.torch_gpu import TorchGpuEncoder, open_torch_recognizer
from sprmamba_plugins.driver import CudaStream, HostDeviceBuffer, gpu
from sprmamba_plugins.launch import FusedStepLauncher, state_handle
from sprmamba_runtime import Recognizer, backends
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import BackendUnavailableError
from sprmamba_runtime.video.recipe import Recipe
from tests.models import random_checkpoint

FULL_RINGS = 64 * 256  # steps after which attention costs the most


def mean_ms(enqueue, wait, repeats, warm_up=20):
    def run(count):
        for _ in range(count):
            enqueue()
        wait()

    run(warm_up)
    return 1e3 * seconds(lambda: run(repeats))[0] / repeats


def latencies_ms(call, repeats=1000):
    times = []
    for _ in range(50 + repeats):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return {f"p{q}": float(np.percentile(times[50:], q)) for q in (50, 99)}


def fused_step_ms(bundle, cases):
    sizes, queue, launch = bundle.sizes, CudaStream(), FusedStepLauncher(bundle.sizes)
    states = [queue.zeros(4 * sizes.state_floats) for _ in range(cases)]
    buffers = [
        queue.constant(bundle.packed_weights()),
        queue.constant(np.array([state_handle(state.address) for state in states], np.int64)),
        queue.constant(np.random.default_rng(0).random((cases, sizes.feature_size), np.float32)),
        queue.zeros(4 * cases * sizes.phases),
    ]
    replay = queue.capture(lambda: launch(*(b.address for b in buffers), cases, queue.handle))
    return mean_ms(replay, queue.wait, 1000, warm_up=FULL_RINGS)


@torch.no_grad()
def pytorch_graph_step_ms(model):
    """The step's arithmetic alone: reading and writing the state are left out, in its favour."""
    model = copy.deepcopy(model).cuda()
    frame = torch.tensor([FULL_RINGS]).cuda()
    inputs = torch.rand(1, model.settings.feature_size).cuda(), frame, model.new_state().read()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        model.advance(*inputs)
    with torch.cuda.graph(graph, stream=stream):
        model.advance(*inputs)
    return mean_ms(graph.replay, torch.cuda.synchronize, 100)


def backbone_frames_per_s(bundle, checkpoint, batch):
    """PyTorch's backbone, with the upload of its frames."""
    queue, frames = CudaStream(), HostDeviceBuffer((batch, 224, 224, 3), np.uint8)
    features = queue.zeros(4 * batch * bundle.sizes.feature_size)
    queue.upload(frames)
    encoder = TorchGpuEncoder(checkpoint.backbone, bundle, queue)
    encode = encoder.bind(frames.address, features.address, batch)
    return 1e3 * batch / mean_ms(lambda: (queue.upload(frames), encode()), queue.wait, 30)


def pipeline_figures(recognizer):
    rng = np.random.default_rng(0)
    stream = recognizer.stream()
    picture = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    frames = rng.integers(0, 256, (512, 224, 224, 3), np.uint8)
    batches_s, _ = seconds(lambda: recognizer.push([stream] * len(frames), frames))
    return {
        "frame_to_phase_ms": latencies_ms(lambda: recognizer.push([stream], frames[:1])),
        "1080p_picture_to_phase_ms": latencies_ms(lambda: stream.push(picture)),
        "one_case_frames_per_s": len(frames) / batches_s,
    }


def main(folder):
    checkpoint, results = random_checkpoint("resnet50", Recipe(), Settings()), {}
    for precision in ("fp32", "fp16"):
        build_bundle(checkpoint, folder / precision, precision=precision, backend="onnx")
        bundle = Bundle.open(folder / precision)
        own = results[precision] = {
            "torch": pipeline_figures(open_torch_recognizer(bundle, checkpoint))
        }
        own["torch"]["backbone_frames_per_s"] = {
            n: backbone_frames_per_s(bundle, checkpoint, n) for n in (32, 256)
        }
        for name in ("cuda", "tensorrt", "tensorrt-scan"):
            try:
                backends.check_available(name)
            except BackendUnavailableError as error:
                own[name] = str(error)
            else:
                own[name] = pipeline_figures(Recognizer.open(bundle.folder, name))
    fused = {cases: fused_step_ms(bundle, cases) for cases in (1, 16)}
    pytorch = pytorch_graph_step_ms(checkpoint.temporal)
    results["step_ms"] = {"fused_by_streams": fused, "pytorch_graph": pytorch}
    results["pytorch_over_fused"] = pytorch / fused[1]
    save(f"gpu_{gpu().arch}", {"gpu": gpu().name, "driver_cuda": gpu().cuda_version, **results})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, gpu().current():
        main(Path(scratch))
