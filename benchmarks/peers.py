"""What stock tools give: the research way, the stock export, and other runtimes' backbones."""

import logging
from importlib.util import find_spec
from itertools import count

import cv2
import onnxruntime
import torch
from onnxruntime import quantization


def opencv_frames(path):
    """A sample a second, in BGR."""
    capture = cv2.VideoCapture(str(path))
    fps = round(capture.get(cv2.CAP_PROP_FPS))
    for number in count():
        if not capture.grab():
            return
        if number % fps == 0:
            yield capture.retrieve()[1]


def stock_frames(bgr):
    return cv2.cvtColor(cv2.resize(bgr, (250, 250))[13:237, 13:237], cv2.COLOR_BGR2RGB)[None]


def stock_int8(graph, frames, path):
    """ONNX Runtime's own static quantisation, per channel, with min-max ranges."""

    class Reader(quantization.CalibrationDataReader):
        batches = ({"frames": frame[None]} for frame in frames)

        def get_next(self):
            return next(self.batches, None)

    logging.disable(logging.WARNING)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(graph, path, Reader(), per_channel=True, activation_type=unsigned)
    return path


def onnxruntime_backbone(graph):
    session = onnxruntime.InferenceSession(graph)
    return lambda frames: session.run(None, {"frames": frames})[0]


def torch_backbone(module):
    return torch.no_grad()(lambda frames: module(torch.from_numpy(frames)).numpy())


def openvino_backbones(fp32_graph, int8_graph):
    """Install it with `pip install --no-deps openvino`, which leaves its telemetry package out."""
    if not find_spec("openvino") or find_spec("openvino_telemetry"):
        return {}
    import openvino

    def load(graph, precision):
        settings = {"INFERENCE_PRECISION_HINT": precision}
        request = openvino.Core().compile_model(graph, "CPU", settings).create_infer_request()
        return lambda frames: request.infer([frames])[0]

    return {
        "openvino_fp32": load(fp32_graph, "f32"),
        "openvino_bf16": load(fp32_graph, "bf16"),
        "openvino_int8": load(int8_graph, "f32"),
    }


def stock_export(backbone, stream):
    """A decoded frame to its phase, with `stream` on the flat step graph."""
    return lambda bgr: stream.push_features(backbone(stock_frames(bgr))[0])


def research_way(checkpoint, history):
    """PyTorch eager, with the temporal model run again over all earlier features."""
    backbone = torch_backbone(checkpoint.backbone)

    @torch.no_grad()
    def push(bgr):
        features = torch.cat([history, torch.from_numpy(backbone(stock_frames(bgr)))])
        return checkpoint.temporal(features[None])[-1, 0, -1].argmax()

    return push
