from tests.batch.recordings import run  # noqa: F401
