from tests.archive.recordings import run  # noqa: F401
