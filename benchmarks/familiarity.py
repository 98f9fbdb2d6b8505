"""The share of pictures that are flagged as unfamiliar, with the default backbone.

python -m benchmarks.familiarity SUTURING CHOLECT50 SCENES

SUTURING is as in jigsaws.py. CHOLECT50 has a folder of frames for each of a few operations, and
SCENES has photographs of anything but surgery.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import jigsaws
from benchmarks.harness import save
from benchmarks.training_run import picture_encoder
from sprmamba.samples import find_recordings, pictures_in
from sprmamba.training.examples import sample
from sprmamba.training.familiarity import fit_familiarity


def flagged(summary, features):
    return float(100 * (~summary.familiar(features)).mean())


def measure(suturing, cholect50, scenes_folder, scratch):
    run = jigsaws.checked_run(suturing, scratch)
    examples = run.fitting.examples(run.start.backbone, run.cases)
    features = picture_encoder(run)

    def read(folder):
        return (np.asarray(Image.open(path).convert("RGB")) for path in pictures_in(folder))

    scenes = features(read(scenes_folder))
    operations = [features(read(folder)) for folder in find_recordings(cholect50)]
    training, validation, test = (sample(own)[0].numpy() for own in examples.values())
    summary = fit_familiarity(training, validation)
    unseen = np.concatenate([c.frames.pixels[::10] for c in run.cases if c.case.split == "test"])
    results = {
        "scenes": len(scenes),
        "trained_on_suturing": {
            "each_unseen_case": [flagged(summary, e.read()) for e in examples["test"]],
            "unseen_surgeons": flagged(summary, test),
            "laparoscopy": flagged(summary, np.concatenate(operations)),
            "scenes": flagged(summary, scenes),
            "cropped_to_a_corner": flagged(summary, features(unseen[:, :125, :125])),
        },
        "trained_on_laparoscopy": [],
    }
    for fold in range(len(operations)):
        tested, validated, *trained = operations[fold:] + operations[:fold]
        summary = fit_familiarity(np.concatenate(trained), validated)
        pictures = {"unseen_operation": tested, "suturing": test, "scenes": scenes}
        shares = {name: flagged(summary, own) for name, own in pictures.items()}
        results["trained_on_laparoscopy"].append(shares)
    save("familiarity", results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(*map(Path, sys.argv[1:]), Path(scratch))
