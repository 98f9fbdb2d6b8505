"""docs/licences.md keeps up with what a target installs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_it_names_every_dependency_of_the_runtime():
    tomllib = pytest.importorskip("tomllib")  # new in Python 3.11
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    names = {re.match(r"[\w.-]+", requirement)[0] for requirement in project["dependencies"]}
    words = set(re.findall(r"[\w-]+", (ROOT / "docs/licences.md").read_text("utf-8")))
    assert names - words == set()
