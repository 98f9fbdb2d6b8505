"""The backbone's graphs for `--precision`. With footage, each must pass the gate on it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from sprmamba.checkpoint import Checkpoint
from sprmamba_export.footage import Footage
from sprmamba_export.gate import Gate
from sprmamba_export.half_precision import check_activations_fit, to_half
from sprmamba_export.int8 import Quantised, Quantiser
from sprmamba_export.parity import ParityError
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.backends.cpu.openvino import OpenVinoEncoder
from sprmamba_runtime.backends.cpu.session import OnnxEncoder
from sprmamba_runtime.backends.pipeline import Encoder
from sprmamba_runtime.bundle import AUTO_GRAPHS, BACKBONE_GRAPH, CPU_BACKBONE_GRAPH
from sprmamba_runtime.errors import SprmError

_log = logging.getLogger(__name__)

PRECISIONS = ("fp32", "fp16", "int8", "auto")
# What the verdicts are called in a bundle's provenance, and for people.
TITLES = {
    "int8_cpu": "INT8 for CPUs",
    "int8_gpu": "INT8 for GPUs",
    "bf16": "BF16 for CPUs",
    "fp16": "FP16 for GPUs",
}


@dataclass
class Backbones:
    """`build` fills in the fields that follow `test_frames`."""

    checkpoint: Checkpoint
    exact: bytes
    footage: Footage | None
    test_frames: Pixels
    files: dict[str, bytes] = field(default_factory=dict)
    choices: dict[str, list[str]] = field(default_factory=dict)  # by back end, the fastest first
    verdicts: dict[str, str] = field(default_factory=dict)  # by the keys of TITLES
    int8_features: dict[str, Floats] = field(default_factory=dict)  # likewise, of `test_frames`

    def build(self, precision: str) -> None:
        if precision == "auto":
            self._build_what_passes()
        elif precision == "int8":
            try:
                self.files[CPU_BACKBONE_GRAPH] = self._int8("int8_cpu").graph
                self.files[BACKBONE_GRAPH] = self._int8("int8_gpu").graph
            except ParityError as error:
                raise ParityError(
                    f"no bundle was written, because {error}\n"
                    "Use --precision auto, or calibrate on more operations."
                ) from error
        else:
            self.files[BACKBONE_GRAPH] = self._half() if precision == "fp16" else self.exact

    def _build_what_passes(self) -> None:
        self.files[BACKBONE_GRAPH] = self.exact
        on_cpu = []
        on_gpu = []
        with self._trying("bf16"):
            self._pass_gate("bf16", OpenVinoEncoder(self.exact, "bf16"))
            on_cpu.append("bf16")
        with self._trying("int8_cpu"):
            quantised = self._int8("int8_cpu")
            self.files[CPU_BACKBONE_GRAPH] = quantised.graph
            # With over a quarter of its blocks in FP32, it is slower than BF16.
            on_cpu.insert(0 if quantised.share_left_out <= 0.25 else len(on_cpu), "int8")
        with self._trying("int8_gpu"):
            self.files[AUTO_GRAPHS["int8"]] = self._int8("int8_gpu").graph
            on_gpu.append("int8")
        with self._trying("fp16"):
            half = self._half()
            self._pass_gate("fp16", OnnxEncoder(half))
            self.files[AUTO_GRAPHS["fp16"]] = half
            on_gpu.append("fp16")
        self.choices = {
            "cpu": [*on_cpu, "fp32"],
            "onnx": [*(name for name in on_cpu if name != "bf16"), "fp32"],
            "tensorrt": [*on_gpu, "fp32"],
            "cuda": [*(name for name in on_gpu if name != "int8"), "fp32"],  # it gains nothing
        }

    @contextmanager
    def _trying(self, key: str) -> Iterator[None]:
        try:
            yield
        except ParityError as error:
            self.verdicts[key] = f"Left out: {error}"
        except SprmError as error:
            self.verdicts[key] = f"Left out: {TITLES[key]}, since {error}"

    def _half(self) -> bytes:
        assert self.checkpoint.backbone is not None
        check_activations_fit(self.checkpoint.backbone, self.test_frames)
        return to_half(self.exact)

    def _int8(self, key: str) -> Quantised:
        quantised = self._quantiser.quantise(key == "int8_gpu", self._trial, self.test_frames)
        encoder = OnnxEncoder(quantised.graph, may_saturate=False)
        self._pass_gate(key, encoder, f", with {quantised.description}")
        self.int8_features[key] = quantised.test_features
        return quantised

    def _pass_gate(self, key: str, encoder: Encoder, detail: str = "") -> None:
        _log.info("Comparing %s with FP32.", TITLES[key])
        verdict = self._gate.judge(encoder, TITLES[key])
        if not verdict.passed:
            raise ParityError(f"{TITLES[key]} changes the answers{detail}: {verdict}")
        self.verdicts[key] = f"{TITLES[key]}{detail}: {verdict}"

    @cached_property
    def _quantiser(self) -> Quantiser:
        assert self.checkpoint.backbone is not None and self.footage is not None
        return Quantiser(self.checkpoint.backbone, self.exact, self.footage.calibration)

    @cached_property
    def _trial(self) -> Gate:
        assert self.footage is not None
        return Gate(self.checkpoint, OnnxEncoder(self.exact), self.footage.trial)

    @cached_property
    def _gate(self) -> Gate:
        assert self.footage is not None
        return Gate(self.checkpoint, OnnxEncoder(self.exact), self.footage.held_out)
