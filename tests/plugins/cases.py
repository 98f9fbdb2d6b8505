"""Inputs and PyTorch's answers, for the kernels wherever they run."""

import numpy as np
import torch

from sprmamba.model import selective_scan
from sprmamba_export.reference import reference_probabilities, synthetic_features
from tests.models import scan_case

# The alternatives to the fused step's tuning, all at once.
EVERY_SWITCH = {"SHORT_CHAINS": 1, "MERGED_PHASES": 1, "STAGE_BLOCKS": 4}

STREAM_OF_ROW = [0, 0, 0, 1, -1, 2, 1, 1, 1, 0, 2, 1]  # -1 has no handle
_ROWS_OF_NAN = [1, 7]


def mixed_rows(model):
    """Features for the rows of STREAM_OF_ROW, some not finite, and their probabilities."""
    features = synthetic_features(model, len(STREAM_OF_ROW))
    features[_ROWS_OF_NAN, -1] = np.nan
    expected = np.full((len(features), model.settings.phases), np.nan, np.float32)
    for stream in range(3):
        rows = (np.array(STREAM_OF_ROW) == stream) & np.isfinite(features).all(1)
        expected[rows] = reference_probabilities(model, features[rows])
    return features, expected


def training_scan_case(batch, length, channels, states):
    """The operands as kernels/training.h has them and dy; then y and the operands' gradients."""
    x, dt, A, B, C, D, _ = scan_case(batch, length, channels, states, channels, states)[0]
    operands = [x, dt, A.T.contiguous(), B, C, D]
    x, dt, A, B, C, D = exact = [tensor.double().requires_grad_() for tensor in operands]
    y, _ = selective_scan(x, dt, A.T, B, C, D)
    dy = torch.randn(y.shape)
    gradients = torch.autograd.grad(y, exact, dy.double())
    return operands, dy, y.detach().float(), tuple(gradient.float() for gradient in gradients)
