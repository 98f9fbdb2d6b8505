import numpy as np
import pytest


@pytest.fixture
def data(tmp_path):
    """Phases a and c look the same, and only b between them tells them apart."""
    rng = np.random.default_rng(0)
    for folder in ("features", "groundTruth"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for case in range(10):
        phases = np.arange(3).repeat(rng.integers(8, 20, 3))
        features = np.eye(6)[phases % 2] + 0.2 * rng.standard_normal((len(phases), 6))
        np.save(tmp_path / f"data/features/v{case}.npy", features.T)
        (tmp_path / f"data/groundTruth/v{case}.txt").write_text("\n".join("abc"[i] for i in phases))
    return tmp_path / "data"
