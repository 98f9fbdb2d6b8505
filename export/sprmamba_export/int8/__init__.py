"""An INT8 backbone that is shown, on frames that it was not fitted to, to keep the answers."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
import torch

from sprmamba.checkpoint import Checkpoint
from sprmamba_export.half_precision import HalfOverflowError, check_activations_fit, to_half
from sprmamba_export.int8.footage import Footage
from sprmamba_export.int8.network import Block, read_body
from sprmamba_export.int8.rounding import RoundedBlock, by_sensitivity, features, round_body
from sprmamba_export.int8.writing import write_graph
from sprmamba_export.parity import ParityError
from sprmamba_export.reference import reference_probabilities
from sprmamba_runtime._util.arrays import Floats, Pixels
from sprmamba_runtime._util.progress import progress
from sprmamba_runtime.backends.cpu.session import OnnxEncoder
from sprmamba_runtime.backends.self_test import LEAST_SIMILARITY, Check, mean_cosine

_log = logging.getLogger(__name__)

_GLANCE = 16  # frames on which a hopeless graph is recognised
_ENOUGH_FRAMES = 300


class Quantised(NamedTuple):
    graph: bytes
    test_features: Floats  # PyTorch's, for the self-test's frames, rounded as in the graph
    verdict: str


class Quantiser:
    def __init__(self, checkpoint: Checkpoint, exact_graph: bytes, footage: Footage) -> None:
        assert checkpoint.backbone is not None
        self._checkpoint, self._exact_graph, self._footage = checkpoint, exact_graph, footage
        self._blocks = read_body(onnx.load_from_string(exact_graph).graph)
        self._pixels = checkpoint.backbone.pixels
        if footage.unseen < _ENOUGH_FRAMES:
            _log.warning("%d frames to check on are weak evidence; give more.", footage.unseen)
        self._exact = self._encode(OnnxEncoder(exact_graph), "FP32")
        self._phases = self._phases_of(self._exact)

    @torch.no_grad()
    def quantise(self, for_gpus: bool, test_frames: Pixels) -> Quantised:
        """With the fewest blocks left out that pass. Raises ParityError if half is too few."""
        target = "GPUs" if for_gpus else "CPUs"
        _log.info("Calibrating INT8 for %s on %d frames.", target, len(self._footage.calibration))
        said = []
        for blocks in self._attempts(for_gpus):
            kept = [block for block in blocks if not isinstance(block, RoundedBlock)]
            halved = self._in_half(kept, test_frames) if for_gpus else None
            graph = write_graph(halved or self._exact_graph, blocks, for_gpus)
            checks = self._check(OnnxEncoder(graph))
            figures = "; ".join(map(str, checks))
            precision = "FP16" if halved else "FP32"
            said.append(f"{len(kept)} of {len(blocks)} blocks in {precision}: {figures}")
            if all(check.passed for check in checks):
                expected = features(blocks, self._pixels(torch.from_numpy(test_frames))).numpy()
                return Quantised(graph, expected, f"INT8 for {target}, {said[-1]}")
        raise ParityError(
            "\n  ".join(
                [f"no bundle was written, because INT8 for {target} changes the answers:", *said]
            )
            + "\nUse --precision fp32 or fp16, or calibrate on more operations."
        )

    def _in_half(self, blocks: list[Block], test_frames: Pixels) -> bytes | None:
        """The exact graph with those blocks in FP16, or None if that might overflow."""
        assert self._checkpoint.backbone is not None
        try:
            if blocks:
                check_activations_fit(self._checkpoint.backbone, test_frames)
            return to_half(self._exact_graph, {layer.output for block in blocks for layer in block})
        except HalfOverflowError:
            return None

    def _attempts(self, symmetric: bool) -> Iterator[list[Block | RoundedBlock]]:
        x = self._pixels(torch.from_numpy(self._footage.calibration))
        rounded = round_body(self._blocks, x, symmetric)
        yield list(rounded)
        order = by_sensitivity(self._blocks, rounded, x[:: max(1, len(x) // 6)])
        for count in sorted({len(order) // share for share in (8, 4, 2)} - {0}):
            yield [self._blocks[i] if i in order[:count] else own for i, own in enumerate(rounded)]

    def _check(self, encoder: OnnxEncoder) -> list[Check]:
        stretch, exact = self._footage.checks[0], self._exact[0]
        rows = slice(stretch.first_unseen, None, 1 + len(exact) // _GLANCE)
        glance = mean_cosine(encoder.encode(stretch.frames[rows]), exact[rows])
        if glance < 2 * LEAST_SIMILARITY - 1:
            return [Check("features", len(exact[rows]), "cosine", glance)]
        found, frames = self._encode(encoder, "INT8"), self._footage.unseen
        cosine = mean_cosine(self._unseen(found), self._unseen(self._exact))
        checks = [Check("features", frames, "cosine", cosine)]
        if self._checkpoint.card.training != "untrained":  # its phases flip on near ties
            same = self._unseen(self._phases_of(found)) == self._unseen(self._phases)
            checks.append(Check("phases", frames, "agreement", float(same.mean())))
        return checks

    def _encode(self, encoder: OnnxEncoder, title: str) -> list[Floats]:
        return [
            np.concatenate(
                [encoder.encode(f[None]) for f in progress(frames, None, title, " frames")]
            )
            for frames, _, _ in self._footage.checks
        ]

    def _phases_of(self, parts: list[Floats]) -> list[Floats]:
        """Each kept frame stays on screen until the next, so that the case keeps its length."""
        model = self._checkpoint.temporal
        return [
            reference_probabilities(model, part.repeat(step, 0))[::step].argmax(1)
            for part, (_, step, _) in zip(parts, self._footage.checks, strict=True)
        ]

    def _unseen(self, parts: list[Floats]) -> Floats:
        firsts = (stretch.first_unseen for stretch in self._footage.checks)
        return np.concatenate([part[first:] for part, first in zip(parts, firsts, strict=True)])
