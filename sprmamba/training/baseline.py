"""What a temporal model has to beat: the commonest phase, and a linear model of each frame."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sprmamba.training.examples import Example, accuracy
from sprmamba.training.temporal import standardisation
from sprmamba_runtime._util.arrays import Floats

Predictor = Callable[[Example], Floats]  # to probabilities (T, phases)


def commonest_phase(labels: Tensor, phases: int) -> Predictor:
    shares = (labels.bincount(minlength=phases) / len(labels)).numpy()
    return lambda example: np.tile(shares, (len(example.labels), 1))


def per_frame_model(
    features: Tensor, labels: Tensor, phases: int, floor: float, validation: Sequence[Example]
) -> Predictor:
    """Logistic regression, with the penalty that does best on the validation cases."""
    mean, scale = standardisation(features, floor)
    standard = (features - mean) * scale

    def fit(penalty: float) -> Predictor:
        weight = torch.zeros(phases, len(mean), requires_grad=True)
        bias = torch.zeros(phases, requires_grad=True)
        optimiser = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            total = F.cross_entropy(F.linear(standard, weight, bias), labels)
            total = total + penalty * weight.square().sum()
            total.backward()  # type: ignore[no-untyped-call]
            return total

        optimiser.step(loss)  # type: ignore[no-untyped-call]
        matrix, offset = (weight * scale).detach(), (bias - weight @ (mean * scale)).detach()
        return lambda e: F.linear(torch.tensor(e.read()), matrix, offset).softmax(-1).numpy()

    return max(
        map(fit, (1, 1e-2, 1e-4)),
        key=lambda predict: sum(accuracy(predict(e).argmax(1), e.labels) for e in validation),
    )
