"""Telling pictures that are unlike those that a model was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime._util.arrays import Floats

WORRYING_SHARE = 0.2  # of a case's samples; a run warns if more are unfamiliar
UNFAMILIAR = (
    "unlike the pictures that the model was trained on, so do not trust their phases; "
    "check the procedure, the camera and the crop"
)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """The principal components of the training features, each scaled to unit length first.

    It holds a mean and a few directions, and nothing of any single frame.
    """

    mean: Floats  # (D,)
    components: Floats  # (K, D), orthonormal
    limit: float  # the largest familiar distance

    def distance(self, features: Floats) -> Floats:
        """From features (..., D) to the length (...) of what the components leave unexplained."""
        centred = unit_length(features) - self.mean
        # einsum, unlike a matrix product, wakes no BLAS threads to compete with the backbone's.
        explained = np.einsum("...d,kd->...k", centred, self.components)
        squared = np.square(centred).sum(-1) - np.square(explained).sum(-1)
        return np.asarray(np.sqrt(np.maximum(squared, 0)))

    def familiar(self, features: Floats) -> NDArray[np.bool_]:
        """From features (..., D) to a flag (...) for each. NaN is never familiar."""
        return self.distance(features) <= self.limit

    def to_arrays(self) -> dict[str, Floats]:
        limit = np.array([self.limit], np.float32)
        return {"mean": self.mean, "components": self.components, "limit": limit}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> "Familiarity":
        return cls(arrays["mean"], arrays["components"], float(arrays["limit"][0]))


def unit_length(features: Floats) -> Floats:
    lengths = np.linalg.norm(features, axis=-1, keepdims=True)
    return np.asarray(features / np.maximum(lengths, 1e-12), np.float32)
