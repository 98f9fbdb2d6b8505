"""An INT8 backbone, with as few blocks left out as the answers allow."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import onnx
import torch

from sprmamba.model.backbone import Backbone
from sprmamba_export.gate import Gate
from sprmamba_export.half_precision import HalfOverflowError, check_activations_fit, to_half
from sprmamba_export.int8.equalising import equalised
from sprmamba_export.int8.network import Block, read_body
from sprmamba_export.int8.rounding import RoundedBlock, by_sensitivity, features, round_body
from sprmamba_export.int8.weights import round_weights
from sprmamba_export.int8.writing import write_graph
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime.backends.cpu.session import OnnxEncoder

_log = logging.getLogger(__name__)

_GOOD_ENOUGH = 0.995  # above the gate's 0.99, since other frames will differ a little


class Quantised(NamedTuple):
    graph: bytes
    test_features: Floats  # PyTorch's, for the self-test's frames, rounded as in the graph
    share_left_out: float  # of the blocks
    description: str


class Quantiser:
    @torch.no_grad()
    def __init__(self, backbone: Backbone, exact_graph: bytes, calibration: Pixels) -> None:
        self._backbone = backbone
        self._pixels = backbone.pixels(torch.from_numpy(calibration))
        self._graph = equalised(exact_graph, self._pixels)
        self._blocks = read_body(onnx.load_from_string(self._graph).graph)
        _log.info("Rounding the weights on %d frames.", len(calibration))
        self._weights = round_weights(self._blocks, self._pixels)

    @torch.no_grad()
    def quantise(self, for_gpus: bool, trial: Gate, test_frames: Pixels) -> Quantised:
        """With the fewest blocks left out that do well in the trial, or else the best tried."""
        _log.info("Calibrating INT8 for %s.", "GPUs" if for_gpus else "CPUs")
        tried = []
        for blocks in self._attempts(for_gpus):
            quantised = self._written(blocks, for_gpus, test_frames)
            score = trial.judge(OnnxEncoder(quantised.graph, may_saturate=False), "INT8").lowest
            tried.append((score, quantised))
            if score >= _GOOD_ENOUGH:
                break
        return max(tried, key=lambda attempt: attempt[0])[1]

    def _attempts(self, symmetric: bool) -> Iterator[list[Block | RoundedBlock]]:
        x = self._pixels
        rounded = round_body(self._blocks, self._weights, x, symmetric)
        yield list(rounded)
        order = by_sensitivity(self._blocks, rounded, x[:: max(1, len(x) // 6)])
        for count in sorted({len(order) // share for share in (8, 4, 2)} - {0}):
            yield [self._blocks[i] if i in order[:count] else own for i, own in enumerate(rounded)]

    def _written(
        self, blocks: list[Block | RoundedBlock], for_gpus: bool, test_frames: Pixels
    ) -> Quantised:
        kept = [block for block in blocks if not isinstance(block, RoundedBlock)]
        halved = self._in_half(kept, test_frames) if for_gpus else None
        return Quantised(
            write_graph(halved or self._graph, blocks, for_gpus),
            features(blocks, self._backbone.pixels(torch.from_numpy(test_frames))).numpy(),
            len(kept) / len(blocks),
            f"{len(kept)} of {len(blocks)} blocks in {'FP16' if halved else 'FP32'}",
        )

    def _in_half(self, blocks: list[Block], test_frames: Pixels) -> bytes | None:
        """The exact graph with those blocks in FP16, or None if that might overflow."""
        try:
            if blocks:
                check_activations_fit(self._backbone, test_frames)
            return to_half(self._graph, {layer.output for block in blocks for layer in block})
        except HalfOverflowError:
            return None
