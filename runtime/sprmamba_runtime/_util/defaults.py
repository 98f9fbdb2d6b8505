"""Defaults that the command line shows without loading NumPy."""

DEFAULT_CONTEXT = 1024  # frames in the live window of a model that looks at later frames
