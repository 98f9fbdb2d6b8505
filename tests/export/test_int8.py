import copy
import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import cv2
import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image

from sprmamba.checkpoint import new_backbone
from sprmamba_export.build import build_bundle
from sprmamba_export.frame_format import FrameFormat
from sprmamba_export.graphs import backbone_graph
from sprmamba_export.int8 import Quantiser
from sprmamba_export.int8.footage import read_footage
from sprmamba_export.int8.network import read_body
from sprmamba_export.parity import ParityError
from sprmamba_export.reference import TorchEncoder
from sprmamba_export.standalone import write_standalone
from sprmamba_runtime import Recognizer, SprmError
from sprmamba_runtime.backends.self_test import mean_cosine
from sprmamba_runtime.bundle import BACKBONE_GRAPH, CPU_BACKBONE_GRAPH, Bundle
from sprmamba_runtime.video.recipe import Recipe
from tests.export.tensorrt_rtx_build import built_outputs
from tests.models import SMALL, random_checkpoint
from tests.rtx import engine_size


@pytest.fixture(scope="module")
def checkpoint():
    """A narrow ResNet of the real one's layers, with a small temporal model."""
    settings = replace(SMALL, stages=1, blocks=1)
    narrow = {"channels": (16, 16, 32, 32), "layers": (1, 1, 1, 1)}
    with patch("timm.create_model", partial(timm.create_model, **narrow)):
        return random_checkpoint("resnet18", Recipe(resize=72, size=64), settings)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for case in "ab":
        (folder / case).mkdir()
        for second in range(60):
            picture = cv2.resize(rng.integers(30, 256, (5, 5, 3), np.uint8), (80, 80))
            Image.fromarray(picture).save(folder / case / f"{second}.png")
    return folder


