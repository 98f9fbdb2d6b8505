"""Stock runtimes and decoders, set up as their experts would.

OpenVINO, NNCF, torchcodec and decord are each left out if they are not installed.
"""

import logging
import math
import os
from importlib.util import find_spec
from types import SimpleNamespace

import av
import cv2
import numpy as np
import onnxruntime
from onnxruntime import quantization

from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime.backends.cpu.openvino import import_openvino


def onnxruntime_backbone(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(graph, options)
    return SimpleNamespace(encode=lambda frames: session.run(None, {"frames": frames})[0])


def onnxruntime_int8(graph, frames, path, reduce_range):
    """Its own static quantisation, per channel. `reduce_range` is for CPUs without VNNI."""

    class Reader(quantization.CalibrationDataReader):
        batches = ({"frames": frame[None]} for frame in frames)

        def get_next(self):
            return next(self.batches, None)

    logging.disable(logging.WARNING)
    quantization.quantize_static(
        graph,
        path,
        Reader(),
        op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
    )
    return onnxruntime_backbone(path)


def openvino_backbones(graph, frames):
    if not find_spec("openvino"):
        return {}
    core = import_openvino().Core()
    exact = core.read_model(graph)
    exact.reshape([1, *frames.shape[1:]])

    def load(model, precision):
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
        settings["INFERENCE_NUM_THREADS"] = usable_cores()
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return SimpleNamespace(
            encode=lambda batch: np.concatenate([request.infer([one[None]])[0] for one in batch])
        )

    backbones = {"openvino_fp32": load(exact, "f32")}
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        backbones["openvino_bf16"] = load(exact, "bf16")
    if find_spec("nncf"):  # its own quantiser; it misreads the graphs of ONNX Runtime's
        os.environ["NNCF_CI"] = "1"  # no telemetry
        import nncf

        samples = nncf.Dataset(list(frames[:, None]))
        rounded = nncf.quantize(exact, samples, subset_size=len(frames))
        backbones["openvino_int8"] = load(rounded, "f32")
    return backbones


def backbones(graph, calibration, folder):
    """Each has `encode`, by its name."""
    return {
        "onnxruntime_fp32": onnxruntime_backbone(graph),
        "onnxruntime_int8": onnxruntime_int8(graph, calibration, folder / "8.onnx", False),
        "onnxruntime_int7": onnxruntime_int8(graph, calibration, folder / "7.onnx", True),
        **openvino_backbones(graph, calibration),
    }


def quickest_resize(rgb):
    """Bilinear, and without trimming the border, so it does not give the model's own pictures."""
    return np.ascontiguousarray(cv2.resize(rgb, (250, 250))[None, 13:237, 13:237])


def pyav_frames(path):
    """It seeks only when there is a keyframe on the way to the next sample."""
    with av.open(str(path)) as file:
        stream = file.streams.video[0]
        stream.thread_type = "AUTO"
        start = stream.start_time
        keys = [entry.timestamp for entry in stream.index_entries if entry.is_keyframe]
        frames = file.decode(stream)
        reached = -math.inf
        for second in range(math.ceil(stream.duration * stream.time_base)):
            wanted = start + int(second / stream.time_base)
            if any(reached < key <= wanted for key in keys):
                file.seek(wanted, stream=stream)
                frames = file.decode(stream)
            frame = next((frame for frame in frames if frame.pts >= wanted), None)
            if frame is None:
                return
            reached = frame.pts
            yield frame.to_ndarray(format="rgb24")


def torchcodec_frames(path):
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=usable_cores())
    stream = decoder.metadata
    for second in np.arange(stream.begin_stream_seconds, stream.end_stream_seconds):
        yield decoder.get_frame_played_at(second).data.numpy()


def decord_frames(path):
    from decord import VideoReader

    reader = VideoReader(str(path), num_threads=usable_cores())
    for number in range(0, len(reader), round(reader.get_avg_fps())):
        yield reader[number].asnumpy()


def decoders():
    """Each takes a path, and yields an RGB picture a second."""
    optional = {"torchcodec": torchcodec_frames, "decord": decord_frames}
    installed = {name: frames for name, frames in optional.items() if find_spec(name)}
    return {"pyav_seeking": pyav_frames, **installed}
