"""JIGSAWS Suturing (Gao et al.), divided by surgeon.

The folder has videos/Suturing_B001.avi and so on, from the second camera, and the transcriptions
in labels/. Frames and features are kept in sprm-cache beside it.
"""

import re
from functools import partial

import cv2

from benchmarks import training_run
from sprmamba.samples import Samples
from sprmamba.training.cache import digest
from sprmamba.training.examples import Example
from sprmamba.training.options import DataOptions
from sprmamba.training.views import jpeg
from sprmamba_runtime.labels.settings import LabelSettings

SURGEON = r"_([A-Z])\d"
SURGEONS = {"train": "BDEG", "val": "CH", "test": "FI"}
DISTURBANCES = {  # of the full-size picture
    "1080_lines": lambda rgb: cv2.resize(rgb, (1440, 1080), interpolation=cv2.INTER_CUBIC),
    "jpeg_75": lambda rgb: jpeg(rgb, 75),
    "a_tenth_darker": lambda rgb: cv2.convertScaleAbs(rgb, alpha=0.9),
}


def checked_run(folder, scratch):
    names = sorted(path.stem for path in (folder / "videos").iterdir())
    for split, surgeons in SURGEONS.items():
        own = [name for name in names if re.search(SURGEON, name)[1] in surgeons]
        (scratch / f"{split}.txt").write_text("\n".join(own))
    data = DataOptions(splits=scratch, group=SURGEON, cache=folder.parent / "sprm-cache")
    return training_run.checked_run(folder, scratch, data, LabelSettings(gaps="skip"))


def disturbed_test_cases(run):
    encode = training_run.picture_encoder(run)

    def features(path, disturb, _):
        return [encode(disturb(rgb) for _, rgb in Samples(path, run.card.recipe))]

    def example(own, name):
        key = digest(run.card.backbone_weights, name)
        extract = partial(features, own.case.path, DISTURBANCES[name])
        opener = run.cache.features(own.frames, key, run.start.feature_size, extract)
        return Example(own.case.name, opener, own.labels)

    test = [own for own in run.cases if own.case.split == "test"]
    return {name: [example(own, name) for own in test] for name in DISTURBANCES}