@pytest.fixture(scope="module")
def int8_bundle(checkpoint, pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8") / "model"
    build_bundle(checkpoint, folder, precision="int8", calibrate=[pictures], backend="cpu")
    return folder


def test_int8_keeps_the_features_of_unseen_frames(checkpoint, int8_bundle, pictures):
    frames = read_footage([pictures], checkpoint.card.recipe).checks[0].frames
    found = Recognizer.open(int8_bundle, "cpu").pipeline.encode(frames)
    assert 0.999 < mean_cosine(found, TorchEncoder(checkpoint.backbone).encode(frames)) < 1 - 1e-6
    assert "0 of 5 blocks in FP32" in Bundle.open(int8_bundle).provenance["int8_cpu"]


def test_the_graph_for_gpus_is_symmetric_and_tensorrt_rtx_builds_it(int8_bundle):
    graph = onnx.load(int8_bundle / BACKBONE_GRAPH).graph
    zeros = [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name.endswith(".zero")]
    assert len(zeros) > 20
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert engine_size(int8_bundle, "backbone") > 10_000


@pytest.mark.parametrize(("for_cpu", "zero_type"), [(False, np.int8), (True, np.uint8)])
def test_the_standalone_graph_keeps_int8(int8_bundle, for_cpu, zero_type, tmp_path):
    write_standalone(
        Bundle.open(int8_bundle), tmp_path / "a", FrameFormat(160, 90), for_cpu=for_cpu
    )
    graph = onnx.load(tmp_path / "a/model.onnx").graph
    rounding = next(node for node in graph.node if node.op_type == "QuantizeLinear")
    (zero,) = (tensor for tensor in graph.initializer if tensor.name == rounding.input[2])
    assert onnx.numpy_helper.to_array(zero).dtype == zero_type


def test_a_cpu_without_vnni_gives_the_same_features(int8_bundle, tmp_path):
    if not shutil.which("qemu-x86_64") or "x86" not in platform.machine():
        pytest.skip("needs qemu-x86_64, on x86-64")
    program = (
        "import sys, numpy; from sprmamba_runtime.backends.cpu.session import OnnxEncoder;"
        "frames = numpy.random.default_rng(0).integers(2, size=(1, 64, 64, 3), dtype='u1') * 255;"
        "numpy.save(sys.argv[2], OnnxEncoder(sys.argv[1]).encode(frames))"
    )
    command = [sys.executable, "-c", program, int8_bundle / CPU_BACKBONE_GRAPH]
    subprocess.run([*command, tmp_path / "own.npy"], check=True)
    subprocess.run(["qemu-x86_64", "-cpu", "Haswell", *command, tmp_path / "old.npy"], check=True)
    own, old = np.load(tmp_path / "own.npy"), np.load(tmp_path / "old.npy")
    assert np.abs(own - old).max() < 1e-3 * own.max()


def quantise(checkpoint, pictures, for_gpus=False):
    footage = read_footage([pictures], checkpoint.card.recipe)
    quantiser = Quantiser(checkpoint, backbone_graph(checkpoint.backbone, 64), footage)
    return quantiser.quantise(for_gpus, footage.calibration[:1])


def with_a_sensitive_block(checkpoint, loudness):
    """One channel is that much louder, and read that much less, so the others round to 0."""
    odd = copy.deepcopy(checkpoint)
    block = odd.backbone.net.layer4[0]
    with torch.no_grad():
        block.bn1.bias[0] = loudness
        block.conv2.weight[:, 0] /= loudness
        block.bn2.weight *= 20
    return odd


@pytest.mark.parametrize(("for_gpus", "loudness"), [(False, 1e4), (True, 1e5)])
def test_a_sensitive_block_stays_in_fp32_for_cpus_or_if_fp16_would_overflow(
    checkpoint, pictures, for_gpus, loudness
):
    odd = with_a_sensitive_block(checkpoint, loudness)
    assert "1 of 5 blocks in FP32" in quantise(odd, pictures, for_gpus).verdict


def test_a_sensitive_block_is_fp16_for_gpus(checkpoint, pictures, tmp_path):
    result = quantise(with_a_sensitive_block(checkpoint, 1e4), pictures, for_gpus=True)
    assert "1 of 5 blocks in FP16" in result.verdict
    model = onnx.load_from_string(result.graph)
    onnx.checker.check_model(model, full_check=True)
    stored = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    weights = [stored.get(node.input[1]) for node in model.graph.node if node.op_type == "Conv"]
    assert weights[-3:] == [onnx.TensorProto.FLOAT16] * 3
    assert set(weights[:-3]) == {None}  # they are dequantised
    onnx.save(model, tmp_path / "backbone.onnx")
    assert built_outputs(tmp_path / "backbone.onnx", (1, 64, 64, 3)) == {"features": [1, 32]}


def test_phases_that_change_are_refused_with_the_figures(checkpoint, pictures):
    """The temporal model reads differences that are smaller than INT8's rounding."""
    touchy = replace(copy.deepcopy(checkpoint), card=replace(checkpoint.card, training="trained"))
    frames = read_footage([pictures], checkpoint.card.recipe).calibration
    features = torch.from_numpy(TorchEncoder(checkpoint.backbone).encode(frames))
    touchy.temporal.feature_mean.copy_(features.mean(0))
    touchy.temporal.feature_scale.fill_(1)
    _, spread, directions = torch.linalg.svd(features - features.mean(0))
    weight = touchy.temporal.stages[0].in_proj.weight
    weight.data = 20 * (directions / spread.clamp(min=1e-5)[:, None])[-len(weight) :]
    with pytest.raises(ParityError, match=r"(?s)changes the answers.*agreement 0\.\d+"):
        quantise(touchy, pictures)


def test_frames_to_check_on_are_never_calibrated_on(checkpoint, pictures):
    for paths in ([pictures], [pictures / "a"], [pictures / "a", pictures / "a"]):
        footage = read_footage(paths, checkpoint.card.recipe)
        unseen = {f.tobytes() for frames, _, first in footage.checks for f in frames[first:]}
        assert len(unseen) == footage.unseen >= 30
        assert not unseen & {frame.tobytes() for frame in footage.calibration}


def test_what_cannot_be_calibrated_is_refused(checkpoint, tmp_path):
    with pytest.raises(SprmError, match="go together"):
        build_bundle(checkpoint, tmp_path / "m", precision="int8")
    with pytest.raises(SprmError, match="no videos and no pictures"):
        build_bundle(checkpoint, tmp_path / "m", precision="int8", calibrate=[tmp_path])
    other = new_backbone("test_efficientnet", checkpoint.card.recipe)
    with pytest.raises(SprmError, match="plain ResNets"):
        read_body(onnx.load_from_string(backbone_graph(other, 64)).graph)
