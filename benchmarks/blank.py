"""The check for blank pictures: python -m benchmarks.blank FOLDER_OF_REAL_PICTURES"""

import sys
from pathlib import Path

import cv2

from benchmarks.harness import median_ms, save
from sprmamba_runtime.video.blank import Glance
from sprmamba_runtime.video.recipe import Recipe
from tests.blanks import KINDS, blank

SIZES = {"1080p": (1920, 1080), "4k": (3840, 2160)}


def problem(rgb):
    return Glance.at(rgb, Recipe()).problem()


def main(folder):
    real = [cv2.imread(str(path))[..., ::-1] for path in sorted(Path(folder).rglob("*.[jp][pn]g"))]
    results = {"real_pictures": len(real), "taken_for_blank": sum(map(bool, map(problem, real)))}
    for name, size in SIZES.items():
        # Each is made just before its turn, as a decoder would leave it.
        pictures = (cv2.resize(rgb, size) for rgb in real[::10])
        blanks = (blank(kind, size) for kind in KINDS * 10)
        results[name] = {
            "picture_ms": median_ms(problem, pictures),
            "blank_ms": median_ms(problem, blanks),
        }
    save("blank_cpu", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
