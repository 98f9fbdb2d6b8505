import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from sprmamba_runtime.bundle import Bundle, write_manifest
from tests.batch.recordings import run  # noqa: F401


@pytest.fixture
def other_model(bundle, tmp_path):
    folder = Path(shutil.copytree(bundle, tmp_path / "other"))
    model = Bundle.open(folder)
    card = replace(model.card, labels=model.card.labels[::-1])
    write_manifest(folder, card, model.settings, model.precision, model.provenance)
    return folder
